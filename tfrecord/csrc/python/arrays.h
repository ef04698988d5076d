// Batches of byte ranges that come from numpy, and vectors that go to it.
#pragma once

#include <nanobind/ndarray.h>

#include "../decoder.h"
#include "view.h"

namespace tfr {

// Ranges of a buffer, checked once so that the loops need not.
struct Ranges {
  View<const i64> starts, sizes;

  Ranges(size_t buffer_size, nb::handle start_array, nb::handle size_array, i64 min_size)
      : starts(start_array), sizes(size_array) {
    require(starts.size() == sizes.size(), "starts and sizes differ in length");
    u64 signs = 0;  // of differences that must not be negative, in a form that the compiler can vectorize
    for (size_t row = 0; row < rows(); ++row) {
      const u64 start = static_cast<u64>(starts[row]), size = static_cast<u64>(sizes[row]);
      signs |= start | size | (size - static_cast<u64>(min_size)) | (buffer_size - start) |
               (buffer_size - start - size);
    }
    require(signs >> 63 == 0, "a record lies outside its buffer");
  }

  Span of(const u8* buffer, size_t row) const {
    return {buffer + starts[row], buffer + starts[row] + sizes[row]};
  }
  size_t rows() const { return starts.size(); }
};

template <class Item = u8>
nb::ndarray<nb::numpy, Item, nb::ndim<1>> to_numpy(ByteVector& bytes) {
  bytes.room_for(0);  // numpy wants an address even for no bytes
  const size_t size = bytes.size() / sizeof(Item);
  u8* const data = bytes.release();
  return {data, {size}, nb::capsule(data, [](void* p) noexcept { std::free(p); })};
}

}  // namespace tfr
