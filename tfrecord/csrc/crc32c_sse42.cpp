#include <nmmintrin.h>

#include "backend.h"
#include "crc32c.h"
#include "short_ways.h"

namespace tfr {
namespace {

struct Sse42 {
  static u64 word(u64 crc, u64 data) { return _mm_crc32_u64(crc, data); }
  static u32 byte(u32 crc, u8 data) { return _mm_crc32_u8(crc, data); }
};

}  // namespace

u32 crc32c_sse42(u32 crc, const u8* data, size_t size) { return crc32c_interleaved<Sse42>(crc, data, size); }

u32 read_hashes_sse42(const Scalars& scalars) { return read_hashes<Sse42>(scalars); }

}  // namespace tfr
