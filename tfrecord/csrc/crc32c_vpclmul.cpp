// The carry-less multiplier and the CRC instruction run on different ports, so each takes half of a block.
#include <immintrin.h>

#include "backend.h"
#include "crc32c.h"

namespace tfr {
namespace {

constexpr size_t kFoldStep = 4 * sizeof(__m256i);
constexpr size_t kStreamStep = 40;  // three of them take as many cycles as one fold

// x^(8 * size + 7): a carry-less product of bit-reversed operands comes out one power too high.
constexpr long long fold_factor(u64 size) { return crc_multiply(crc_advance_factor(size), 0x80000000 >> 7); }

inline __m256i load32(const u8* p) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)); }

template <size_t Steps>
inline u32 crc_blocks(u32 crc, const u8*& data, size_t& size) {
  constexpr size_t kFolded = kFoldStep * (Steps + 1), kStream = kStreamStep * Steps;
  constexpr long long kLow = fold_factor(kFoldStep + 3), kHigh = fold_factor(kFoldStep - 5);
  static constexpr CrcAdvance<kStream> advance;
  const __m256i factors = _mm256_setr_epi64x(kLow, kHigh, kLow, kHigh);

  for (; size >= kFolded + 3 * kStream; data += kFolded + 3 * kStream, size -= kFolded + 3 * kStream) {
    __m256i folds[4] = {load32(data), load32(data + 32), load32(data + 64), load32(data + 96)};
    folds[0] ^= _mm256_setr_epi64x(crc, 0, 0, 0);
    u64 streams[3] = {};
    for (size_t step = 0; step < Steps; ++step) {
      const u8* const next = data + kFoldStep * (step + 1);
      for (size_t i = 0; i < 4; ++i) {
        folds[i] = _mm256_clmulepi64_epi128(folds[i], factors, 0x00) ^
                   _mm256_clmulepi64_epi128(folds[i], factors, 0x11) ^ load32(next + 32 * i);
      }
      const u8* const words = data + kFolded + kStreamStep * step;
      for (size_t at = 0; at < kStreamStep; at += 8) {
        for (size_t i = 0; i < 3; ++i)
          streams[i] = _mm_crc32_u64(streams[i], load<u64>(words + kStream * i + at));
      }
    }
    // What is left of the folded half has the same CRC as all of it.
    u64 rest = 0;
    for (const __m256i fold : folds) {
      for (int i = 0; i < 4; ++i) rest = _mm_crc32_u64(rest, static_cast<u64>(fold[i]));
    }
    crc = static_cast<u32>(rest);
    for (const u64 stream : streams) crc = advance(crc) ^ static_cast<u32>(stream);
  }
  return crc;
}

}  // namespace

u32 crc32c_vpclmul(u32 crc, const u8* data, size_t size) {
  if (size >= 4096) crc = ~crc_blocks<16>(crc_blocks<128>(~crc, data, size), data, size);
  return crc32c_sse42(crc, data, size);
}

}  // namespace tfr
