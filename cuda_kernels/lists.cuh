// Writes one column of one record, by the rules of ListWriter in tfrecord/csrc/decoder.cpp.
//
// Every member of the team walks the same bytes and so takes the same branches, which is what makes the
// full-warp votes below sound. They part ways only inside a run of values.
#pragma once

#include "crc.cuh"
#include "numbers.h"
#include "threads.cuh"

namespace tfr {

enum class Pad : u32 { kNo, kZeros, kEdge };

// The CPU pads when it assembles a batch. Here that would take another launch, so writing does it.
struct PaddedColumn : Column {
  Pad pad_values;  // of each list, up to `count`
  Pad pad_steps;   // up to `max_steps`
};

// With `kWarps` the team is whole warps, and exactly one for integers and hashes; without, it is one thread.
template <bool kWarps>
class ColumnWriter {
 public:
  // Without `out`, it only checks and counts.
  TFR_SHARED ColumnWriter(const PaddedColumn& column, const u8* defaults, Team team, u8* out)
      : column_(column), defaults_(defaults), team_(team), out_(out) {}

  TFR_SHARED Code write(Message message) {
    if (!kWarps && column_.content == Content::kCount) return write_count(message);
    if (message.misplaced && column_.either_half) message = {};
    if (message.misplaced) return Code::kWrongHalf;
    Code code = Code::kOk;
    Message last = message;
    u32 turns = 1;  // of `last`; one loop serves both uses, since each call is inlined and slow to compile
    if (kWarps && column_.sequence) {
      u32 steps_left = column_.max_steps;
      const bool sound = for_each_step(message, [&](Message step) {
        code = write_list(last = step);
        return code == Code::kOk && --steps_left != 0;
      });
      if (code != Code::kOk || steps_left == 0) return code;
      if (!sound) return Code::kBadExample;
      turns = repeats(column_.pad_steps, written_) ? steps_left : 0;
      if (column_.pad_steps != Pad::kNo) write_zeros((steps_left - turns) * column_.count);
    }
#pragma unroll 1
    for (; turns != 0; --turns) code = write_list(last);
    return code;
  }

  TFR_SHARED u64 written() const { return written_; }

 private:
  TFR_SHARED Code write_list(Message feature) {
    Values values;
    if (!read_values(feature, values)) return Code::kBadExample;
    seen_ = 0;
    if (values.kind == kNoKind) return write_absent();
    if (values.kind != kind_of(column_.content)) return Code::kWrongKind;
    u32 runs = 0;
    Span last{};
    const bool sound = for_each_run(values, [&](Span run) {
      ++runs;
      return write_run(last = run);
    });
    if (!sound) return Code::kBadExample;
#pragma unroll 1
    while (repeats(column_.pad_values, seen_) && room() != 0) write_string(last);
    write_held_hash();
    if (!count_fits(column_, seen_) || (column_.content == Content::kRaw && runs != 1)) {
      return Code::kWrongCount;
    }
    if (wrong_size_) return Code::kWrongSize;
    written_ += smaller(seen_, capacity());
    pad_list();
    return any(out_of_range_) ? Code::kOutOfRange : Code::kOk;
  }

  // The last item is decoded again rather than copied, because other threads may still be writing it.
  TFR_SHARED bool repeats(Pad pad, u64 items) const {
    return kWarps && pad == Pad::kEdge && out_ && items != 0;
  }

  TFR_SHARED void pad_list() {
    if (kWarps && column_.pad_values != Pad::kNo) write_zeros(room());
  }

  TFR_SHARED void write_zeros(u64 count) {
    if (out_) zero_bytes(team_, out_ + written_ * value_size(column_), count * value_size(column_));
    written_ += count;
  }

  TFR_SHARED Code write_absent() {
    pad_list();
    if (column_.default_offset == kNone) return code_if_absent(column_);
    if (out_)
      copy_bytes(team_, place(0), defaults_ + column_.default_offset, column_.count * value_size(column_));
    written_ += column_.count;
    return Code::kOk;
  }

  TFR_SHARED Code write_count(Message feature) {
    i64 count;
    if (!count_values(feature, count)) return Code::kBadExample;
    if (count < 0) return write_absent();
    store_item(out_, sizeof count, count);
    return Code::kOk;
  }

