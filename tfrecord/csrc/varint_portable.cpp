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
__attribute__((noinline)) size_t decode(const u8*& position, const u8* end, u8* __restrict out, size_t room,
                                        Limits limits) {
  const u8* p = position;
  size_t count = 0;
  const auto write = [&](u64 value) { store(out + sizeof(Value) * count++, static_cast<Value>(value)); };
  while (count < room) {
    // With the ends known, no value waits for the one before it, or takes a branch on each byte.
    if (static_cast<size_t>(end - p) >= kWindow + 8 && room - count > 2) {
      u64 ends = ends_of(p);
      if (ends == ~0ull && room - count >= kWindow && limits.max >= 0x7f) {
        Value values[kWindow];
        std::copy_n(p, kWindow, values);
        std::memcpy(out + sizeof(Value) * count, values, sizeof values);
        p += kWindow, count += kWindow;
        continue;
      }
      const u8* const window = p;
      for (; ends != 0 && count < room; ends &= ends - 1) {
        const u8* const next = window + __builtin_ctzll(ends) + 1;
        const i64 size = next - p;
        u64 value = join_groups(load<u64>(p) & ~0ull >> (64 - 8 * std::min<i64>(size, 8)));
        if (size > 8) value |= (u64{p[8] & 0x7fu} | u64{p[9]} * (size == 10) << 7) << 56;
        if (size > kMaxVarintSize || !limits.hold(value)) break;
        write(value);
        p = next;
      }
      if (p != window) continue;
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
  if (u64 value; room == 1 && dtype == Dtype::kI64) {  // each step of a sequence comes this way
    const u8* next = p;
    if (!read_varint(next, end, value)) return 0;
    store(out, value);
    p = next;
    return 1;
  }
  return with_unsigned(item_size(dtype), [&](auto type) {
    return decode<decltype(type)>(p, end, out, room, limits_of(dtype));
  });
}

u32 read_integers_portable(const Scalars& scalars) {
  return read_integers(scalars, [](u64 groups) { return join_groups(groups); });
}

}  // namespace tfr
