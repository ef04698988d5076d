#include "backend.h"
#include "short_ways.h"

namespace tfr {
namespace {

template <class Value>
size_t decode(const u8*& position, const u8* end, u8* __restrict out, size_t room, Limits limits) {
  // Masks and padding are long stretches of one-byte values.
  const u64 too_large = ~(0x0101010101010101 * static_cast<u64>(std::min<i64>(limits.max, 0x7f)));
  const u8* p = position;
  size_t count = 0;
  const auto write = [&](u64 value) { store(out + sizeof(Value) * count++, static_cast<Value>(value)); };
  while (count < room) {
    if (end - p >= 8 && room - count >= 8 && (load<u64>(p) & too_large) == 0) {
      for (int at = 0; at < 8; ++at) write(*p++);
      continue;
    }
    const u8* next = p;
    u64 value;
    if (!read_varint(next, end, value) || !limits.hold(value)) break;
    write(value);
    p = next;
  }
  position = p;
  return count;
}

}  // namespace

size_t decode_varints_portable(const u8*& p, const u8* end, u8* out, size_t room, Dtype dtype) {
  return with_unsigned(item_size(dtype), [&](auto type) {
    return decode<decltype(type)>(p, end, out, room, limits_of(dtype));
  });
}

u32 read_integers_portable(const Scalars& scalars) {
  return read_integers(scalars, [](u64 groups) {
    groups = (groups & 0x007f007f007f007f) | (groups & 0x7f007f007f007f00) >> 1;
    groups = (groups & 0x00003fff00003fff) | (groups & 0x3fff00003fff0000) >> 2;
    return (groups & 0x000000000fffffff) | (groups & 0x0fffffff00000000) >> 4;
  });
}

}  // namespace tfr
