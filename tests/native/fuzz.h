// What the fuzz targets share. A target takes any bytes, and aborts if the core misbehaves on them.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "backend.h"

#define CHECK(condition) \
  ((condition) ? void()  \
               : (std::fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition), std::abort()))

namespace tfr {

using Bytes = std::vector<u8>;

// A fuzzer's input, taken as a series of choices. Once it is used up, every choice is 0.
class Input {
 public:
  Input(const u8* data, size_t size) : next_(data), end_(data + size) {}

  bool empty() const { return next_ == end_; }
  u8 byte() { return empty() ? 0 : *next_++; }

  u64 below(u64 limit) {
    u64 value = 0;
    for (u64 rest = limit - 1; rest != 0; rest >>= 8) value = value << 8 | byte();
    return value % limit;
  }

  template <class Items>
  const auto& one_of(const Items& items) {
    return items[below(std::size(items))];
  }

 private:
  const u8 *next_, *end_;
};

VarintFunction decode_varints_emulated;

// This processor's back ends, and then AVX-512 in software if it was built.
inline std::vector<Backend> tested_backends() {
  std::vector<Backend> all = backends();
#ifdef EMULATES_AVX512
  for (Backend each : backends()) {
    if (std::string_view(each.name) != "avx2") continue;
    each.name = "emulated avx512";
    each.decode_varints = decode_varints_emulated;
    all.push_back(each);
  }
#endif
  return all;
}

inline u32 masked_crc(const u8* data, size_t size) { return mask_crc(crc32c(data, size)); }

void fuzz_example(Input input);
void fuzz_framing(Input input);
void fuzz_pieces(Input input);
void fuzz_recovery(Input input);
void fuzz_string(Input input);

}  // namespace tfr
