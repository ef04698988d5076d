#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>

#include "../scan.h"
#include "view.h"

namespace tfr {
namespace {

using namespace nb::literals;

nb::object call(nb::handle function, nb::tuple arguments) {
  PyObject* const result = call_python(function.ptr(), arguments.ptr());
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// A source written in Python: an inflater, a pipe or a remote file. Make and destroy it with the GIL held.
class PythonSource final : public Source {
 public:
  explicit PythonSource(nb::handle source) : serve_(source.attr("serve")) {
    marks_are_breaks = true;
    read(0, nullptr, 0);
  }

  size_t read(u64 offset, u8* out, size_t size) override {
    const WithGil held;
    const nb::object reply = call(serve_, nb::make_tuple(offset, size, marks.size()));
    size_t done = 0;
    for (const nb::handle piece : reply[0]) {
      const View<const u8> bytes(piece);
      require(bytes.size() <= size - done, "a source gave more bytes than were asked for");
      std::copy_n(bytes.data(), bytes.size(), out + done);
      done += bytes.size();
    }
    size_ = reply[1].is_none() ? kUnknownSize : nb::cast<u64>(reply[1]);
    earliest_ = nb::cast<u64>(reply[2]);
    for (const nb::handle offset_of_fault : reply[3]) marks.push_back(nb::cast<u64>(offset_of_fault));
    return done;
  }

  u64 size() override { return size_; }
  u64 earliest() override { return earliest_; }

 private:
  const nb::object serve_;
  u64 size_, earliest_;
};

// Takes the GIL ten times a second: for Ctrl-C, and for the caller's progress bar.
std::function<void(u64)> throttled(nb::handle on_progress) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kInterval = std::chrono::milliseconds(100);
  return [on_progress, kInterval, due = Clock::now() + kInterval](u64 offset) mutable {
    if (Clock::now() < due) return;
    const WithGil held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!on_progress.is_none()) call(on_progress, nb::make_tuple(offset));
    due = Clock::now() + kInterval;
  };
}

Scan scan_source(nb::handle source, bool verify, bool examples, bool keep_offsets, i64 max_flaws,
                 unsigned threads, u64 piece_size, nb::handle on_progress) {
  require(piece_size > 0, "piece_size must be positive");
  const ScanOptions options{verify,  examples,   keep_offsets,          static_cast<u64>(max_flaws),
                            threads, piece_size, throttled(on_progress)};
  std::unique_ptr<Source> opened;
  if (nb::isinstance<nb::tuple>(source)) {
    opened = std::make_unique<FileSource>(nb::cast<int>(source[0]), nb::cast<u64>(source[1]));
  } else {
    opened = std::make_unique<PythonSource>(source);
  }
  const WithoutGil released;
  return scan(*opened, options);
}

// Frees each chunk as it goes, so the items are never held twice.
template <typename Item>
nb::bytes take_joined(std::vector<std::vector<Item>>& chunks) {
  size_t count = 0;
  for (const auto& chunk : chunks) count += chunk.size();
  PyObject* const bytes = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(count * sizeof(Item)));
  if (!bytes) throw nb::python_error();
  u8* out = reinterpret_cast<u8*>(PyBytes_AS_STRING(bytes));
  for (auto& chunk : chunks) {
    out = std::copy_n(reinterpret_cast<const u8*>(chunk.data()), chunk.size() * sizeof(Item), out);
    std::vector<Item>().swap(chunk);
  }
  return nb::steal<nb::bytes>(bytes);
}

nb::bytes take_boundaries(Scan& scan) {
  scan.offsets.push_back({scan.size});
  return take_joined(scan.offsets);
}

const char* cause_of(const Flaw& flaw) {
  switch (flaw.first.state) {
    case Record::kCutHeader:
      return "cut_header";
    case Record::kBadHeader:
      return "length_crc";
    case Record::kCutPayload:
      return "cut_payload";
    default:
      return flaw.first.fails_crc() ? "data_crc" : "bad_example";
  }
}

}  // namespace

void bind_scan(nb::module_& module) {
  nb::class_<Flaw>(module, "Flaw")
      .def_prop_ro("cause", cause_of)
      .def_prop_ro("offset", [](const Flaw& flaw) { return flaw.first.offset; })
      .def_prop_ro("length", [](const Flaw& flaw) { return flaw.first.length; })
      .def_prop_ro("stored_crc", [](const Flaw& flaw) { return flaw.first.stored_crc; })
      .def_prop_ro("computed_crc", [](const Flaw& flaw) { return flaw.first.computed_crc; })
      .def_ro("end", &Flaw::end)
      .def_ro("record", &Flaw::record)
      .def_ro("zeros", &Flaw::zeros);

  nb::class_<Scan>(module, "ScanResult")
      .def_ro("size", &Scan::size)
      .def_ro("records", &Scan::records)
      .def_ro("flaw_count", &Scan::flaw_count)
      .def_ro("saw_header", &Scan::saw_header)
      .def_ro("first_crc", &Scan::first_crc)
      .def_ro("last_crc", &Scan::last_crc)
      .def_ro("flaws", &Scan::flaws)
      .def_ro("marked_records", &Scan::marked_records)
      .def("take_boundaries", take_boundaries)
      .def("take_crcs", [](Scan& scan) { return take_joined(scan.crcs); });

  module.def("scan", scan_source, "source"_a, "verify"_a, "examples"_a, "keep_offsets"_a, "max_flaws"_a,
             "threads"_a, "piece_size"_a, "on_progress"_a.none());
}

}  // namespace tfr
