#include <nanobind/stl/vector.h>

#include <optional>

#include "../local_files.h"
#include "arrays.h"

namespace tfr {
namespace {

using namespace nb::literals;

constexpr size_t kMinStreamedBatch = 16 << 20;

std::vector<const char*> split_paths(const View<const char>& joined, size_t count) {
  std::vector<const char*> paths;
  paths.reserve(count);
  require(joined.size() == 0 || joined[joined.size() - 1] == 0, "each path ends in a zero byte");
  for (size_t at = 0; at < joined.size(); at += std::strlen(&joined[at]) + 1) paths.push_back(&joined[at]);
  require(paths.size() == count, "arrays differ in length");
  return paths;
}

class BoundFiles {
 public:
  BoundFiles(nb::handle paths, nb::handle stamps, u64 total_size, u64 max_resident, size_t max_descriptors,
             size_t max_stats)
      : paths_(paths),
        stamps_(stamps),
        files_({split_paths(paths_, stamps_.size()), stamps_.data(), total_size, max_resident,
                max_descriptors, std::max<size_t>(max_stats, 1)}) {}

  std::vector<i64> gather(nb::handle file_array, nb::handle offset_array, nb::handle buffer_array,
                          nb::handle starts, nb::handle sizes, nb::handle status_array, bool check,
                          nb::handle bypass, bool trusting, bool prepared) {
    const View<const i64> files(file_array), offsets(offset_array);
    const View<u8> buffer(buffer_array);
    const View<u32> status(status_array);
    const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
    const size_t rows = ranges.rows();
    require(status.size() == rows, "arrays differ in length");
    Reads reads{offsets.data(),
                ranges.starts.data(),
                ranges.sizes.data(),
                buffer.data(),
                status.data(),
                check,
                buffer.size() >= kMinStreamedBatch};
    std::optional<View<u8>> output;
    std::optional<View<i64>> holes;
    if (!bypass.is_none()) {
      output.emplace(bypass[0]);
      require(rows != 0 && holes.emplace(bypass[1]).size() == rows, "arrays differ in length");
      std::fill_n(holes->data(), rows, -1);
      reads.bypass = {output->size() / rows, output->data(), holes->data()};
    }
    try {
      const WithoutGil released;
      check_rows(files, offsets, rows);
      return files_.gather(reads, files.data(), rows,
                           trusting * LocalFiles::kTrusting | prepared * LocalFiles::kPrepared);
    } catch (const FileError& error) {
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what(), error.file).ptr());
      throw nb::python_error();
    }
  }

  bool prepare(nb::handle file_array, nb::handle offset_array, nb::handle size_array) {
    const View<const i64> files(file_array), offsets(offset_array), sizes(size_array);
    const WithoutGil released;
    check_rows(files, offsets, sizes.size());
    return files_.prepare(files.data(), offsets.data(), sizes.data(), sizes.size());
  }

  bool is_settled() const { return files_.is_settled(); }
  void rest() { files_.rest(); }

  void close() {
    const WithoutGil released;
    files_.close();
  }

 private:
  void check_rows(const View<const i64>& files, const View<const i64>& offsets, size_t rows) const {
    require(files.size() == rows && offsets.size() == rows && rows >> 32 == 0, "arrays differ in length");
    bool known = true;
    for (size_t row = 0; row < rows; ++row) known &= static_cast<u64>(files[row]) < stamps_.size();
    require(known, "a file's number is out of range");
  }

  const View<const char> paths_;
  const View<const u64> stamps_;
  LocalFiles files_;
};

}  // namespace

void bind_files(nb::module_& module) {
  module.def("stamp", read_stamp, "fd"_a);
  nb::class_<BoundFiles>(module, "LocalFiles")
      .def(nb::init<nb::handle, nb::handle, u64, u64, size_t, size_t>(), "paths"_a, "stamps"_a,
           "total_size"_a, "max_resident"_a, "max_descriptors"_a, "max_stats"_a)
      .def("gather", &BoundFiles::gather, "files"_a, "offsets"_a, "buffer"_a, "starts"_a, "sizes"_a,
           "status"_a, "check"_a, "bypass"_a.none(), "trusting"_a, "prepared"_a)
      .def("prepare", &BoundFiles::prepare, "files"_a, "offsets"_a, "sizes"_a)
      .def("is_settled", &BoundFiles::is_settled)
      .def("rest", &BoundFiles::rest)
      .def("close", &BoundFiles::close);
}

}  // namespace tfr
