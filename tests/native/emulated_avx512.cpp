// The AVX-512 back end for a processor that has only AVX2. SIMDe spells out the instructions that it knows.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "bytes.h"

namespace {

// Like the instructions, these touch no memory in the lanes that are masked out.
void store_words(tfr::i64* out, unsigned mask, __m512i words) {
  for (int lane = 0; lane < 8; ++lane) {
    if (mask >> lane & 1) out[lane] = words[lane];
  }
}

__m512i load_bytes(tfr::u64 mask, const tfr::u8* data) {
  tfr::u8 bytes[64] = {};
  for (int lane = 0; lane < 64; ++lane) {
    if (mask >> lane & 1) bytes[lane] = data[lane];
  }
  return _mm512_loadu_si512(bytes);
}

__m512i compress_bytes(tfr::u64 mask, __m512i from) {
  tfr::u8 bytes[64] = {};
  for (int lane = 0, count = 0; lane < 64; ++lane) {
    if (mask >> lane & 1) bytes[count++] = reinterpret_cast<const tfr::u8*>(&from)[lane];
  }
  return _mm512_loadu_si512(bytes);
}

template <class Item, class Vector>
__m512i widen(unsigned mask, Vector items) {
  __m512i words{};
  for (int lane = 0; lane < 8; ++lane) {
    if (mask >> lane & 1)
      words[lane] = tfr::load<Item>(reinterpret_cast<tfr::u8*>(&items) + lane * sizeof(Item));
  }
  return words;
}

}  // namespace

#undef _mm512_madd_epi16  // SIMDe 0.7.4 gives it the wrong arguments
#undef _mm512_mask_storeu_epi64
#undef _mm512_maskz_loadu_epi8
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_mask_storeu_epi64 store_words
#define _mm512_maskz_loadu_epi8 load_bytes
#define _mm512_maskz_compress_epi8 compress_bytes
#define _mm512_maskz_cvtepu32_epi64 widen<tfr::u32>
#define _mm512_maskz_cvtepu8_epi64 widen<tfr::u8>

#define decode_varints_avx512 decode_varints_emulated
#include "varint_avx512.cpp"
