#include "decoder.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <functional>
#include <new>
#include <numeric>
#include <stdexcept>

#include "backend.h"
#include "short_ways.h"

namespace tfr {
namespace {

constexpr u64 kMinStreamedOutputs = 16 << 20;  // of a batch; they leave the cache before anybody reads them

// Writes a long list of one-byte varints, such as a mask, as int64s past the cache, which spares reading that
// memory first. Returns false, having written nothing, for any other list.
bool stream_small_integers([[maybe_unused]] Span run, [[maybe_unused]] u8* out) {
#ifdef __x86_64__
  if (run.size() < 64 || std::accumulate(run.begin, run.end, u8{0}, std::bit_or<u8>()) >= 0x80) return false;
#pragma GCC unroll 8
  for (size_t at = 0; at < run.size(); ++at)
    _mm_stream_si64(reinterpret_cast<long long*>(out) + at, run.begin[at]);
  return true;
#else
  return false;
#endif
}

// Writes one list, run by run, to a dense row or to the end of a ragged output.
class ListWriter {
 public:
  ListWriter(const Column& column, const u8* buffer, u8* row, ByteVector* values, bool streaming = false)
      : column_(column),
        value_size_(value_size(column)),
        buffer_(buffer),
        row_(row),
        values_(values),
        streaming_(streaming) {}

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
    if (streaming_ && column_.dtype == Dtype::kI64 && run.size() == room() &&
        stream_small_integers(run, reserve(room()))) {
      commit(run.size());
      return true;
    }
    if (row_) prefetch(row_, column_.row_size, room() * value_size_);  // the next record's place
    const u8* p = run.begin;
    if (const u64 most = std::min(room(), run.size()); most != 0)
      commit(backend.decode_varints(p, run.end, reserve(most), most, column_.dtype));
    out_of_range_ |= p != run.end && room() != 0;  // unless it is malformed
    while (p != run.end) {
      u8 ignored[4096];
      const size_t count =
          backend.decode_varints(p, run.end, ignored, sizeof ignored / sizeof(i64), Dtype::kI64);
      if (count == 0) return false;
      reserve(count);
      commit(count);
    }
    return true;
  }

  const Column& column_;
  const u64 value_size_;
  const u8* const buffer_;
  u8* const row_;
  ByteVector* const values_;
  const bool streaming_;
  u64 seen_ = 0, runs_ = 0;
  bool out_of_range_ = false, wrong_size_ = false;
};

bool is_string(Message feature, const u8* begin, u64 size) {
  Values values;
  return read_values(feature, values) && values.kind == kBytesList && values.single_run &&
         values.bytes.begin == begin && values.bytes.size() == size;
}

Code write_lists(const Column& column, Message message, const u8* buffer, const std::string& defaults,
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

// Growing step by step would copy each output twice, so the first tile serves as a sample.
void reserve_the_rest(const Batch& batch, RaggedOutput* ragged, size_t outputs) {
  if (outputs == 0) return;
  const i64* const rest = batch.sizes + kTileRows;
  const double times =
      std::accumulate(rest, batch.sizes + batch.rows, 0.0) / std::accumulate(batch.sizes, rest, 0.0);
  for (RaggedOutput* output = ragged; output != ragged + outputs; ++output) {
    output->values.room_for(static_cast<size_t>(1.4 * times * static_cast<double>(output->values.size())));
    output->lengths.room_for((batch.rows - kTileRows) * sizeof(i64));
  }
}

bool is_only_context(Span payload) {
  u32 tag;
  Span map;
  return read_field(payload.begin, payload.end, tag, map) && tag == make_tag(kContext) &&
         map.end == payload.end;
}

}  // namespace

void ByteVector::set_capacity(size_t capacity) {
  capacity = std::max(capacity, size_t{256});
  void* const moved = std::realloc(data_.get(), capacity);
  if (!moved) throw std::bad_alloc();
  static_cast<void>(data_.release());
  data_.reset(static_cast<u8*>(moved));
  capacity_ = capacity;
}

Decoder::Decoder(const std::vector<Key>& keys, std::vector<Column> columns, std::string defaults)
    : key_count_(keys.size()),
      context_(keys, kContext),
      feature_lists_(keys, kFeatureLists),
      columns_(std::move(columns)),
      defaults_(std::move(defaults)) {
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
    if (column.row_offset != 0 && (stacks_.empty() || stacks_.back() != column.output))
      stacks_.push_back(column.output);
    if (!sound) throw std::invalid_argument("a column does not fit its feature table");
  }
}

