// Stored numbers to output dtypes, for both the CPU and the GPU. Floats convert as integers, so that NaN
// payloads and denormals come through whatever the floating-point mode is.
#pragma once

#include "table.h"

namespace tfr {

TFR_SHARED u32 item_size(Dtype dtype) {
  // One hex digit for each dtype, last first.
  return 0x842884422111ull >> 4 * static_cast<u32>(dtype) & 0xf;
}

TFR_SHARED u64 value_size(const Column& column) {
  if (column.content == Content::kStrings) return 2 * sizeof(i64);
  if (column.content == Content::kItems) return column.parameter;
  return column.content == Content::kRaw ? 1 : item_size(column.dtype);
}

struct Limits {
  i64 min, max;

  TFR_SHARED bool hold(u64 value) const {
    return static_cast<i64>(value) >= min && static_cast<i64>(value) <= max;
  }
};

TFR_SHARED Limits limits_of(Dtype dtype) {
  if (dtype == Dtype::kBool) return {0, 1};
  const u32 unused_bits = 64 - 8 * item_size(dtype);
  const i64 signed_max = 0x7fffffffffffffffll >> unused_bits;
  if (dtype == Dtype::kU64) return {0, signed_max};
  const bool is_unsigned = dtype == Dtype::kU8 || dtype == Dtype::kU16 || dtype == Dtype::kU32;
  return is_unsigned ? Limits{0, 2 * signed_max + 1} : Limits{-signed_max - 1, signed_max};
}

// Whether a finite float would become infinite as a half.
TFR_SHARED bool overflows_half(u32 bits) {
  const u32 magnitude = bits & 0x7fffffff;
  return magnitude >= 0x477ff000 && magnitude < 0x7f800000;
}

// Rounds to the nearest, ties to even; too large becomes infinite.
TFR_SHARED u16 float_to_half(u32 bits) {
  const u32 sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) {
    const u32 payload = magnitude >> 13 & 0x3ff;
    return static_cast<u16>(sign | 0x7c00 | (payload ? payload : 1));
  }
  if (magnitude >= 0x47800000) return static_cast<u16>(sign | 0x7c00);
  if (magnitude < 0x33000000) return static_cast<u16>(sign);
  const bool normal = magnitude >= 0x38800000;
  const u32 exact = normal ? magnitude - 0x38000000 : (magnitude & 0x7fffff) | 0x800000;
  const u32 dropped = normal ? 13 : 126 - (magnitude >> 23);
  return static_cast<u16>(sign | (exact + (1u << (dropped - 1)) - 1 + (exact >> dropped & 1)) >> dropped);
}

TFR_SHARED u64 float_to_double(u32 bits) {
  const u64 sign = static_cast<u64>(bits >> 31) << 63;
  u64 exponent = bits >> 23 & 0xff, fraction = bits & 0x7fffff;
  if (exponent == 0xff) return sign | 0x7ffull << 52 | fraction << 29;
  if (exponent != 0) return sign | (exponent + 896) << 52 | fraction << 29;
  if (fraction == 0) return sign;
  for (exponent = 897; fraction < 0x800000; fraction <<= 1) --exponent;
  return sign | exponent << 52 | (fraction & 0x7fffff) << 29;
}

}  // namespace tfr
