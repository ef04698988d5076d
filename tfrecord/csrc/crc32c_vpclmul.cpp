// The carry-less multiplier and the CRC instruction run on different ports, so they share each block: the
// multiplier folds its first part, while the instruction runs three streams over the rest.
#include <immintrin.h>

#include <algorithm>

#include "backend.h"
#include "crc32c.h"

namespace tfr {
namespace {

constexpr size_t kFoldSize = 2 * sizeof(__m256i);
constexpr size_t kWordsPerStep = 3;  // in each stream, which takes about as long as a fold
constexpr size_t kStepSize = kFoldSize + 3 * 8 * kWordsPerStep;
constexpr size_t kMinBlock = 256, kMaxBlock = 16 << 10;

// x^(8 * size + 7): a carry-less product of bit-reversed operands comes out one power too high.
constexpr u32 factor(u64 size) { return crc_multiply(crc_advance_factor(size), 0x80000000 >> 7); }

struct WordFactors {
  u32 of[kMaxBlock / 8] = {};

  constexpr WordFactors() {
    constexpr u32 kWord = crc_advance_factor(8);
    of[1] = factor(8 - 5);  // reducing the product adds the other 33 powers
    for (size_t words = 2; words < std::size(of); ++words) of[words] = crc_multiply(of[words - 1], kWord);
  }
};
constexpr WordFactors kWordFactors;

// A CRC as it stands after so many more words, but for a last reduction.
inline u64 advance(u64 crc, size_t words) {
  const __m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128(static_cast<long long>(crc)),
                                               _mm_cvtsi64_si128(kWordFactors.of[words]), 0);
  return static_cast<u64>(_mm_cvtsi128_si64(product));
}

inline __m256i load32(const u8* p) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)); }

template <size_t Distance>
inline __m256i fold(__m256i earlier, __m256i later) {
  constexpr long long kLow = factor(Distance + 3), kHigh = factor(Distance - 5);
  const __m256i factors = _mm256_setr_epi64x(kLow, kHigh, kLow, kHigh);
  return _mm256_clmulepi64_epi128(earlier, factors, 0x00) ^ _mm256_clmulepi64_epi128(earlier, factors, 0x11) ^
         later;
}

// Takes all but fewer than 24 of `size` bytes, and moves `data` past them.
inline u64 crc_block(u64 crc, const u8*& data, size_t size) {
  const size_t steps = (size - kFoldSize) / kStepSize, folded = kFoldSize * (steps + 1);
  const size_t words = (size - folded) / 24;
  const u8* word = data + folded;
  u64 streams[3] = {};
  const auto next_words = [&] {
    for (size_t i = 0; i < 3; ++i) streams[i] = _mm_crc32_u64(streams[i], load<u64>(word + 8 * words * i));
    word += 8;
  };

  __m256i low = load32(data) ^ _mm256_setr_epi64x(static_cast<long long>(crc), 0, 0, 0),
          high = load32(data + 32);
  for (const u8* p = data + kFoldSize; p != data + folded; p += kFoldSize) {
    low = fold<kFoldSize>(low, load32(p));
    high = fold<kFoldSize>(high, load32(p + 32));
    for (size_t i = 0; i < kWordsPerStep; ++i) next_words();
  }
  while (word != data + folded + 8 * words) next_words();
  data += folded + 24 * words;

  // What is left of the folded part has the same CRC as all of it.
  const __m256i rest = fold<32>(low, high);
  crc = 0;
  for (int i = 0; i < 4; ++i) crc = _mm_crc32_u64(crc, static_cast<u64>(rest[i]));
  return _mm_crc32_u64(
             0, advance(crc, 3 * words) ^ advance(streams[0], 2 * words) ^ advance(streams[1], words)) ^
         streams[2];
}

inline u32 crc_words(u64 crc, const u8* data, const u8* end) {
  for (; data != end; data += 8) crc = _mm_crc32_u64(crc, load<u64>(data));
  return static_cast<u32>(crc);
}

// Apart, so that a header or a short record does not pay for its registers.
__attribute__((noinline)) u32 crc_blocks(u64 crc, const u8* data, const u8* end) {
  for (size_t size; (size = static_cast<size_t>(end - data)) >= kMinBlock;)
    crc = crc_block(crc, data, std::min(size, kMaxBlock));
  return crc_words(crc, data, end);
}

}  // namespace

u32 crc32c_vpclmul(u32 crc, const u8* data, size_t size) {
  crc = crc_odd_bytes<Sse42>(~crc, data, size);
  return ~(size < kMinBlock ? crc_words(crc, data, data + size) : crc_blocks(crc, data, data + size));
}

// Each vector is loaded once, and is both stored and folded from its register.
u32 stream_with_crc_vpclmul(u32 crc, u8* out, const u8* data, size_t size) {
  constexpr size_t kLanes = 4, kStep = kLanes * sizeof(__m256i), kLine = 64, kPrefetchDistance = 6144;
  const size_t head = -reinterpret_cast<size_t>(out) % kLine;
  if (size < head + kStep) return copy_with_crc(crc, out, data, size);
  crc = copy_with_crc(crc, out, data, head);

  const auto stream = [&](size_t at) {
    __m256i bytes = load32(data + at);
    asm("" : "+x"(bytes));  // so that the compiler does not load it a second time
    _mm256_stream_si256(reinterpret_cast<__m256i*>(out + at), bytes);
    return bytes;
  };
  __m256i lanes[kLanes];
  size_t at = head;
  for (__m256i& lane : lanes) lane = stream((at += sizeof lane) - sizeof lane);
  lanes[0] ^= _mm256_setr_epi64x(~crc, 0, 0, 0);
  for (; size - at >= kStep; at += kStep) {
    __builtin_prefetch(data + at + kPrefetchDistance);
    __builtin_prefetch(data + at + kPrefetchDistance + kLine);
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanes; ++i) lanes[i] = fold<kStep>(lanes[i], stream(at + i * sizeof(__m256i)));
  }
  _mm_sfence();

  const __m256i rest = fold<32>(fold<32>(fold<32>(lanes[0], lanes[1]), lanes[2]), lanes[3]);
  u64 wide = 0;
  for (int i = 0; i < 4; ++i) wide = _mm_crc32_u64(wide, static_cast<u64>(rest[i]));
  return copy_with_crc(~static_cast<u32>(wide), out + at, data + at, size - at);
}

}  // namespace tfr
