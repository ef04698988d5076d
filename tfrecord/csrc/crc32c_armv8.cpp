#include <arm_acle.h>

#include "backend.h"
#include "crc32c.h"
#include "short_ways.h"

namespace tfr {
namespace {

struct Armv8 {
  static u64 word(u64 crc, u64 data) { return __crc32cd(static_cast<u32>(crc), data); }
  static u32 byte(u32 crc, u8 data) { return __crc32cb(crc, data); }
};

}  // namespace

u32 crc32c_armv8(u32 crc, const u8* data, size_t size) { return crc32c_interleaved<Armv8>(crc, data, size); }

u32 read_hashes_armv8(const Scalars& scalars) { return read_hashes<Armv8>(scalars); }

}  // namespace tfr
