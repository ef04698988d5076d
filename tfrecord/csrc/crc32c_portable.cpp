#include "backend.h"
#include "crc32c.h"
#include "short_ways.h"

namespace tfr {
namespace {

// Slicing by eight: a word's low half has eight bytes still to pass through the register, its high half four.
struct Tables {
  static constexpr CrcAdvance<8> kAdvance8{};
  static constexpr CrcAdvance<4> kAdvance4{};

  static u64 word(u64 crc, u64 data) {
    return kAdvance8(static_cast<u32>(crc ^ data)) ^ kAdvance4(static_cast<u32>(data >> 32));
  }
  static u32 byte(u32 crc, u8 data) { return crc >> 8 ^ kAdvance4((crc ^ data) << 24); }
};

}  // namespace

u32 crc32c_portable(u32 crc, const u8* data, size_t size) {
  return crc32c_interleaved<Tables>(crc, data, size);
}

u32 read_hashes_portable(const Scalars& scalars) { return read_hashes<Tables>(scalars); }

}  // namespace tfr
