#include "decoder.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "backend.h"
#include "numbers.h"

namespace tfr {
namespace {

template <class Narrow>
void narrow(const i64* values, size_t count, u8* out) {
  for (size_t i = 0; i < count; ++i) store(out + i * sizeof(Narrow), static_cast<Narrow>(values[i]));
}

// Writes one list, run by run, to a dense row or to the end of a ragged output.
class ListWriter {
 public:
  ListWriter(const Column& column, const u8* buffer, u8* row, ByteVector* values)
      : column_(column), value_size_(value_size(column)), buffer_(buffer), row_(row), values_(values) {}

  Code write(Message feature, const std::string& defaults) {
    if (column_.content == Content::kCount) return write_count(feature, defaults);
    Values values;
    if (!read_values(feature, values)) return Code::kBadExample;
    if (values.kind == kNoKind) return write_absent(defaults);
    if (values.kind != kind_of(column_.content)) return Code::kWrongKind;
    if (!for_each_run(values, [this](Span run) { return write_run(run); })) return Code::kBadExample;
    if (!count_fits(column_, seen_) || (column_.content == Content::kRaw && runs_ != 1)) {
      return Code::kWrongCount;
    }
    if (wrong_size_) return Code::kWrongSize;
    return out_of_range_ ? Code::kOutOfRange : Code::kOk;
  }

  u64 written() const { return std::min(seen_, capacity()); }

 private:
  // Values past the capacity are still parsed, because malformed bytes outrank a wrong count.
  u64 capacity() const { return column_.rule == Rule::kMultiple ? ~0ull : column_.count; }
  u64 room() const { return capacity() - written(); }

  u8* reserve(u64 count) {
    return values_ ? values_->room_for(count * value_size_) : row_ + written() * value_size_;
  }

  void commit(u64 count) {
    if (values_) values_->advance(std::min(count, room()) * value_size_);
    seen_ += count;
  }

  void copy(const void* source, u64 count) {
    const u64 kept = std::min(count, room());
    if (kept != 0) std::memcpy(reserve(kept), source, kept * value_size_);
    commit(count);
  }

  Code write_absent(const std::string& defaults) {
    if (column_.default_offset == kNone) return code_if_absent(column_);
    copy(defaults.data() + column_.default_offset, column_.count);
    return Code::kOk;
  }

  Code write_count(Message feature, const std::string& defaults) {
    i64 count;
    if (!count_values(feature, count)) return Code::kBadExample;
    if (count < 0) return write_absent(defaults);
    copy(&count, 1);
    return Code::kOk;
  }

  bool write_run(Span run) {
    ++runs_;
    switch (column_.content) {
      case Content::kIntegers:
        return write_integers(run);
      case Content::kFloats:
        write_floats(run);
        break;
      case Content::kStrings: {
        const i64 place[] = {run.begin - buffer_, run.end - run.begin};
        copy(place, 1);
        break;
      }
      case Content::kRaw:
        copy(run.begin, run.size());
        break;
      case Content::kHashes: {
        const i64 bucket = room() == 0 ? 0 : bucket_of(crc32c(run.begin, run.size()), column_.parameter);
        copy(&bucket, 1);
        break;
      }
      case Content::kItems:
        write_item(run);
        break;
      case Content::kCount:
        break;
    }
    return true;
  }

  void write_item(Span run) {
    if (run.size() != value_size_) {
      wrong_size_ |= room() != 0;
      ++seen_;
    } else if (value_size_ == 1 && room() != 0) {  // some data sets store a pixel in each string
      *reserve(1) = *run.begin;
      commit(1);
    } else {
      copy(run.begin, 1);
    }
  }

  void write_floats(Span run) {
    const u64 count = run.size() / 4, kept = std::min(count, room());
    if (column_.dtype == Dtype::kF32) return copy(run.begin, count);
    u8* const out = reserve(kept);
    if (column_.dtype == Dtype::kF64) {
      for (u64 i = 0; i < kept; ++i) store(out + 8 * i, float_to_double(load<u32>(run.begin + 4 * i)));
    } else {
      for (u64 i = 0; i < kept; ++i) {
        const u32 bits = load<u32>(run.begin + 4 * i);
        out_of_range_ |= overflows_half(bits);
        store(out + 2 * i, float_to_half(bits));
      }
    }
    commit(count);
  }

