// Packed varints, several at a time. The bytes' top bits say where values end: sixteen clear bits are sixteen
// one-byte values, and otherwise the next twelve pick a shuffle that spreads four values over four lanes.
#include <immintrin.h>

#include "backend.h"
#include "wire.h"

namespace tfr {
namespace {

constexpr u32 kWindow = 12;

struct Shuffles {
  u8 consumed[1 << kWindow] = {};  // 0 unless the window starts with four values of at most four bytes
  u8 pattern[1 << kWindow] = {};   // their sizes less one, two bits each
  alignas(16) u8 control[256][16] = {};

  constexpr Shuffles() {
    for (u32 sizes = 0; sizes < 256; ++sizes) {
      u32 at = 0, top_bits = 0;
      for (u32 lane = 0; lane < 4; ++lane) {
        const u32 size = (sizes >> 2 * lane & 3) + 1;
        for (u32 byte = 0; byte < 4; ++byte) {
          control[sizes][4 * lane + byte] = static_cast<u8>(byte < size ? at + byte : 0x80);
        }
        top_bits |= ((1u << (size - 1)) - 1) << at;
        at += size;
      }
      if (at > kWindow) continue;
      for (u32 window = top_bits; window < 1 << kWindow; window += 1 << at) {
        consumed[window] = static_cast<u8>(at);
        pattern[window] = static_cast<u8>(sizes);
      }
    }
  }
};
constexpr Shuffles kShuffles;

inline __m128i load16(const u8* p) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p)); }

inline u64 top_bits16(const u8* p) { return static_cast<u32>(_mm_movemask_epi8(load16(p))); }

inline u64 top_bits32(const u8* p) {
  return static_cast<u32>(_mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))));
}

inline void store4(i64* out, __m256i values) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), values); }

inline void widen16(const u8* p, i64* out) {
  for (int at = 0; at < 16; at += 4) {
    // Not _mm_loadu_si32, which older compilers lack.
    store4(out + at, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int>(p + at))));
  }
}

inline void spread4(const u8* p, u32 window, i64* out) {
  const __m128i groups = _mm_and_si128(load16(p), _mm_set1_epi8(0x7f));
  const __m128i lanes = _mm_shuffle_epi8(groups, load16(kShuffles.control[kShuffles.pattern[window]]));
  const __m128i pairs = _mm_maddubs_epi16(_mm_set1_epi16(static_cast<short>(0x8001)), lanes);  // a + (b << 7)
  store4(out, _mm256_cvtepu32_epi64(_mm_madd_epi16(pairs, _mm_set1_epi32(0x40000001))));  // ab + (cd << 14)
}

}  // namespace

size_t decode_varints_avx2(const u8*& position, const u8* end, i64* const first, size_t room) {
  const u8* p = position;
  i64* out = first;
  const auto room_left = [&] { return room - static_cast<size_t>(out - first); };
  while (end - p >= 16 && room_left() >= 4) {
    // One mask serves many steps, which keeps the load and the movemask off the dependency chain.
    const bool wide = end - p >= 64;
    u64 top_bits = wide ? top_bits32(p) | top_bits32(p + 32) << 32 : top_bits16(p);
    const u8* const last = wide ? p + 48 : p;
    do {
      const u32 window = top_bits & ((1 << kWindow) - 1);
      u32 consumed = kShuffles.consumed[window];
      if ((top_bits & 0xffff) == 0 && room_left() >= 16) {
        widen16(p, out);
        out += consumed = 16;
      } else if (consumed != 0) {
        spread4(p, window, out);
        out += 4;
      } else {
        const u8* next = p;
        u64 value;
        if (!read_varint(next, end, value)) {
          position = p;
          return static_cast<size_t>(out - first);
        }
        *out++ = static_cast<i64>(value);
        consumed = static_cast<u32>(next - p);
      }
      p += consumed;
      top_bits >>= consumed;
    } while (p <= last && room_left() >= 4);
  }
  position = p;
  return static_cast<size_t>(out - first) + decode_varints_portable(position, end, out, room_left());
}

}  // namespace tfr
