#include "backend.h"
#include "short_ways.h"

namespace tfr {
namespace {

constexpr size_t kWindow = 64;

// A bit for each byte of a window that ends a value.
u64 ends_of(const u8* window) {
  u64 ends = 0;
  for (size_t at = 0; at < kWindow; at += 8)
    ends |= (~load<u64>(window + at) & kTopBits) * 0x0002040810204081 >> 56 << at;
  return ends;
}

template <class Value>
size_t decode(const u8*& position, const u8* end, u8* __restrict out, size_t room, Limits limits) {
  const u8* p = position;
  size_t count = 0;
  const auto write = [&](u64 value) { store(out + sizeof(Value) * count++, static_cast<Value>(value)); };
  for (bool was_long = false; count < room;) {
    // With the ends known, no value waits for the one before it, or takes a branch on its size.
    if (!was_long && static_cast<size_t>(end - p) >= kWindow + 8 && room - count >= kWindow) {
      u64 ends = ends_of(p);
      if (ends == ~0ull && limits.max >= 0x7f) {
        Value values[kWindow];
        std::copy_n(p, kWindow, values);
        std::memcpy(out + sizeof(Value) * count, values, sizeof values);
        p += kWindow, count += kWindow;
        continue;
      }
      for (const u8* const window = p; ends != 0; ends &= ends - 1) {
        const u8* const next = window + __builtin_ctzll(ends) + 1;
        if (next - p > 8) break;
        const u64 value = join_groups(load<u64>(p) & ~0ull >> (64 - 8 * (next - p)));
        if (value > static_cast<u64>(limits.max)) break;
        write(value);
        p = next;
      }
      if (count == room) break;
    }
    const u8* next = p;
    u64 value;
    if (!read_varint(next, end, value) || !limits.hold(value)) break;
    write(value);
    was_long = next - p > 8;  // such values are seldom alone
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
  return read_integers(scalars, [](u64 groups) { return join_groups(groups); });
}

}  // namespace tfr