  bool write_integers(Span run) {
    constexpr size_t kChunk = 512;
    for (const u8* p = run.begin; p != run.end;) {
      size_t count;
      if (column_.dtype == Dtype::kI64 && room() != 0) {
        const u64 max_count = std::min(room(), static_cast<u64>(run.end - p));
        count = backend.decode_varints(p, run.end, reinterpret_cast<i64*>(reserve(max_count)), max_count);
      } else {
        i64 wide[kChunk];
        count = backend.decode_varints(p, run.end, wide, kChunk);
        write_narrowed(wide, std::min<u64>(count, room()));
      }
      if (count == 0) return false;
      commit(count);
    }
    return true;
  }

  void write_narrowed(const i64* values, size_t count) {
    // Every dtype's range is a power of two wide, so one OR over the values checks them all.
    const Limits limits = limits_of(column_.dtype);
    const u64 min = static_cast<u64>(limits.min);
    u64 bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= static_cast<u64>(values[i]) - min;
    out_of_range_ |= bits > static_cast<u64>(limits.max) - min;

    u8* const out = reserve(count);
    if (value_size_ == 1) narrow<u8>(values, count, out);
    if (value_size_ == 2) narrow<u16>(values, count, out);
    if (value_size_ == 4) narrow<u32>(values, count, out);
    if (value_size_ == 8) narrow<u64>(values, count, out);
  }

