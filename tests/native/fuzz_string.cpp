// The readers of a TensorProto and of a zlib stream stay inside their input, and fill exactly their output.
#include "fuzz.h"
#include "tensor.h"
#include "zlib_string.h"

namespace tfr {
namespace {

void check_tensor(Span proto, u64 size) {
  TensorHeader header;
  if (!read_tensor_header(proto, header)) return;
  CHECK(header.shape.size() <= kMaxRank);
  for (const i64 axis : header.shape) CHECK(axis >= 0);
  Bytes over_zeros(size, 0), over_ones(size, 0xff);
  const bool fits = read_tensor_values(proto, header.dtype, over_zeros.data(), size);
  CHECK(read_tensor_values(proto, header.dtype, over_ones.data(), size) == fits);
  CHECK(!fits || over_zeros == over_ones);
}

void check_stream(Span string, u64 size) {
  Inflate inflate(Inflate::kZlib);
  Bytes content(size);
  const bool has_that_size = inflated_size(inflate, string, 1 << 16) == static_cast<i64>(size);
  CHECK(inflate_string(inflate, string, content.data(), size) == has_that_size);
}

}  // namespace

void fuzz_string(Input input) {
  const u64 size = input.byte();
  Bytes bytes;
  while (!input.empty()) bytes.push_back(input.byte());
  bytes.shrink_to_fit();  // so that ASan sees a read beyond it
  const Span string{bytes.data(), bytes.data() + bytes.size()};
  check_tensor(string, size);
  check_stream(string, size);
}

}  // namespace tfr
