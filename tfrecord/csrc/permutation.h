// A keyed permutation of [0, size) that needs no table. Checkpoints depend on it, so it must never change.
#pragma once

#include <algorithm>
#include <utility>

#include "portable.h"

namespace tfr {

inline u64 mix(u64 x) {  // SplitMix64's finaliser
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// A Feistel network over the next power of two. A result outside the range goes through again, which stays
// on its own cycle and so keeps the map one to one.
class Permutation {
 public:
  Permutation(u64 size, u64 key) : size_(size) {
    int bits = 6;  // a narrower network reaches too few of a small range's permutations
    while (bits < 63 && u64{1} << bits < size) ++bits;
    low_bits_ = bits / 2;
    high_mask_ = (u64{1} << (bits - low_bits_)) - 1;
    for (u64& round_key : round_keys_) round_key = mix(key += 0x9e3779b97f4a7c15);
  }

  // Each turn takes the values that are still outside the range. Without a branch on that, many overlap.
  void apply(u64* positions, size_t count) const {
    u64* outside[kChunk];
    for (size_t first = 0; first < count; first += kChunk) {
      size_t left = std::min(kChunk, count - first);
      for (size_t i = 0; i < left; ++i) outside[i] = positions + first + i;
      while (const size_t turn = std::exchange(left, 0)) {
        for (size_t i = 0; i < turn; ++i) *outside[i] = scramble(*outside[i]);
        for (size_t i = 0; i < turn; ++i) left += *(outside[left] = outside[i]) >= size_;
      }
    }
  }

 private:
  static constexpr int kRounds = 6;
  static constexpr size_t kChunk = 512;

  u64 scramble(u64 value) const {
    const u64 low_mask = (u64{1} << low_bits_) - 1;
    u64 high = value >> low_bits_, low = value & low_mask;
    for (int round = 0; round < kRounds; round += 2) {
      // Adding, unlike XOR, can make odd permutations.
      high = (high + mix(low ^ round_keys_[round])) & high_mask_;
      low = (low + mix(high ^ round_keys_[round + 1])) & low_mask;
    }
    return high << low_bits_ | low;
  }

  u64 size_, high_mask_, round_keys_[kRounds];
  int low_bits_;
};

}  // namespace tfr