  TFR_SHARED bool write_run(Span run) {
    if (column_.content == Content::kHashes || column_.content == Content::kItems) return write_string(run);
    if (column_.content == Content::kIntegers) return kWarps ? share_integers(run) : write_integers(run);
    const bool raw = column_.content == Content::kRaw;
    const u32 count = static_cast<u32>(raw ? run.size() : run.size() / 4);
    const bool checks_range = !raw && column_.dtype == Dtype::kF16;  // also in the pass that only counts
    const u64 kept = out_ || checks_range ? smaller(count, room()) : 0;
    if (kWarps && kept != 0 && (raw || column_.dtype == Dtype::kF32)) {
      copy_bytes(team_, place(0), run.begin, kept * value_size(column_));
    } else {
#pragma unroll 1
      for (u64 i = team_.member; i < kept; i += team_.size) write_float(i, load_word(run.begin + 4 * i));
    }
    seen_ += count;
    return true;
  }

  TFR_SHARED bool write_string(Span run) {
    return kWarps && column_.content == Content::kItems ? write_item(run) : hold_for_hash(run);
  }

  TFR_SHARED bool write_item(Span run) {
    if (room() != 0) {
      wrong_size_ |= run.size() != value_size(column_);
      if (out_ && !wrong_size_) copy_bytes(team_, place(0), run.begin, run.size());
    }
    ++seen_;
    return true;
  }

  // The members each take a string in turn, and then hash them at the same time.
  TFR_SHARED bool hold_for_hash(Span run) {
    if (out_ && room() != 0 && seen_ % team_.size == team_.member) {
      held_string_ = run;
      held_place_ = place(0);
    }
    if (++seen_ % team_.size == 0) write_held_hash();
    return true;
  }

  TFR_SHARED void write_held_hash() {
    if (held_place_) store_item(held_place_, sizeof(i64), bucket_of(crc_of(held_string_), column_.parameter));
    held_place_ = nullptr;
  }

  TFR_SHARED bool write_integers(Span run) {
    for (const u8* p = run.begin; p != run.end; ++seen_) {
      u64 value;
      if (!read_varint(p, run.end, value)) return false;
      write_integer(0, value);
    }
    return true;
  }

  // A window of 32 bytes starts where a value does. Each lane that holds a value's last byte decodes that
  // value, and the last bytes in lower lanes say where it starts and which slot it takes.
  TFR_SHARED bool share_integers(Span run) {
    const u32 lane = lane_number();
    bool malformed = false;
    for (const u8* window = run.begin; window != run.end;) {
      const bool is_last = lane < run.end - window && window[lane] < 0x80;
      const u32 last_bytes = __ballot_sync(kAllLanes, is_last);
      if (last_bytes == 0) return false;
      if (is_last) {
        const u32 earlier = last_bytes & ((1u << lane) - 1);
        const u8* p = window + (kWarpSize - __clz(earlier));
        u64 value;
        malformed |= !read_varint(p, run.end, value);
        write_integer(__popc(earlier), value);
      }
      seen_ += __popc(last_bytes);
      window += kWarpSize - __clz(last_bytes);
    }
    return !__any_sync(kAllLanes, malformed);
  }

  TFR_SHARED void write_integer(u32 ahead, u64 value) {
    if (ahead >= room()) return;
    const Limits limits = limits_of(column_.dtype);
    out_of_range_ |= static_cast<i64>(value) < limits.min || static_cast<i64>(value) > limits.max;
    if (out_) store_item(place(ahead), value_size(column_), value);
  }

  TFR_SHARED void write_float(u64 ahead, u32 bits) {
    u64 value = bits;
    if (column_.dtype == Dtype::kF16) {
      out_of_range_ |= overflows_half(bits);
      value = float_to_half(bits);
    }
    if (column_.dtype == Dtype::kF64) value = float_to_double(bits);
    if (out_) store_item(place(ahead), value_size(column_), value);
  }

  // Values that find no room are still parsed, because malformed bytes outrank a wrong count.
  TFR_SHARED u64 capacity() const { return column_.rule == Rule::kMultiple ? ~0ull : column_.count; }
  TFR_SHARED u64 room() const { return capacity() - smaller(seen_, capacity()); }

  TFR_SHARED u8* place(u64 ahead) const { return out_ + (written_ + seen_ + ahead) * value_size(column_); }

  static TFR_SHARED bool any(bool mine) { return kWarps ? __any_sync(kAllLanes, mine) : mine; }

  const PaddedColumn column_;
  const u8* const defaults_;
  const Team team_;
  u8* const out_;
  u64 written_ = 0;            // values of earlier lists
  u32 seen_ = 0;               // values of this list
  bool out_of_range_ = false;  // among this thread's values
  bool wrong_size_ = false;
  Span held_string_{};
  u8* held_place_ = nullptr;  // where its hash goes, if a string is held
};

}  // namespace tfr
