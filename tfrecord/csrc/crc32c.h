// CRC32C algebra, and the interleaved loop that every hardware back end shares.
#pragma once

#ifdef __SSE4_2__
#include <nmmintrin.h>
#endif

#include "bytes.h"

namespace tfr {

#ifdef __SSE4_2__
struct Sse42 {
  TFR_SHARED static u64 word(u64 crc, u64 data) { return _mm_crc32_u64(crc, data); }
  TFR_SHARED static u32 byte(u32 crc, u8 data) { return _mm_crc32_u8(crc, data); }
};
#endif

// x^(8 * size): multiplying a CRC by it accounts for `size` more bytes after it.
constexpr u32 crc_advance_factor(u64 size) {
  u32 factor = 0x80000000;
  for (u32 square = 0x00800000; size != 0; size >>= 1, square = crc_multiply(square, square)) {
    if (size & 1) factor = crc_multiply(factor, square);
  }
  return factor;
}

// Multiplies by crc_advance_factor(Size) with four look-ups.
template <size_t Size>
class CrcAdvance {
 public:
  constexpr CrcAdvance() {
    constexpr u32 factor = crc_advance_factor(Size);
    for (u32 byte = 0; byte < 4; ++byte) {
      for (u32 value = 0; value < 256; ++value) table_[byte][value] = crc_multiply(value << 8 * byte, factor);
    }
  }

  constexpr u32 operator()(u32 crc) const {
    return table_[0][crc & 0xff] ^ table_[1][crc >> 8 & 0xff] ^ table_[2][crc >> 16 & 0xff] ^
           table_[3][crc >> 24];
  }

 private:
  u32 table_[4][256] = {};
};

// The CRC instruction takes three cycles and can start every cycle, so three streams keep it busy.
template <class Instruction, size_t Stream>
inline u32 crc_three_streams(u32 crc, const u8*& data, size_t& size) {
  static constexpr CrcAdvance<Stream> advance;
  for (; size >= 3 * Stream; data += 3 * Stream, size -= 3 * Stream) {
    u64 first = crc, second = 0, third = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < Stream; at += 8) {
      first = Instruction::word(first, load<u64>(data + at));
      second = Instruction::word(second, load<u64>(data + Stream + at));
      third = Instruction::word(third, load<u64>(data + 2 * Stream + at));
    }
    crc = advance(advance(static_cast<u32>(first)) ^ static_cast<u32>(second)) ^ static_cast<u32>(third);
  }
  return crc;
}

// Takes bytes until the rest is whole words. Sizes vary, so it takes no branch on how many: zeros in front
// leave a register of zero as it is, and the true register is added to the first four bytes.
template <class Instruction>
TFR_SHARED u32 crc_odd_bytes(u32 crc, const u8*& data, size_t& size) {
  if (size < 8) {
    for (; size > 0; ++data, --size) crc = Instruction::byte(crc, *data);
    return crc;
  }
  const size_t odd = size % 8;
  const u64 word = (load<u64>(data) ^ crc) << (63 - 8 * odd) << 1;
  data += odd, size -= odd;
  return static_cast<u32>(Instruction::word(0, word) ^ u64{crc} >> 8 * odd);
}

template <class Instruction>
inline u32 crc32c_interleaved(u32 crc, const u8* data, size_t size) {
  crc = crc_odd_bytes<Instruction>(~crc, data, size);
  if (size >= 3 * 64) {
    crc = crc_three_streams<Instruction, 4096>(crc, data, size);
    crc = crc_three_streams<Instruction, 256>(crc, data, size);
    crc = crc_three_streams<Instruction, 64>(crc, data, size);
  }
  for (; size >= 8; data += 8, size -= 8) crc = static_cast<u32>(Instruction::word(crc, load<u64>(data)));
  return ~crc;
}

}  // namespace tfr
