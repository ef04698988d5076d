#include "backend.h"
#include "crc32c.h"
#include "short_ways.h"

namespace tfr {

u32 crc32c_sse42(u32 crc, const u8* data, size_t size) { return crc32c_interleaved<Sse42>(crc, data, size); }

u32 read_hashes_sse42(const Scalars& scalars) { return read_hashes<Sse42>(scalars); }

}  // namespace tfr
