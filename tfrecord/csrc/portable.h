// The ground that the C++ core and the CUDA kernels share. NVRTC has no standard headers, so this file and
// the other shared ones (wire.h, table.h, numbers.h) include none.
#pragma once

#ifdef __CUDACC__
#define TFR_SHARED __device__ __forceinline__
#define TFR_SHARED_COLD __device__ __noinline__ inline
#else
#define TFR_SHARED inline __attribute__((always_inline))
#define TFR_SHARED_COLD inline __attribute__((noinline))
#endif

namespace tfr {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

template <class Ptr>
struct Range {
  Ptr begin, end;
  TFR_SHARED u64 size() const { return static_cast<u64>(end - begin); }
};
using Span = Range<const u8*>;

// A record is: u64 length, u32 masked CRC of the length, the payload, u32 masked CRC of the payload.
constexpr u64 kHeaderSize = 12;
constexpr u64 kFooterSize = 4;
constexpr u64 kFramingSize = kHeaderSize + kFooterSize;
constexpr u64 kMaxPayloadSize = 0x7fffffff;  // protobuf's limit

constexpr u32 kCrcPolynomial = 0x82f63b78;  // Castagnoli, bit-reversed: the top bit is x^0

TFR_SHARED constexpr u32 mask_crc(u32 crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

// a * b modulo the CRC's polynomial.
TFR_SHARED constexpr u32 crc_multiply(u32 a, u32 b) {
  u32 product = 0;
  for (int bit = 31; bit >= 0; --bit) {
    product ^= b & (0u - ((a >> bit) & 1));
    b = (b >> 1) ^ (kCrcPolynomial & (0u - (b & 1)));
  }
  return product;
}

}  // namespace tfr
