// Reads a batch of byte strings as text, as names, as tensors or as zlib streams. Where a function returns an
// index, it is that of the first string that failed, or -1.
#include <algorithm>
#include <vector>

#include "../backend.h"
#include "../tensor.h"
#include "../zlib_string.h"
#include "arrays.h"

namespace tfr {
namespace {

using namespace nb::literals;

struct Strings {
  View<const u8> buffer;
  Ranges ranges;

  Strings(nb::handle bytes, nb::handle starts, nb::handle sizes)
      : buffer(bytes), ranges(buffer.size(), starts, sizes, 0) {}

  size_t size() const { return ranges.rows(); }
  Span operator[](size_t row) const { return ranges.of(buffer.data(), row); }
};

// Calls read(string, target, size) for each string, with the targets laid end to end.
template <class Read>
i64 fill(const Strings& strings, nb::handle out_array, nb::handle size_array, Read&& read) {
  const View<u8> out(out_array);
  const View<const i64> sizes(size_array);
  require(sizes.size() == strings.size(), "arrays differ in length");
  const WithoutGil released;
  u64 at = 0;
  for (size_t row = 0; row < strings.size(); at += static_cast<u64>(sizes[row++])) {
    const u64 size = static_cast<u64>(sizes[row]);
    require(size <= out.size() - at, "a string's content lies outside its output");
    if (!read(strings[row], out.data() + at, size)) return static_cast<i64>(row);
  }
  return -1;
}

// Stops before the first string that is no UTF-8.
nb::list decode_text(nb::handle buffer, nb::handle starts, nb::handle sizes) {
  const Strings strings(buffer, starts, sizes);
  nb::list texts;
  for (size_t row = 0; row < strings.size(); ++row) {
    const Span string = strings[row];
    PyObject* const text = PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(string.begin),
                                                static_cast<Py_ssize_t>(string.size()), nullptr);
    if (!text) {
      if (!PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) throw nb::python_error();
      PyErr_Clear();
      break;
    }
    texts.append(nb::steal(text));
  }
  return texts;
}

// A hash table with open addressing, whose names lie end to end so that a large one stays in the cache.
class Names {
 public:
  explicit Names(nb::list names) : bounds_{0} {
    size_t capacity = 1;
    while (capacity <= 2 * names.size()) capacity *= 2;
    slots_.assign(capacity, -1);
    for (const nb::handle each : names) {
      const View<const u8> name(each);
      slots_[slot_of({name.data(), name.data() + name.size()})] = static_cast<int>(bounds_.size() - 1);
      text_.insert(text_.end(), name.data(), name.data() + name.size());
      bounds_.push_back(text_.size());
    }
  }

  nb::object find(nb::handle buffer, nb::handle starts, nb::handle sizes) const {
    const Strings strings(buffer, starts, sizes);
    ByteVector ids;
    {
      const WithoutGil released;
      for (size_t row = 0; row < strings.size(); ++row) ids.append(i64{slots_[slot_of(strings[row])]});
    }
    return nb::cast(to_numpy(ids));
  }

 private:
  // The slot that has this name, or else a free one.
  size_t slot_of(Span name) const {
    for (size_t hash = crc32c(name.begin, name.size());; ++hash) {
      const size_t slot = hash & (slots_.size() - 1);
      if (slots_[slot] < 0) return slot;
      const size_t* const bounds = &bounds_[static_cast<size_t>(slots_[slot])];
      if (std::equal(name.begin, name.end, text_.data() + bounds[0], text_.data() + bounds[1])) return slot;
    }
  }

  std::vector<int> slots_;
  std::vector<u8> text_;
  std::vector<size_t> bounds_;
};

nb::tuple tensor_headers(nb::handle buffer, nb::handle starts, nb::handle sizes) {
  const Strings strings(buffer, starts, sizes);
  ByteVector dtypes, ranks, axes, counts;
  {
    const WithoutGil released;
    TensorHeader header;
    for (size_t row = 0; row < strings.size(); ++row) {
      if (!read_tensor_header(strings[row], header)) header = {};
      dtypes.append(header.dtype);
      ranks.append(static_cast<i64>(header.shape.size()));
      // An axis of 0 does not excuse the others, which numpy must still multiply.
      constexpr u64 kTooMany = kMaxPayloadSize + 1;
      u64 count = 1;
      bool empty = false;
      for (const i64 axis : header.shape) {
        axes.append(axis);
        empty |= axis == 0;
        count = std::min(kTooMany, count * std::clamp<u64>(static_cast<u64>(axis), 1, kTooMany));
      }
      counts.append(empty && count < kTooMany ? 0 : static_cast<i64>(count));
    }
  }
  return nb::make_tuple(to_numpy(dtypes), to_numpy(ranks), to_numpy(axes), to_numpy(counts));
}

i64 tensor_values(nb::handle buffer, nb::handle starts, nb::handle sizes, i64 dtype, nb::handle out,
                  nb::handle out_sizes) {
  return fill({buffer, starts, sizes}, out, out_sizes, [dtype](Span proto, u8* target, u64 size) {
    return read_tensor_values(proto, dtype, target, size);
  });
}

i64 inflate_strings(nb::handle buffer, nb::handle starts, nb::handle sizes, nb::handle out,
                    nb::handle out_sizes) {
  Inflate inflate(Inflate::kZlib);
  return fill({buffer, starts, sizes}, out, out_sizes, [&](Span string, u8* target, u64 size) {
    return inflate_string(inflate, string, target, size);
  });
}

nb::object inflated_sizes(nb::handle buffer, nb::handle starts, nb::handle sizes, nb::handle owner_array) {
  const Strings strings(buffer, starts, sizes);
  const View<const i64> owners(owner_array);
  require(owners.size() == strings.size(), "arrays differ in length");
  ByteVector found;
  {
    const WithoutGil released;
    Inflate inflate(Inflate::kZlib);
    i64 total = 0;
    for (size_t row = 0; row < strings.size(); ++row) {
      if (row != 0 && owners[row] != owners[row - 1]) total = 0;
      const i64 size = inflated_size(inflate, strings[row], kMaxPayloadSize - static_cast<u64>(total));
      found.append(size);
      total += size;
      if (size < 0 || total > static_cast<i64>(kMaxPayloadSize)) break;
    }
  }
  return nb::cast(to_numpy(found));
}

}  // namespace

void bind_strings(nb::module_& module) {
  module.def("decode_text", decode_text, "buffer"_a, "starts"_a, "sizes"_a);
  nb::class_<Names>(module, "Names")
      .def(nb::init<nb::list>(), "names"_a)
      .def("find", &Names::find, "buffer"_a, "starts"_a, "sizes"_a);
  module.def("tensor_headers", tensor_headers, "buffer"_a, "starts"_a, "sizes"_a);
  module.def("tensor_values", tensor_values, "buffer"_a, "starts"_a, "sizes"_a, "dtype"_a, "out"_a,
             "out_sizes"_a);
  module.def("inflate_strings", inflate_strings, "buffer"_a, "starts"_a, "sizes"_a, "out"_a, "out_sizes"_a);
  module.def("inflated_sizes", inflated_sizes, "buffer"_a, "starts"_a, "sizes"_a, "owners"_a);
}

}  // namespace tfr
