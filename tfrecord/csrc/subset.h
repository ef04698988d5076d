// A keyed choice of `count` of the ids in [0, size) that needs no table. Stored splits and checkpoints depend
// on it, so it must never change.
#pragma once

#include <algorithm>

#include "permutation.h"

namespace tfr {

// The place of the set bit that has `n` set bits below it.
inline u64 nth_bit(u64 mask, u64 n) {
  // Byte i of `sums` counts the bits in bytes 0 to i.
  constexpr u64 kBytes = 0x0101010101010101;
  u64 sums = mask - (mask >> 1 & 0x55 * kBytes);
  sums = (sums & 0x33 * kBytes) + (sums >> 2 & 0x33 * kBytes);
  sums = ((sums + (sums >> 4)) & 0x0f * kBytes) * kBytes;
  const u64 shift = (((n * kBytes | 0x80 * kBytes) - sums) >> 7 & kBytes) * kBytes >> 56 << 3;
  mask >>= shift;
  for (n -= sums << 8 >> shift & 0xff; n > 0; --n) mask &= mask - 1;
  return shift + static_cast<u64>(__builtin_ctzll(mask));
}

// Each block of 64 ids gets its fair number of members, and a hash of the block's number chooses which.
class Subset {
 public:
  // With `complement`, it is the ids that the same arguments leave out.
  Subset(u64 size, u64 count, u64 key, bool complement)
      : size_(size), count_(complement ? size - count : count), key_(key), complement_(complement) {
    phase_ = complement ? size - 1 - mix(key) % size : mix(key) % size;
  }

  u64 count() const { return count_; }

  // The member that has `position` members before it. Neighbouring positions are cheapest.
  u64 operator()(u64 position) {
    if (position - first_ >= members_in_block_) {
      block_ = static_cast<u64>((Wide{position + 1} * size_ - phase_ - 1) / (Wide{kBlock} * count_));
      first_ = members_before(block_ * kBlock);
      const u64 ids = std::min(kBlock, size_ - block_ * kBlock);
      members_in_block_ = members_before(block_ * kBlock + ids) - first_;
      const u64 all = ~u64{0} >> (kBlock - ids);
      members_ = complement_ ? all ^ choose(ids - members_in_block_, ids) : choose(members_in_block_, ids);
    }
    return block_ * kBlock + nth_bit(members_, position - first_);
  }

 private:
  using Wide = unsigned __int128;
  static constexpr u64 kBlock = 64;

  u64 members_before(u64 id) const { return static_cast<u64>((Wide{id} * count_ + phase_) / size_); }

  // A mask with `chosen` of its low `ids` bits set, by Floyd's method, which draws the fewer of the two
  // kinds.
  u64 choose(u64 chosen, u64 ids) const {
    const u64 draws = std::min(chosen, ids - chosen);
    u64 mask = 0, state = mix(key_ ^ mix(block_));
    for (u64 limit = ids - draws; limit < ids; ++limit) {
      const u64 bit = u64{1} << ((mix(state += 0x9e3779b97f4a7c15) >> 32) * (limit + 1) >> 32);
      mask |= mask & bit ? u64{1} << limit : bit;
    }
    return draws == chosen ? mask : mask ^ ~u64{0} >> (kBlock - ids);
  }

  const u64 size_, count_, key_;
  const bool complement_;
  u64 phase_;
  u64 block_ = 0, first_ = 0, members_in_block_ = 0, members_ = 0;
};

}  // namespace tfr