struct Decoder::Memory {
  std::vector<const u8*> starts;  // the Places of a tile's rows
  std::vector<Message> messages;
  Layouts context, feature_lists;
  RaggedOutput dense_lists;  // on their way to a dense output
};

Decoder::~Decoder() {
  for (auto& idle : idle_) delete idle.load();
}

// A few records at a time: first their keys are located, and then each column is written for all of them. So
// a column's loop keeps its constants in registers, and its branches repeat.
class Decoder::Tile {
 public:
  Tile(const Decoder& decoder, const Batch& batch, u32* status)
      : decoder_(decoder), batch_(batch), status_(status), keys_(decoder.key_count_), stride_(keys_ + 1) {
    for (auto& idle : decoder.idle_) {
      if (idle.load(std::memory_order_relaxed)) memory_.reset(idle.exchange(nullptr));
      if (memory_) return;
    }
    memory_ = std::make_unique<Memory>();
    memory_->starts.resize(kTileRows * stride_);
    memory_->messages.resize(kTileRows * stride_);
  }

  ~Tile() {
    for (auto& idle : decoder_.idle_) {
      if (Memory* none = nullptr; idle.compare_exchange_strong(none, memory_.get())) {
        static_cast<void>(memory_.release());
        return;
      }
    }
  }

  void locate(size_t first_row, u8* const* dense) {
    first_ = first_row;
    rows_ = std::min(batch_.rows - first_, kTileRows);
    for (size_t row = 0; row < rows_; ++row) {
      // Each entry's length leads to the next entry, so every miss of the first cache would be waited for.
      if (const size_t later = first_ + row + 2; later < batch_.rows)
        prefetch(batch_.buffer, batch_.starts[later], static_cast<u64>(batch_.sizes[later]));
      for (const u32 output : decoder_.stacks_) {
        const u64 size = decoder_.dense_row_sizes_[output];
        prefetch(dense[output], (first_ + row) * size, size);
      }
      u32& status = status_[first_ + row];
      if (status == 0 && !locate(payload_of(batch_, first_ + row), places(row)))
        status = make_status(Code::kBadExample);
      left_out_[row] = status != 0;
      if (left_out_[row]) std::fill_n(places(row).starts, keys_, kNotShort);
    }
  }

  void write_dense(u32 number, u8* output, bool streaming) {
    const Column& column = decoder_.columns_[number];
    u8* const out = output + first_ * column.row_size + column.row_offset;
    u32 left = ~0u >> (32 - rows_);
    if (ScalarFunction* const short_way = short_way_for_scalars(column)) {
      const auto* const defaults = reinterpret_cast<const u8*>(decoder_.defaults_.data());
      const u8* const if_absent = column.default_offset == kNone ? nullptr : defaults + column.default_offset;
      left = short_way({column, features(column, 0), if_absent, out});
    } else if (ListFunction* const way_for_lists = short_way_for_lists(column)) {
      RaggedOutput& lists = memory_->dense_lists;
      const u64 size = column.count * value_size(column);
      for (size_t row = 0; row < rows_; ++row) {
        lists.values.clear(), lists.lengths.clear();
        const size_t taken = way_for_lists(column, features(column, row), batch_.buffer, lists);
        for (size_t list = 0; list < taken; ++list, left ^= 1u << row++)
          std::copy_n(lists.values.data() + list * size, size, out + row * column.row_size);
      }
    }
    for (; left != 0; left &= left - 1) {
      const size_t row = static_cast<size_t>(__builtin_ctz(left));
      write_one(number, row, [&](Message feature) {
        if (const i64 hole = column.output == batch_.bypassed_output ? batch_.holes[first_ + row] : -1;
            hole >= 0)
          return is_string(feature, batch_.buffer + hole, column.count) ? Code::kOk : Code::kWrongCount;
        return ListWriter(column, batch_.buffer, out + row * column.row_size, nullptr, streaming)
            .write(feature, decoder_.defaults_);
      });
    }
  }

