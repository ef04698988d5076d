// Finds the wanted keys in a record: by hash, or by the order that an earlier record had them in.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "layouts.h"
#include "table.h"

namespace tfr {

using Key = std::pair<u32, std::string>;  // a Section, and the name

// The start of a value that is kept as a Message. Its size, and its bytes, suit no short way.
inline constexpr u8 kNotShortBytes[] = {0xff, 0, 0, 0, 0};
inline constexpr const u8* kNotShort = kNotShortBytes + 1;

// Where one record's values are, by the numbers of their keys. A short value needs only its start, since the
// byte before that is its size. Both arrays have one more item, which takes the unwanted keys.
struct Places {
  const u8** starts;  // null for an absent key
  Message* messages;

  void set(size_t key, Message value) const {
    starts[key] = kNotShort;
    messages[key] = value;
  }

  // An absent key reads as an empty message, which is a Feature of no kind or a FeatureList of no steps.
  Message operator[](size_t key) const {
    const u8* const start = starts[key];
    if (start == kNotShort) return messages[key];
    return {{start, start ? start + start[-1] : start}, false};
  }
};

// The last sixteen bytes of a string, or fewer with zeros in front. Loading them takes no branch on the size,
// and reads the sixteen bytes before `end`, which a record always has.
struct Tail {
  u64 first = 0, second = 0;

  Tail() = default;
  __attribute__((always_inline)) Tail(const u8* end, u64 size_to_16) {
    static constexpr u64 kZerosThenOnes[] = {0, 0, ~0ull, ~0ull};
    const u8* const mask = reinterpret_cast<const u8*>(kZerosThenOnes) + size_to_16;
    first = load<u64>(end - 16) & load<u64>(mask);
    second = load<u64>(end - 8) & load<u64>(mask + 8);
  }

  bool operator==(Tail other) const { return second == other.second && first == other.first; }
};

class KeyTable {
 public:
  // Of the keys that belong to this section. A key's number is its place among all of them.
  KeyTable(const std::vector<Key>& keys, Section section);

  bool empty() const { return text_.size() == sizeof(Tail); }

  // Notes the value of each key that the payload has. A section where none is wanted is not read.
  bool locate(Span payload, Places places, Layouts& layouts) const;

  // Looks in the other section for the keys that have no place. Garbage there is ignored.
  void locate_misplaced(Span payload, Places places) const;

 private:
  struct alignas(32) Slot {
    Tail tail;
    u32 size;  // kNone if the slot is free
    u32 number, text;
  };

  size_t slot_count() const { return size_t{1} << (64 - shift_); }
  size_t home(u64 digest) const { return digest * multiplier_ >> shift_; }
  Span name_of(const Slot& slot) const { return {&text_[slot.text], &text_[slot.text + slot.size]}; }
  u32 find(Span key) const;
  const u8* take_first_entries(Span map, const u8** starts, Layouts& layouts) const;
  const u8* take_short_entries(Span map, const u8** starts) const;

  Section section_;
  u32 unwanted_;  // the number of every other key
  u64 multiplier_ = 0;
  int shift_ = 56;
  std::vector<Slot> slots_;
  std::vector<u8> text_ = std::vector<u8>(sizeof(Tail));  // starts with room for a Tail to read
};

}  // namespace tfr
