#include "layouts.h"

#include <algorithm>

namespace tfr {

const u8* Layouts::follow(u64 hash, Span map, const u8** __restrict starts) const {
  const u8* p = map.begin;
  for (const Step* step = &steps_[first_steps_[hash >> (64 - kHashBits)]];; ++step) {
    const u64 length = p[1];
    const u8 *const value = p + step->size, *next = p + 2;
    asm("" : "+r"(next));  // so that only one addition waits for the length
    next += length;
    if (TFR_RARELY(next > map.end) || TFR_RARELY(value > next)) return p;
    // With the footer, eight bytes follow the start of any entry that can hold a head.
    if (TFR_RARELY((load<u64>(p) & step->first_mask) != step->first)) return p;
    if (TFR_RARELY((load<u64>(value - 8) & step->last_mask) - (length << 56) != step->last)) return p;
    if (TFR_RARELY(step->size > 16)) {
      for (size_t at = 8; at + 8 < step->size; at += 8) {
        if (load<u64>(p + at) != load<u64>(&text_[step->text + at])) return p;
      }
    }
    starts[step->number] = value;
    p = next;
  }
}

bool Layouts::begin_another(u64 hash) {
  credit_ = std::min(credit_ + 1, kMaxCredit);
  if (credit_ < kPrice) return false;
  credit_ -= kPrice;
  if (steps_.size() > kMaxSteps) {
    std::fill(std::begin(first_steps_), std::end(first_steps_), 0);
    steps_.assign(1, {});
    text_.clear();
  }
  first_steps_[hash >> (64 - kHashBits)] = static_cast<u32>(steps_.size());
  steps_.emplace_back();
  return true;
}

void Layouts::add(Span head, u32 number) {
  if (steps_.size() > 2 * kMaxSteps) return;
  // Which bits to compare, with eight bytes of margin on each side. Of the entry's length, only the top one.
  u8 masks[8 + 2 + 0x7f + 8] = {};
  u8* const mask = masks + 8;
  const size_t size = head.size();
  std::fill_n(mask, size, 0xff);
  mask[1] = 0x80;
  Step step;
  step.last_mask = load<u64>(mask + size - 8);
  step.last = (load<u64>(head.end - 8) & step.last_mask) - (u64{head.begin[1]} << 56);
  mask[size - 1] = 0;
  step.first_mask = load<u64>(mask);
  step.first = load<u64>(head.begin) & step.first_mask;
  step.size = static_cast<u32>(size), step.number = number, step.text = text_.size();
  text_.insert(text_.end(), head.begin, head.end);
  steps_.insert(steps_.end() - 1, step);
}

}  // namespace tfr
