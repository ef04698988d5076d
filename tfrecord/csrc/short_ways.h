// The short ways to write a column: for single values and short lists in their usual encoding, which is all
// that a table holds. Each takes a tile of records, and leaves anything else, errors included, to the general
// way.
//
// Keys are absent at random, and values differ in size, so neither takes a branch. Loads end where a value
// ends, and start up to sixteen bytes earlier, which a record always has.
#pragma once

#include <array>

#include "backend.h"
#include "crc32c.h"
#include "key_table.h"
#include "numbers.h"

namespace tfr {

constexpr size_t kTileRows = 32;  // a ScalarFunction has a bit for each

// One key's values in a tile's records: see Places::starts.
struct Features {
  const u8* const* starts;
  size_t stride, rows;

  const u8* operator[](size_t row) const { return starts[row * stride]; }
};

struct Scalars {
  const Column& column;
  Features features;
  const u8* if_absent;  // the default, or null
  u8* out;              // of the first row
};

// Takes rows for as long as it can, and returns how many.
struct RaggedOutput;
using ListFunction = size_t(const Column& column, Features features, const u8* buffer, RaggedOutput& output);

// Null if there is none for this column.
ScalarFunction* short_way_for_scalars(const Column& column);
ListFunction* short_way_for_lists(const Column& column);

// What follows is compiled for each instruction set.

// The list's tag and length, then the run's, before a run of this size.
constexpr u32 run_header(Kind kind, u64 size) {
  return (make_tag(kind) | 2 << 8 | make_tag(1) << 16) + static_cast<u32>(size) * 0x01000100;
}

// Whether a feature is one run, of `min_size` to `max_size` bytes.
TFR_SHARED bool read_run(const u8* feature, Kind kind, u64 min_size, u64 max_size, Span& run) {
  const u64 size = feature[-1] - u64{4};
  if (TFR_RARELY(size - min_size > max_size - min_size) ||
      TFR_RARELY(load<u32>(feature) != run_header(kind, size)))
    return false;
  run = {feature + 4, feature + 4 + size};
  return true;
}
constexpr u64 kMaxShortRun = 0x7f - 4;

// A feature that passes every check, and is read in place of an absent one.
template <Kind kind, u8 size>
struct Dummy {
  static constexpr u8 kBytes[24] = {
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4 + size, make_tag(kind), 2 + size, make_tag(1), size};
  static constexpr const u8* kFeature = kBytes + 12;
};

// read(feature, value) returns false to leave a row.
template <class Value, class Read>
TFR_SHARED u32 read_scalars(const Scalars& scalars, const u8* dummy, Read read) {
  const Features features = scalars.features;
  const u64 row_size = scalars.column.row_size;
  u8* const out = scalars.out;
  u32 left = 0;
  Value value;
  if (!scalars.if_absent) {
    for (size_t row = 0; row < features.rows; ++row) {
      const u8* const feature = features[row];
      if (TFR_RARELY(!feature) || TFR_RARELY(!read(feature, value))) {
        left |= 1u << row;
      } else {
        store(out + row * row_size, value);
      }
    }
    return left;
  }
  const Value if_absent = load<Value>(scalars.if_absent);
  for (size_t row = 0; row < features.rows; ++row) {
    const u8* const feature = features[row];
    if (read(select(feature != nullptr, feature, dummy), value)) {
      store(out + row * row_size, select(feature != nullptr, value, if_absent));
    } else {
      left |= 1u << row;
    }
  }
  return left;
}

constexpr u64 kTopBits = 0x8080808080808080;

// Packs the low seven bits of each byte together.
TFR_SHARED u64 join_groups(u64 groups) {
  groups = (groups & 0x007f007f007f007f) | (groups & 0x7f007f007f007f00) >> 1;
  groups = (groups & 0x00003fff00003fff) | (groups & 0x3fff00003fff0000) >> 2;
  return (groups & 0x000000000fffffff) | (groups & 0x0fffffff00000000) >> 4;
}

// By a feature's size: its header if it is one varint of up to eight bytes, and the bits that those leave.
struct SmallVarints {
  u64 header[256] = {};
  u8 unused_bits[256] = {};

  constexpr SmallVarints() {
    for (u64& impossible : header) impossible = ~0ull;
    for (u8 size = 1; size <= 8; ++size) {
      header[4 + size] = run_header(kInt64List, size);
      unused_bits[4 + size] = 64 - 8 * size;
    }
  }
};
inline constexpr SmallVarints kSmallVarints;

// `join` does what join_groups does.
template <class Join>
TFR_SHARED u32 read_integers(const Scalars& scalars, Join join) {
  const Limits limits = limits_of(scalars.column.dtype);
  return with_unsigned(item_size(scalars.column.dtype), [&](auto type) {
    using Value = decltype(type);
    return read_scalars<Value>(scalars, Dummy<kInt64List, 1>::kFeature, [&](const u8* feature, Value& value) {
      const size_t size = feature[-1];
      if (TFR_RARELY(load<u32>(feature) != kSmallVarints.header[size])) {
        Span run;
        u64 wide;
        if (!read_run(feature, kInt64List, 9, kMaxVarintSize, run) || !read_varint(run.begin, run.end, wide))
          return false;
        value = static_cast<Value>(wide);
        return run.begin == run.end && limits.hold(wide);
      }
      const u64 groups = (load<u64>(feature + size - 8) ^ kTopBits >> 8) >> kSmallVarints.unused_bits[size];
      if (TFR_RARELY(groups & kTopBits)) return false;  // only the last byte may lack its top bit
      const u64 wide = join(groups);
      value = static_cast<Value>(wide);
      return sizeof value == 8 || !TFR_RARELY(wide > static_cast<u64>(limits.max));
    });
  });
}

// Zeros in front of a string leave a CRC register at zero, so every short string takes two words. The
// register's true start is then added, as it stands after that many bytes.
template <class Instruction>
TFR_SHARED u32 read_hashes(const Scalars& scalars) {
  static constexpr auto kStarts = [] {
    std::array<u32, sizeof(Tail) + 1> starts{};
    for (size_t size = 0; size < starts.size(); ++size)
      starts[size] = ~crc_multiply(~0u, crc_advance_factor(size));
    return starts;
  }();
  const u64 buckets = scalars.column.parameter;
  return read_scalars<i64>(scalars, Dummy<kBytesList, 0>::kFeature, [&](const u8* feature, i64& bucket) {
    Span run;
    if (!read_run(feature, kBytesList, 0, kMaxShortRun, run)) return false;
    if (run.size() > sizeof(Tail)) return bucket = bucket_of(crc32c(run.begin, run.size()), buckets), true;
    const Tail tail(run.end, run.size());
    const u64 crc = Instruction::word(Instruction::word(0, tail.first), tail.second);
    return bucket = bucket_of(static_cast<u32>(crc) ^ kStarts[run.size()], buckets), true;
  });
}

}  // namespace tfr
