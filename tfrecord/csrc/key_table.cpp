#include "key_table.h"

namespace tfr {
namespace {

constexpr u64 kOdd = 0x9e3779b97f4a7c15;

Tail tail_of(Span key) { return {key.end, std::min<u64>(key.size(), sizeof(Tail))}; }

u64 digest_of(Tail tail) { return 8 * tail.first + tail.second; }

u64 digest_of(Span key) {
  u64 digest = digest_of(tail_of(key));
  for (u64 at = 0; at + sizeof(Tail) < key.size(); at += 8)
    digest = (digest ^ digest >> 32) * kOdd + load<u64>(key.begin + at);
  return digest;
}

bool same_start(Span key, const u8* other) {
  for (u64 at = 0; at + sizeof(Tail) < key.size(); at += 8) {
    if (load<u64>(key.begin + at) != load<u64>(other + at)) return false;
  }
  return true;
}

// An entry in its usual encoding, with lengths of one byte: tag, length, tag, length, key, tag, length,
// value.
struct ShortEntry {
  Span key;
  const u8* end;

  // A record's footer keeps the first four bytes readable, even at the end of the map.
  TFR_SHARED bool read(const u8* p, const u8* map_end) {
    const i64 size = p[1], key_size = p[3], value_size = size - key_size - 4;
    key = {p + 4, p + 4 + key_size};
    end = p + 2 + size;
    if (TFR_RARELY(end > map_end) || TFR_RARELY(value_size < 0)) return false;
    if (TFR_RARELY((load<u32>(p) & 0x00ff80ff) != make_tag(1) * 0x00010001)) return false;
    return !TFR_RARELY(load<u16>(key.end) != (make_tag(2) | value_size << 8));
  }

  const u8* value() const { return key.end + 2; }
};

}  // namespace

KeyTable::KeyTable(const std::vector<Key>& keys, Section section)
    : section_(section), unwanted_(static_cast<u32>(keys.size())) {
  std::vector<Slot> own;
  for (u32 number = 0; number < keys.size(); ++number) {
    if (keys[number].first != section) continue;
    const std::string& name = keys[number].second;
    const u32 at = static_cast<u32>(text_.size()), size = static_cast<u32>(name.size());
    text_.insert(text_.end(), name.begin(), name.end());
    text_.push_back(0);
    own.push_back({tail_of({&text_[at], &text_[at + size]}), size, number, at});
  }
  while (slot_count() < 16 * own.size()) --shift_;

  // A key away from its home costs a mispredicted branch in every record, so look for a hash with few.
  constexpr int kTries = 32;
  std::pair<size_t, u64> best{own.size(), kOdd};
  for (u64 tried = 0, multiplier = kOdd; tried < kTries && best.first != 0; ++tried, multiplier *= kOdd) {
    multiplier_ = multiplier;
    std::vector<bool> taken(slot_count());
    size_t away = 0;
    for (const Slot& key : own) {
      const size_t at = home(digest_of(name_of(key)));
      away += taken[at];
      taken[at] = true;
    }
    best = std::min(best, {away, multiplier});
  }
  multiplier_ = best.second;
  slots_.resize(slot_count(), {{}, kNone, unwanted_, 0});
  for (const Slot& key : own) {
    size_t at = home(digest_of(name_of(key)));
    while (slots_[at].size != kNone) at = (at + 1) & (slot_count() - 1);
    slots_[at] = key;
  }
}

__attribute__((noinline)) u32 KeyTable::find(Span key) const {
  const Tail tail = tail_of(key);
  for (size_t at = home(digest_of(key));; at = (at + 1) & (slot_count() - 1)) {
    const Slot& slot = slots_[at];
    if (slot.size == kNone ||
        (slot.tail == tail && slot.size == key.size() && same_start(key, &text_[slot.text]))) {
      return slot.number;
    }
  }
}

// Returns where the short entries end.
__attribute__((noinline)) const u8* KeyTable::take_short_entries(Span map,
                                                                 const u8** __restrict starts) const {
  const Slot* const slots = slots_.data();
  const u8* p = map.begin;
  for (ShortEntry entry; entry.read(p, map.end); p = entry.end) {
    if (!TFR_RARELY(entry.key.size() > sizeof(Tail))) {
      const Tail tail(entry.key.end, entry.key.size());
      const Slot& slot = slots[home(digest_of(tail))];
      if (!TFR_RARELY(slot.size != entry.key.size()) && !TFR_RARELY(slot.tail.second != tail.second) &&
          !TFR_RARELY(slot.tail.first != tail.first)) {
        starts[slot.number] = entry.value();
        continue;
      }
      if (slot.size == kNone) continue;
    }
    starts[find(entry.key)] = entry.value();
  }
  return p;
}

// The same, but by a layout for as long as the map follows one.
const u8* KeyTable::take_first_entries(Span map, const u8** starts, Layouts& layouts) const {
  constexpr u64 kMinSize = 96;  // a few keys are found as quickly as their layout
  ShortEntry entry, second;
  if (map.size() < kMinSize || !entry.read(map.begin, map.end) || !second.read(entry.end, map.end))
    return take_short_entries(map, starts);
  const u64 hash = (digest_of(tail_of(entry.key)) * kOdd + digest_of(tail_of(second.key))) * kOdd;
  const u8* const followed = layouts.follow(hash, map, starts);
  if (followed == map.end) return followed;
  const u8* const end = take_short_entries({followed, map.end}, starts);
  if (end != followed && layouts.begin_another(hash)) {
    for (const u8* p = map.begin; entry.read(p, end); p = entry.end)
      layouts.add({p, entry.value()}, find(entry.key));
  }
  return end;
}

__attribute__((flatten)) bool KeyTable::locate(Span payload, Places places, Layouts& layouts) const {
  return empty() || for_each_child(payload, section_, [&](Span map) {
           for (map.begin = take_first_entries(map, places.starts, layouts); map.begin != map.end;
                map.begin = take_short_entries(map, places.starts)) {
             u32 tag;
             Span entry, key;
             Message value;
             if (!read_field(map.begin, map.end, tag, entry)) return false;
             if (tag != make_tag(1)) continue;
             if (!read_entry(entry, key, value)) return false;
             places.set(find(key), value);
           }
           return true;
         });
}

void KeyTable::locate_misplaced(Span payload, Places places) const {
  if (empty()) return;
  for_each_entry(payload, other_section(section_), [&](Span key, Message value) {
    const u32 number = find(key);
    if (!places.starts[number] || places[number].misplaced)
      places.set(number, {value.bytes, value.in_parts, true});
  });
}

}  // namespace tfr
