// Finds a stored key among the wanted ones. Writers order keys as their hash maps happen to, so this is a
// hash look-up that costs little more than checking a prediction would.
#pragma once

#include <string>
#include <vector>

#include "bytes.h"
#include "table.h"

namespace tfr {

class KeyTable {
 public:
  explicit KeyTable(size_t capacity) {
    while ((size_t{1} << (64 - shift_)) < 8 * capacity) --shift_;
    slots_.resize(size_t{1} << (64 - shift_));
  }

  bool empty() const { return text_.size() == 8; }

  void insert(const std::string& key, u32 number) {
    const size_t at = text_.size();
    text_.insert(text_.end(), key.begin(), key.end());
    text_.push_back(0);
    const Span stored{&text_[at], &text_[at + key.size()]};
    size_t slot = home(stored, tail(stored));
    while (slots_[slot].number != kNone) slot = (slot + 1) & (slots_.size() - 1);
    slots_[slot] = {tail(stored), key.size(), at, number};
  }

  // The key's number, or kNone. The eight bytes before key.end must be readable, as they are in a record.
  u32 find(Span key) const {
    const u64 key_tail = tail(key);
    for (size_t at = home(key, key_tail);; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (slot.tail == key_tail && slot.size == key.size() && same_head(key, &text_[slot.text])) {
        return slot.number;
      }
      if (slot.number == kNone) return kNone;
    }
  }

 private:
  struct Slot {
    u64 tail = 0;
    u64 size = ~0ull;
    size_t text = 0;
    u32 number = kNone;
  };

  // The last eight bytes, or all of a shorter key.
  static u64 tail(Span key) {
    const u64 word = load<u64>(key.end - 8), size = key.size();
    return size >= 8 ? word : word >> 1 >> (63 - 8 * size);
  }

  static bool same_head(Span key, const u8* other) {
    for (u64 at = 0; at + 8 < key.size(); at += 8) {
      if (load<u64>(key.begin + at) != load<u64>(other + at)) return false;
    }
    return true;
  }

  size_t home(Span key, u64 hash) const {
    constexpr u64 kOdd = 0x9e3779b97f4a7c15;
    for (u64 at = 0; at + 8 < key.size(); at += 8)
      hash = (hash ^ hash >> 32) * kOdd + load<u64>(key.begin + at);
    return (hash ^ hash >> 32) * kOdd >> shift_;
  }

  int shift_ = 63;
  std::vector<Slot> slots_;
  std::vector<u8> text_ = std::vector<u8>(8);  // starts with room for tail() to read
};

}  // namespace tfr