  const Column& column_;
  const u64 value_size_;
  const u8* const buffer_;
  u8* const row_;
  ByteVector* const values_;
  u64 seen_ = 0, runs_ = 0;
  bool out_of_range_ = false, wrong_size_ = false;
};

// The short way for one small number in its usual encoding, which is all that a table holds. Returns false
// for anything else, errors included. Reads up to three bytes before the feature, which a record always has.
template <Dtype dtype>
inline bool write_scalar(Message feature, u8* out) {
  constexpr bool kIsFloat = dtype == Dtype::kF32;
  const u64 size = feature.bytes.size() - 4;
  if (feature.in_parts || (kIsFloat ? size != 4 : size - 1 >= 8)) return false;
  // The list's tag and length, then the run's.
  constexpr u32 kEmpty = make_tag(kIsFloat ? kFloatList : kInt64List) | 2 << 8 | make_tag(1) << 16;
  if (load<u32>(feature.bytes.begin) != kEmpty + size * 0x01000100) return false;
  if (kIsFloat) {
    store(out, load<u32>(feature.bytes.begin + 4));
    return true;
  }

  constexpr u64 kTopBits = 0x8080808080808080;
  const u64 unused = 64 - 8 * size;
  u64 value = (load<u64>(feature.bytes.end - 8) ^ kTopBits >> 8) >> unused;
  if (value & kTopBits) return false;  // only the last byte may lack its top bit
  value = (value & 0x007f007f007f007f) | (value & 0x7f007f007f007f00) >> 1;
  value = (value & 0x00003fff00003fff) | (value & 0x3fff00003fff0000) >> 2;
  value = (value & 0x000000000fffffff) | (value & 0x0fffffff00000000) >> 4;
  if (dtype == Dtype::kI64) {
    store(out, value);
    return true;
  }
  store(out, static_cast<u32>(value));
  return value <= 0x7fffffff;
}

// The same short way for one short string that is to be hashed.
inline bool write_hash(Message feature, u64 buckets, u8* out) {
  const u64 size = feature.bytes.size() - 4;
  constexpr u32 kEmpty = make_tag(kBytesList) | 2 << 8 | make_tag(1) << 16;
  if (feature.in_parts || size > 0x7d || load<u32>(feature.bytes.begin) != kEmpty + size * 0x01000100)
    return false;
  store(out, bucket_of(crc32c(feature.bytes.begin + 4, size), buckets));
  return true;
}

// The same short way for a short list of int64s that goes to a ragged output.
inline bool write_short_list(Message feature, RaggedOutput& output) {
  const u64 size = feature.bytes.size() - 4;
  constexpr u32 kEmpty = make_tag(kInt64List) | 2 << 8 | make_tag(1) << 16;
  if (feature.in_parts || size > 0x7d || load<u32>(feature.bytes.begin) != kEmpty + size * 0x01000100)
    return false;
  const u8* p = feature.bytes.begin + 4;
  i64* const out = reinterpret_cast<i64*>(output.values.room_for(size * sizeof(i64)));
  const size_t count = backend.decode_varints(p, feature.bytes.end, out, size);
  if (p != feature.bytes.end) return false;
  output.values.advance(count * sizeof(i64));
  output.lengths.append(static_cast<i64>(count));
  return true;
}

bool is_string(Message feature, const u8* begin, u64 size) {
  Values values;
  return read_values(feature, values) && values.kind == kBytesList && values.single_run &&
         values.bytes.begin == begin && values.bytes.size() == size;
}

Code write_ragged(const Column& column, Message message, const u8* buffer, const std::string& defaults,
                  RaggedOutput& output) {
  Code code = Code::kOk;
  i64 lists = 0;
  const auto write_list = [&](Message feature) {
    ListWriter writer(column, buffer, nullptr, &output.values);
    code = writer.write(feature, defaults);
    output.lengths.append(static_cast<i64>(writer.written()));
    ++lists;
    return code == Code::kOk && lists != column.max_steps;
  };
  if (!column.sequence) {
    write_list(message);
    return code;
  }
  if (!for_each_step(message, write_list) && code == Code::kOk && lists != column.max_steps)
    return Code::kBadExample;
  output.steps.append(lists);
  return code;
}

Span payload_of(const Batch& batch, size_t row) {
  const u8* const record = batch.buffer + batch.starts[row];
  return {record + kHeaderSize, record + batch.sizes[row] - kFooterSize};
}

}  // namespace

void ByteVector::grow(size_t more) {
  const size_t capacity = std::max({size_ + more, 2 * capacity_, size_t{256}});
  void* const larger = std::realloc(data_.get(), capacity);
  if (!larger) throw std::bad_alloc();
  static_cast<void>(data_.release());
  data_.reset(static_cast<u8*>(larger));
  capacity_ = capacity;
}

Decoder::Decoder(const std::vector<Key>& keys, std::vector<Column> columns, std::string defaults)
    : key_count_(keys.size()),
      context_(keys.size()),
      feature_lists_(keys.size()),
      columns_(std::move(columns)),
      defaults_(std::move(defaults)) {
  for (u32 number = 0; number < keys.size(); ++number) {
    (keys[number].first == kContext ? context_ : feature_lists_).insert(keys[number].second, number);
  }
  for (const Column& column : columns_) {
    const u64 size = column.count * value_size(column);
    bool sound = column.key < key_count_ && column.count >> 32 == 0 && value_size(column) >> 32 == 0 &&
                 column.max_steps != 0 &&
                 (column.parameter != 0 ||
                  (column.content != Content::kHashes && column.content != Content::kItems)) &&
                 (column.rule != Rule::kMultiple || (column.count != 0 && column.row_size == 0)) &&
                 (column.default_offset == kNone || column.default_offset + size <= defaults_.size());
    if (column.row_size == 0) {
      sound &= column.output == ragged_outputs_++;
    } else {
      if (column.output == dense_row_sizes_.size()) dense_row_sizes_.push_back(column.row_size);
      sound &= column.output < dense_row_sizes_.size() &&
               dense_row_sizes_[column.output] == column.row_size &&
               column.row_offset + size <= column.row_size;
    }
    if (!sound) throw std::invalid_argument("a column does not fit its feature table");
  }
}

void Decoder::decode(const Batch& batch, u32* status, u8* const* dense, RaggedOutput* ragged) const {
  if (columns_.empty()) return;  // so that a payload which nobody parses need not be an Example

  // An absent key reads as an empty message, which is a Feature of no kind or a FeatureList of no steps.
  std::vector<Message> found(key_count_);

  // Only a record that lacks a key is searched for it in the other section, and garbage there is ignored.
  std::vector<Message> misplaced(key_count_);
  size_t searched_row = batch.rows;
  size_t misplaced_count = 0;
  const auto look_elsewhere = [&](u32 key, size_t row) {
    if (searched_row != row) {
      if (misplaced_count != 0) std::fill(misplaced.begin(), misplaced.end(), Message{});
      misplaced_count = context_.locate_misplaced(payload_of(batch, row), kFeatureLists, misplaced.data()) +
                        feature_lists_.locate_misplaced(payload_of(batch, row), kContext, misplaced.data());
      searched_row = row;
    }
    return misplaced[key];
  };

  // Columns run by kind, not in order, so the least status is kept.
  const auto write = [&](u32 number, size_t row) __attribute__((noinline)) {
    const Column& column = columns_[number];
    const Message message = found[column.key].bytes.begin || column.either_half
                                ? found[column.key]
                                : look_elsewhere(column.key, row);
    Code code;
    if (message.misplaced && column.content != Content::kCount) {
      code = Code::kWrongHalf;
    } else if (column.row_size == 0) {
      code = write_ragged(column, message, batch.buffer, defaults_, ragged[column.output]);
    } else if (column.output == batch.bypassed_output && batch.holes[row] >= 0) {
      code =
          is_string(message, batch.buffer + batch.holes[row], column.count) ? Code::kOk : Code::kWrongCount;
    } else {
      u8* const out = dense[column.output] + row * column.row_size + column.row_offset;
      code = ListWriter(column, batch.buffer, out, nullptr).write(message, defaults_);
    }
    if (code != Code::kOk && (status[row] == 0 || make_status(code, number) < status[row])) {
      status[row] = make_status(code, number);
    }
  };

  struct Scalar {
    const Message* message;
    u8* out;
    u64 row_size;
    u32 number;
  };
  std::vector<Scalar> floats, longs, ints, hashes;
  std::vector<u32> integer_lists, others;
  for (u32 number = 0; number < columns_.size(); ++number) {
    const Column& column = columns_[number];
    auto* const scalars = column.row_size == 0 || column.count != 1 ? nullptr
                          : column.content == Content::kHashes      ? &hashes
                          : column.content > Content::kFloats       ? nullptr
                          : column.dtype == Dtype::kF32             ? &floats
                          : column.dtype == Dtype::kI64             ? &longs
                          : column.dtype == Dtype::kI32             ? &ints
                                                                    : nullptr;
    if (scalars) {
      scalars->push_back(
          {&found[column.key], dense[column.output] + column.row_offset, column.row_size, number});
    } else if (column.content == Content::kIntegers && column.dtype == Dtype::kI64 &&
               column.rule == Rule::kMultiple && column.count == 1 && !column.sequence) {
      integer_lists.push_back(number);
    } else {
      others.push_back(number);
    }
  }

  for (size_t row = 0; row < batch.rows; ++row) {
    if (row + 2 < batch.rows && batch.starts[row + 2] != batch.starts[row + 1] + batch.sizes[row + 1])
      prefetch_record(batch.buffer + batch.starts[row + 2], static_cast<u64>(batch.sizes[row + 2]));
    if (status[row] != 0) continue;
    const Span payload = payload_of(batch, row);
    std::memset(static_cast<void*>(found.data()), 0, found.size() * sizeof(Message));
    if (!context_.locate(payload, kContext, found.data()) ||
        !feature_lists_.locate(payload, kFeatureLists, found.data())) {
      status[row] = make_status(Code::kBadExample);
      continue;
    }
    for (const Scalar& scalar : floats) {
      if (!write_scalar<Dtype::kF32>(*scalar.message, scalar.out + row * scalar.row_size))
        write(scalar.number, row);
    }
    for (const Scalar& scalar : longs) {
      if (!write_scalar<Dtype::kI64>(*scalar.message, scalar.out + row * scalar.row_size))
        write(scalar.number, row);
    }
    for (const Scalar& scalar : ints) {
      if (!write_scalar<Dtype::kI32>(*scalar.message, scalar.out + row * scalar.row_size))
        write(scalar.number, row);
    }
    for (const Scalar& scalar : hashes) {
      if (!write_hash(*scalar.message, columns_[scalar.number].parameter, scalar.out + row * scalar.row_size))
        write(scalar.number, row);
    }
    for (const u32 number : integer_lists) {
      const Column& column = columns_[number];
      if (!write_short_list(found[column.key], ragged[column.output])) write(number, row);
    }
    for (const u32 number : others) write(number, row);
  }
}

}  // namespace tfr
