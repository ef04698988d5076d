// Packed varints, 64 bytes at a time. The bytes' top bits say where values start and end, and those places,
// packed together, steer a permutation that spreads sixteen values over sixteen lanes.
#include <immintrin.h>

#include <algorithm>

#include "backend.h"

namespace tfr {
namespace {

constexpr size_t kLanes = 16;

struct Places {
  alignas(64) u8 in_order[64] = {};
  alignas(64) u8 lane[64] = {};

  constexpr Places() {
    for (u8 at = 0; at < 64; ++at) in_order[at] = at, lane[at] = at / 4;
  }
};
constexpr Places kPlaces;

// Masked forms with zeros throughout, since some compilers warn of the undefined lanes in the others.
inline void store8(i64* out, u64 mask, __m256i values) {
  _mm512_mask_storeu_epi64(out, static_cast<__mmask8>(mask), _mm512_maskz_cvtepu32_epi64(0xff, values));
}

inline void widen64(const u8* p, i64* out) {
  for (int at = 0; at < 64; at += 8) {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p + at));
    _mm512_storeu_si512(out + at, _mm512_maskz_cvtepu8_epi64(0xff, bytes));
  }
}

// Writes the first `count` values, each of at most four bytes. `ends` has a bit for the last byte of each.
inline void spread(__m512i bytes, u64 ends, size_t count, i64* out) {
  const __m512i in_order = _mm512_load_si512(kPlaces.in_order);
  const __m512i firsts = _mm512_maskz_compress_epi8(ends << 1 | 1, in_order);
  const __m512i lasts = _mm512_maskz_compress_epi8(ends, in_order);
  const __m512i groups = bytes & _mm512_set1_epi8(0x7f);
  __m512i lane = _mm512_load_si512(kPlaces.lane);
  for (size_t done = 0; done < count;
       done += kLanes, lane = _mm512_add_epi8(lane, _mm512_set1_epi8(kLanes))) {
    const __m512i from =
        _mm512_add_epi8(_mm512_maskz_permutexvar_epi8(~0ull, lane, firsts), _mm512_set1_epi32(0x03020100));
    const u64 inside = _mm512_cmple_epu8_mask(from, _mm512_maskz_permutexvar_epi8(~0ull, lane, lasts));
    const __m512i lanes = _mm512_maskz_permutexvar_epi8(inside, from, groups);
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(static_cast<short>(0x8001)), lanes);
    const __m512i values = _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));  // as in varint_avx2.cpp
    const u64 mask = _bzhi_u64(~0ull, static_cast<u32>(count - done));
    store8(out + done, mask, _mm512_maskz_extracti64x4_epi64(0xf, values, 0));
    store8(out + done + 8, mask >> 8, _mm512_maskz_extracti64x4_epi64(0xf, values, 1));
  }
}

}  // namespace

size_t decode_varints_avx512(const u8*& position, const u8* end, u8* out, size_t room, Dtype dtype) {
  if (dtype != Dtype::kI64) return decode_varints_avx2(position, end, out, room, dtype);
  i64* const first = reinterpret_cast<i64*>(out);
  const u8* p = position;
  size_t done = 0;
  while (p != end && done != room) {
    const u64 present =
        _bzhi_u64(~0ull, static_cast<u32>(std::min<size_t>(static_cast<size_t>(end - p), 64)));
    const __m512i bytes = _mm512_maskz_loadu_epi8(present, p);
    const u64 top_bits = _mm512_movepi8_mask(bytes),
              too_long = top_bits & top_bits >> 1 & top_bits >> 2 & top_bits >> 3;
    u64 ends = ~top_bits & present & (too_long - 1) & ~too_long;
    if (room - done < 64) ends = _pdep_u64((1ull << (room - done)) - 1, ends);
    if (ends == ~0ull) {
      widen64(p, first + done);
      p += 64, done += 64;
    } else if (ends != 0) {
      const size_t count = static_cast<size_t>(__builtin_popcountll(ends));
      spread(bytes, ends, count, first + done);
      p += 64 - __builtin_clzll(ends), done += count;
    } else {  // a value of more than four bytes, which is seldom alone, or a malformed one
      const size_t wanted = std::min(room - done, kLanes),
                   count = decode_varints_portable(p, end, out + done * sizeof(i64), wanted, dtype);
      done += count;
      if (count != wanted) break;
    }
  }
  position = p;
  return done;
}

}  // namespace tfr
