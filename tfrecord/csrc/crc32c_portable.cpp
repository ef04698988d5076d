#include "backend.h"
#include "crc32c.h"

namespace tfr {

// Slicing by eight: a word's low half has eight bytes still to pass through the register, its high half four.
u32 crc32c_portable(u32 crc, const u8* data, size_t size) {
  static constexpr CrcAdvance<8> advance8;
  static constexpr CrcAdvance<4> advance4;
  crc = ~crc;
  for (; size >= 8; data += 8, size -= 8) {
    crc = advance8(crc ^ load<u32>(data)) ^ advance4(load<u32>(data + 4));
  }
  for (; size > 0; ++data, --size) crc = crc >> 8 ^ advance4((crc ^ *data) << 24);
  return ~crc;
}

}  // namespace tfr
