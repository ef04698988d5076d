// Packed varints, 64 bytes at a time. The bytes' top bits say where values start, and the starts among eight
// bytes pick a shuffle that spreads those values over eight lanes.
#include <immintrin.h>

#include "backend.h"
#include "short_ways.h"

namespace tfr {
namespace {

constexpr size_t kWindow = 64;
constexpr size_t kSpread = kWindow - 8;  // a block reads sixteen bytes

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

// Spreads the values that start in a window's first `size` bytes, and may write a window's worth. Returns how
// many, or 0 if one has more than four bytes or is above `max`, which is a power of two less one.
template <class Value>
TFR_SHARED size_t spread_window(const u8* p, u64 top, bool in_a_value, size_t size, u8* out, u32 max) {
  if (top & top >> 1 & top >> 2 & top >> 3) return 0;
  const u64 starts = _bzhi_u64(~(top << 1 | in_a_value), static_cast<u32>(size));
  __m256i bits = _mm256_setzero_si256();
#pragma GCC unroll 8
  for (size_t at = 0; at < kSpread; at += 8) {
    const u8 block = static_cast<u8>(starts >> at);
    const __m256i lanes = spread(p + at, block);
    bits |= lanes;
    store_lanes<Value>(out, lanes);
    out += sizeof(Value) * __builtin_popcount(block);
  }
  if (sizeof(Value) < 4 && !_mm256_testz_si256(bits, _mm256_set1_epi32(static_cast<int>(~max)))) return 0;
  return __builtin_popcountll(starts);
}

// Windows start at fixed places, even inside a value, so that none waits for the one before it.
template <class Value>
TFR_SHARED size_t decode_windows(const u8*& p, const u8* end, u8* out, size_t room, u32 max) {
  const __m256i too_large = _mm256_set1_epi8(static_cast<char>(~std::min(max, 0x7fu)));
  size_t done = 0;
  bool in_a_value = false;
  while (static_cast<size_t>(end - p) >= kWindow && room - done >= kWindow) {
    u8* const to = out + done * sizeof(Value);
    if (!in_a_value && _mm256_testz_si256(load32(p) | load32(p + 32), too_large)) {
      widen<Value>(p, to);
      p += kWindow, done += kWindow;
      continue;
    }
    const size_t count = spread_window<Value>(p, top_bits(p), in_a_value, kSpread, to, max);
    if (count == 0) break;
    p += kSpread, done += count;
    in_a_value = p[-1] >= 0x80;
  }
  while (in_a_value) in_a_value = *p++ >= 0x80;
  return done;
}

// Where the input or the room is less than a window, copies stand in for both.
template <class Value>
__attribute__((noinline)) size_t decode_by_copy(const u8*& p, size_t size, u8* out, u32 max) {
  alignas(32) u8 window[kWindow] = {}, values[kWindow * sizeof(Value)];
  copy_bytes(window, p, size);
  const u64 top = top_bits(window), ends = _bzhi_u64(~top, static_cast<u32>(size));
  if (ends == 0) return 0;
  size = 64 - __builtin_clzll(ends);
  const size_t count = spread_window<Value>(window, top, false, size, values, max);
  copy_bytes(out, values, count * sizeof(Value));
  if (count != 0) p += size;
  return count;
}

template <class Value>
size_t decode(const u8*& position, const u8* end, u8* out, size_t room, Dtype dtype) {
  constexpr size_t kFew = 8;
  const u32 max = static_cast<u32>(limits_of(dtype).max);
  size_t done = 0;
  const auto rest = [&] { return out + done * sizeof(Value); };
  while (position != end && done != room) {
    const u8* p = position;
    done += decode_windows<Value>(p, end, rest(), room - done, max);
    position = p;
    const size_t bytes = static_cast<size_t>(end - p), left = room - done;
    if (const size_t size = std::min(bytes, left); size > kFew && size < kWindow) {
      const size_t count = decode_by_copy<Value>(position, std::min(size, kSpread), rest(), max);
      done += count;
      if (count != 0) continue;
    }
    // The last few values, or long ones, which are seldom alone, or a bad one.
    const size_t wanted = std::min(left, 4 * kFew);
    const size_t count = wanted == 0 ? 0 : decode_varints_portable(position, end, rest(), wanted, dtype);
    done += count;
    if (count != wanted) break;
  }
  return done;
}

}  // namespace

size_t decode_varints_avx2(const u8*& p, const u8* end, u8* out, size_t room, Dtype dtype) {
  return with_unsigned(item_size(dtype),
                       [&](auto type) { return decode<decltype(type)>(p, end, out, room, dtype); });
}

u32 read_integers_pext(const Scalars& scalars) {
  return read_integers(scalars, [](u64 groups) { return _pext_u64(groups, ~kTopBits); });
}

}  // namespace tfr