  void write_ragged(u32 number, RaggedOutput& output) {
    const Column& column = decoder_.columns_[number];
    ListFunction* const short_way = short_way_for_lists(column);
    for (size_t row = 0; row < rows_; ++row) {
      if (short_way && (row += short_way(column, features(column, row), batch_.buffer, output)) == rows_)
        break;
      write_one(number, row, [&](Message message) {
        return write_lists(column, message, batch_.buffer, decoder_.defaults_, output);
      });
    }
  }

 private:
  Places places(size_t row) { return {&memory_->starts[row * stride_], &memory_->messages[row * stride_]}; }

  Features features(const Column& column, size_t from) const {
    return {&memory_->starts[from * stride_ + column.key], stride_, rows_ - from};
  }

  bool locate(Span payload, Places places) const {
    const KeyTable &context = decoder_.context_, &lists = decoder_.feature_lists_;
    std::fill_n(places.starts, keys_, nullptr);
    if (!context.locate(payload, places, memory_->context) ||
        !lists.locate(payload, places, memory_->feature_lists))
      return false;
    if ((lists.empty() && is_only_context(payload)) ||
        std::count(places.starts, places.starts + keys_, nullptr) == 0)
      return true;
    context.locate_misplaced(payload, places);
    lists.locate_misplaced(payload, places);
    return true;
  }

  // Reading by columns jumps about, so the processor cannot foresee it, and a large batch has left the cache.
  // What lies a tile further on is fetched while this value is decoded.
  TFR_SHARED void prefetch_in_next_tile(Span value) const {
    const size_t next = first_ + rows_;
    if (!value.begin || next == batch_.rows) return;
    prefetch<2>(value.begin, batch_.starts[next] - batch_.starts[first_], value.size());
  }

  // The general way. Columns run in order, so a row keeps its first failure.
  template <class Write>
  __attribute__((noinline)) void write_one(u32 number, size_t row, const Write& write) {
    if (left_out_[row]) return;
    const Column& column = decoder_.columns_[number];
    Message message = places(row)[column.key];
    if (column.content != Content::kStrings) prefetch_in_next_tile(message.bytes);
    if (message.misplaced && column.either_half) message = {};
    const Code code =
        message.misplaced && column.content != Content::kCount ? Code::kWrongHalf : write(message);
    if (code != Code::kOk && status_[first_ + row] == 0) status_[first_ + row] = make_status(code, number);
  }

  const Decoder& decoder_;
  const Batch& batch_;
  u32* const status_;
  const size_t keys_, stride_;
  std::unique_ptr<Memory> memory_;
  size_t first_ = 0, rows_ = 0;
  bool left_out_[kTileRows] = {};
};

void Decoder::decode(const Batch& batch, u32* status, u8* const* dense, RaggedOutput* ragged) const {
  if (columns_.empty()) return;  // so that a payload which nobody parses need not be an Example
  const u64 row_size = std::accumulate(dense_row_sizes_.begin(), dense_row_sizes_.end(), u64{0});
  const bool streaming = batch.rows * row_size >= kMinStreamedOutputs;
  Tile tile(*this, batch, status);
  for (size_t row = 0; row < batch.rows; row += kTileRows) {
    tile.locate(row, dense);
    for (u32 number = 0; number < columns_.size(); ++number) {
      const Column& column = columns_[number];
      column.row_size != 0 ? tile.write_dense(number, dense[column.output], streaming)
                           : tile.write_ragged(number, ragged[column.output]);
    }
    if (row == 0 && batch.rows > kTileRows) reserve_the_rest(batch, ragged, ragged_outputs_);
  }
#ifdef __x86_64__
  if (streaming) _mm_sfence();
#endif
}

}  // namespace tfr
