// The orders of keys that earlier records had. Most writers repeat theirs, and checking a record against one
// takes half the work of looking its keys up. A layout is only a guess: every byte of a head is compared.
#pragma once

#include <vector>

#include "bytes.h"

namespace tfr {

// For one thread and one KeyTable. A head is a short entry up to its value; see ShortEntry in key_table.cpp.
class Layouts {
 public:
  // Notes where values start, while the map follows the layout under this hash. Returns where it departs.
  const u8* follow(u64 hash, Span map, const u8** starts) const;

  // Call it for each map that has departed. If it agrees to learn that one, add the entries in turn.
  bool begin_another(u64 hash);
  void add(Span head, u32 number);

 private:
  // A head's first and last eight bytes, which may overlap, without the two lengths that depend on the value.
  // Where a layout ends, there is a step that nothing matches.
  struct Step {
    u64 first_mask = 0, first = 1, last_mask = 0, last = 0;
    u32 size = 8, number = 0;
    size_t text = 0;  // of the whole head
  };

  static constexpr int kHashBits = 10;
  static constexpr size_t kMaxSteps = 8192;  // then all are forgotten
  // Where each record has its own order, learning must be rare. Departures earn the right to it.
  static constexpr u32 kPrice = 256, kMaxCredit = 64 * kPrice;

  u32 first_steps_[1 << kHashBits] = {};
  std::vector<Step> steps_{1};
  std::vector<u8> text_;
  u32 credit_ = kMaxCredit;
};

}  // namespace tfr
