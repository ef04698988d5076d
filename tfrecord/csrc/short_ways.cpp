#include "short_ways.h"

#include "decoder.h"

namespace tfr {
namespace {

u32 read_floats(const Scalars& scalars) {
  return read_scalars<u32>(scalars, Dummy<kFloatList, 4>::kFeature, [](const u8* feature, u32& bits) {
    Span run;
    return read_run(feature, kFloatList, 4, 4, run) && (bits = load<u32>(run.begin), true);
  });
}

// Finds the runs of short lists of numbers, up to the first row that has anything else.
template <Kind kind>
size_t read_lists(const Column& column, Features features, Span* runs) {
  constexpr const u8* kEmpty = Dummy<kind, 0>::kFeature;
  const u8* const if_absent =
      column.rule == Rule::kMultiple && column.default_offset == kNone ? kEmpty : kNotShort;
  for (size_t row = 0; row < features.rows; ++row) {
    const u8* feature = select(features[row] != nullptr, features[row], if_absent);
    const bool has_no_run = (load<u32>(feature - 1) & 0xffffff) == (2 | make_tag(kind) << 8);
    if (!read_run(select(has_no_run, kEmpty, feature), kind, 0, kMaxShortRun, runs[row])) return row;
    // An empty run's length stands in for its last byte.
    if (TFR_RARELY(kind == kFloatList ? runs[row].size() % 4 != 0 : runs[row].end[-1] >= 0x80)) return row;
  }
  return features.rows;
}

size_t write_float_lists(const Column& column, Features features, const u8*, RaggedOutput& output) {
  Span runs[kTileRows];
  const size_t rows = read_lists<kFloatList>(column, features, runs);
  for (size_t row = 0; row < rows; ++row) {
    const u64 size = runs[row].size();
    if (!count_fits(column, size / 4)) return row;
    std::memcpy(output.values.room_for(size), runs[row].begin, size);
    output.values.advance(size);
    output.lengths.append(static_cast<i64>(size / 4));
  }
  return rows;
}

// Joins the runs, last first, and decodes them as one.
size_t write_integer_lists(const Column& column, Features features, const u8*, RaggedOutput& output) {
  Span runs[kTileRows];
  const size_t rows = read_lists<kInt64List>(column, features, runs);
  if (rows == 0) return 0;
  u8 joined[sizeof(Tail) + kTileRows * kMaxShortRun];
  u8* begin = std::end(joined);
  u8* const lengths = output.lengths.room_for(rows * sizeof(i64));
  u64 total = 0;
  for (size_t row = rows; row-- != 0;) {
    Span run = runs[row];
    u64 count = run.size(), top_bits = 0;
    const auto take_tail = [&] {
      const u64 size = std::min<u64>(run.size(), sizeof(Tail));
      const Tail tail(run.end, size);
      store(begin - sizeof tail, tail);
      top_bits += ((tail.first & kTopBits) >> 7) + ((tail.second & kTopBits) >> 7);
      begin -= size, run.end -= size;
    };
    do {
      take_tail(), take_tail();
    } while (run.size() != 0);
    count -= top_bits * 0x0101010101010101 >> 56;
    if (!count_fits(column, count)) return 0;
    store(lengths + row * sizeof(i64), count);
    total += count;
  }
  const u8* p = begin;
  const u64 size = item_size(column.dtype), room = total + 64;  // decoding is quicker with room to spare
  u8* const out = output.values.room_for(room * size);
  if (backend.decode_varints(p, std::end(joined), out, room, column.dtype) != total) return 0;
  output.values.advance(total * size);
  output.lengths.advance(rows * sizeof(i64));
  return rows;
}

size_t write_strings(const Column&, Features features, const u8* buffer, RaggedOutput& output) {
  for (size_t row = 0; row < features.rows; ++row) {
    Span run;
    if (!features[row] || !read_run(features[row], kBytesList, 0, kMaxShortRun, run)) return row;
    output.values.append(run.begin - buffer);
    output.values.append(run.end - run.begin);
    output.lengths.append(1);
  }
  return features.rows;
}

}  // namespace

ListFunction* short_way_for_lists(const Column& column) {
  if (column.sequence || column.count > kMaxShortRun) return nullptr;
  if (column.content == Content::kStrings) return column.count == 1 ? write_strings : nullptr;
  if (column.rule != Rule::kMultiple && column.rule != Rule::kExactly) return nullptr;
  if (column.content == Content::kIntegers) return write_integer_lists;
  return column.content == Content::kFloats && column.dtype == Dtype::kF32 ? write_float_lists : nullptr;
}

ScalarFunction* short_way_for_scalars(const Column& column) {
  if (column.count != 1) return nullptr;
  if (column.content == Content::kIntegers) return backend.read_integers;
  if (column.content == Content::kHashes) return backend.read_hashes;
  return column.content == Content::kFloats && column.dtype == Dtype::kF32 ? read_floats : nullptr;
}

}  // namespace tfr
