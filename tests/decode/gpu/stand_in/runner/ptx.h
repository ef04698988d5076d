// What the C++ that ../ptx.py writes needs beyond plain expressions.
#pragma once

#include <cstdint>

#include "lanes.h"

namespace tfr {

using u64 = unsigned long long;
using i64 = long long;

// A GPU faults on an access that is not aligned to its whole size.
template <class T>
T* aligned(lanes::Site site, u64 address, u64 count) {
  if (address % (count * sizeof(T)) != 0) lanes::fail("a misaligned access at", site);
  return reinterpret_cast<T*>(address);
}

template <class T>
T load(const T* place) {
  return *place;
}

template <class T>
void store(T* place, u64 value) {
  *place = static_cast<T>(value);
}

template <class T>
T atomic_min(lanes::Site site, u64 address, T value) {
  T* const place = aligned<T>(site, address, 1);
  const T old = *place;
  if (value < old) *place = value;
  return old;
}

// Shared memory has addresses of its own, which fit in 32 bits. Blocks run in turn, so they use the same.
alignas(256) inline char shared_memory[48 << 10];
inline u64 shared_size = 0;

inline u64 reserve_shared(u64 size, u64 alignment) {
  const u64 start = (shared_size + alignment - 1) / alignment * alignment;
  shared_size = start + size;
  return start;
}

inline u64 in_shared(lanes::Site site, uint32_t address) {
  if (address >= shared_size) lanes::fail("an access beyond shared memory at", site);
  return reinterpret_cast<u64>(shared_memory + address);
}

// A shift by the whole width or more is defined, unlike in C++.
inline u64 shift_left(u64 value, uint32_t by) { return by < 64 ? value << by : 0; }
inline u64 shift_right(u64 value, uint32_t by) { return by < 64 ? value >> by : 0; }
inline i64 shift_right(i64 value, uint32_t by) { return value >> (by < 64 ? by : 63); }

inline u64 insert_bits(u64 field, u64 into, uint8_t start, uint8_t length) {
  const u64 mask = shift_left(shift_left(1, length) - 1, start);
  return (into & ~mask) | (shift_left(field, start) & mask);
}

inline unsigned count_leading_zeros(u64 value, unsigned size) {
  return (value == 0 ? 64 : __builtin_clzll(value)) - (64 - 8 * size);
}

inline unsigned exchange(lanes::Site site, unsigned value, unsigned distance, unsigned last_lane,
                         unsigned mask) {
  if (last_lane != 31) lanes::fail("a shuffle within a part of a warp at", site);
  return lanes::meet_warp(site, mask, value)[(lanes::thread_index().x ^ distance) % 32];
}

}  // namespace tfr
