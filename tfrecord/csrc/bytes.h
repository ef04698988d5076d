// Unaligned loads and stores.
#pragma once

#include <cstddef>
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

}  // namespace tfr
