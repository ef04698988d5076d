#include "backend.h"
#include "wire.h"

namespace tfr {

size_t decode_varints_portable(const u8*& p, const u8* end, i64* out, size_t room) {
  size_t count = 0;
  const u8* done = p;
  u64 value;
  for (const u8* next = done; count < room && read_varint(next, end, value); done = next) {
    out[count++] = static_cast<i64>(value);
  }
  p = done;
  return count;
}

}  // namespace tfr
