// Packed varints, 64 bytes at a time. The bytes' top bits say where values start, and the starts among eight
// bytes pick a shuffle that spreads those values over eight lanes.
#include <immintrin.h>

#include "backend.h"
#include "short_ways.h"

namespace tfr {
namespace {

constexpr size_t kWindow = 64;
constexpr size_t kSpread = kWindow - 8;  // a block reads sixteen bytes
constexpr size_t kFew = 4;               // values, which are not worth a window

struct Shuffles {
  alignas(32) u8 control[256][32] = {};

  // A lane takes four bytes from its value's start. The lanes that are left over are zero.
  constexpr Shuffles() {
    for (u32 starts = 0; starts < 256; ++starts) {
      u32 to = 0;
      for (u8 at = 0; at < 8; ++at) {
        for (u8 byte = 0; byte < 4 && starts >> at & 1; ++byte) control[starts][to++] = at + byte;
      }
      while (to < 32) control[starts][to++] = 0x80;
    }
  }
};
constexpr Shuffles kShuffles;

inline __m128i load16(const u8* p) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p)); }
inline __m256i load32(const u8* p) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)); }
inline void store32(u8* p, __m256i bytes) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), bytes); }

inline u64 top_bits(const u8* window) {
  const u32 low = _mm256_movemask_epi8(load32(window)), high = _mm256_movemask_epi8(load32(window + 32));
  return low | u64{high} << 32;
}

inline size_t count_bits(u64 bits) { return static_cast<size_t>(__builtin_popcountll(bits)); }

// For a size that it knows to be small, GCC would use REP MOVS, which is slow to start.
inline void copy_bytes(u8* to, const u8* from, size_t size) {
  asm("" : "+r"(size));
  std::memcpy(to, from, size);
}

// The values that start in the eight bytes at `p`, each of at most four bytes.
inline __m256i spread(const u8* p, u8 starts) {
  const __m256i low_bits = _mm256_set1_epi8(0x7f);
  const __m256i lanes =
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load16(p)), load32(kShuffles.control[starts]));
  // The carry runs up to a value's last byte, and clears the low bits on its way.
  const __m256i groups = lanes & low_bits & ~_mm256_add_epi32(lanes | low_bits, _mm256_set1_epi32(1));
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<short>(0x8001)), groups);  // a + (b << 7)
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));                   // ab + (cd << 14)
}

template <class Value>
inline void store_lanes(u8* out, __m256i lanes) {
  const __m128i low = _mm256_castsi256_si128(lanes), high = _mm256_extracti128_si256(lanes, 1);
  if constexpr (sizeof(Value) == 8) {
    store32(out, _mm256_cvtepu32_epi64(low));
    store32(out + 32, _mm256_cvtepu32_epi64(high));
  } else if constexpr (sizeof(Value) == 4) {
    store32(out, lanes);
  } else {
    const __m128i halves = _mm_packus_epi32(low, high);
    const __m128i packed = sizeof(Value) == 2 ? halves : _mm_packus_epi16(halves, halves);
    std::memcpy(out, &packed, 8 * sizeof(Value));
  }
}

// A window of one-byte values.
template <class Value>
inline void widen(const u8* p, u8* out) {
  for (size_t at = 0; at < kWindow; at += 32 / sizeof(Value)) {
    // Not _mm_loadu_si32, which older compilers lack.
    store32(out + at * sizeof(Value), sizeof(Value) == 1   ? load32(p + at)
                                      : sizeof(Value) == 2 ? _mm256_cvtepu8_epi16(load16(p + at))
                                      : sizeof(Value) == 4
                                          ? _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<i64>(p + at)))
                                          : _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int>(p + at))));
  }
}

// Writes the values that have these starts, and up to eight more. Returns whether none is above `max`, which
// is a power of two less one.
template <class Value>
TFR_SHARED bool spread_window(const u8* window, u64 starts, u8* out, u32 max) {
  __m256i bits = _mm256_setzero_si256();
#pragma GCC unroll 8
  for (size_t at = 0; at < kSpread; at += 8) {
    const u8 block = static_cast<u8>(starts >> at);
    const __m256i lanes = spread(window + at, block);
    bits |= lanes;
    store_lanes<Value>(out, lanes);
    out += sizeof(Value) * count_bits(block);
  }
  return sizeof(Value) >= 4 || _mm256_testz_si256(bits, _mm256_set1_epi32(static_cast<int>(~max)));
}

template <class Value>
__attribute__((noinline)) size_t decode(const u8*& position, const u8* end, u8* first, size_t room,
                                        Dtype dtype) {
  const u32 max = static_cast<u32>(limits_of(dtype).max);
  const __m256i not_one_byte = _mm256_set1_epi8(static_cast<char>(~std::min(max, 0x7fu)));
  // Copies stand in for the end of the input, and for the end of the output.
  alignas(32) u8 last_bytes[kWindow] = {}, last_values[kWindow * sizeof(Value)];
  const u8* p = position;
  size_t done = 0;
  while (p != end && done != room) {
    u8* const out = first + done * sizeof(Value);
    const size_t size = static_cast<size_t>(end - p), left = room - done;
    if (std::min(size, left) >= kWindow && _mm256_testz_si256(load32(p) | load32(p + 32), not_one_byte)) {
      widen<Value>(p, out);
      p += kWindow, done += kWindow;
      continue;
    }
    size_t one_by_one = 32;  // the last values, or long ones, which are seldom alone, or a bad one
    if (std::min(size, left) > kFew) {
      if (size < kWindow) copy_bytes(last_bytes, p, size);
      const u8* const window = size < kWindow ? last_bytes : p;
      const u64 top = top_bits(window), too_long = top & top >> 1 & top >> 2 & top >> 3;
      u64 ends = _bzhi_u64(~top, static_cast<u32>(std::min(size, kSpread)));
      if (TFR_RARELY(too_long != 0)) ends = _bzhi_u64(ends, __builtin_ctzll(too_long));
      if (TFR_RARELY(count_bits(ends) > left)) ends = _bzhi_u64(ends, static_cast<u32>(left));
      const size_t count = count_bits(ends), bytes = 64 - __builtin_clzll(ends | 1);
      u8* const to = count + 8 <= left ? out : last_values;
      if (count > 1 &&
          spread_window<Value>(window, _bzhi_u64(ends << 1 | 1, static_cast<u32>(bytes)), to, max)) {
        if (to != out) copy_bytes(out, to, count * sizeof(Value));
        p += bytes, done += count;
        if (too_long == 0) continue;
        one_by_one = 1;
      }
    }
    const size_t wanted = std::min(room - done, one_by_one);
    position = p;
    const size_t count = decode_varints_portable(position, end, first + done * sizeof(Value), wanted, dtype);
    p = position, done += count;
    if (count != wanted) break;
  }
  position = p;
  return done;
}

}  // namespace

size_t decode_varints_avx2(const u8*& p, const u8* end, u8* out, size_t room, Dtype dtype) {
  if (room <= kFew) return decode_varints_portable(p, end, out, room, dtype);
  return with_unsigned(item_size(dtype),
                       [&](auto type) { return decode<decltype(type)>(p, end, out, room, dtype); });
}

u32 read_integers_pext(const Scalars& scalars) {
  return read_integers(scalars, [](u64 groups) { return _pext_u64(groups, ~kTopBits); });
}

}  // namespace tfr
