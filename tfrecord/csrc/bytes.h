// Unaligned loads and stores, and hints for the compiler and the processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "portable.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "only little-endian processors are supported");

namespace tfr {

template <class T>
inline T load(const u8* p) {
  T value;
  std::memcpy(&value, p, sizeof value);
  return value;
}

template <class T>
inline void store(u8* p, T value) {
  std::memcpy(p, &value, sizeof value);
}

// Calls `function` with a zero of the unsigned type that has this size.
template <class Function>
TFR_SHARED auto with_unsigned(u32 size, Function function) {
  return size == 8   ? function(u64{})
         : size == 4 ? function(u32{})
         : size == 2 ? function(u16{})
                     : function(u8{});
}

#define TFR_RARELY(condition) __builtin_expect(condition, false)

// `condition ? one : other` for a condition that cannot be predicted. Compilers like to make that a branch.
template <class T>
TFR_SHARED T select(bool condition, T one, T other) {
  asm("" : "+r"(one), "+r"(other));
  T chosen = condition ? one : other;
  asm("" : "+r"(chosen));
  return chosen;
}

// For bytes that are used soon, which may lie past the end of the buffer. The processor follows on from the
// first page. GCC would drop a call to it, as having no effect.
template <int locality = 3>
__attribute__((always_inline)) inline void prefetch(const u8* buffer, u64 offset, u64 size) {
  constexpr u64 kLine = 64, kPage = 4096;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(buffer) + offset;
  for (u64 at = 0; at < size + kLine - 1 && at < kPage; at += kLine)
    __builtin_prefetch(reinterpret_cast<const u8*>(begin + at), 0, locality);
}

}  // namespace tfr
