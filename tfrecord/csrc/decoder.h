// The CPU decoder: a batch of framed records and a feature table in, columns and a status per record out.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "key_table.h"
#include "table.h"

namespace tfr {

// Framed records in one buffer, in any order; several rows may name the same bytes.
struct Batch {
  const u8* buffer;
  const i64* starts;
  const i64* sizes;
  size_t rows;
  // Strings that are in this dense output already (see Bypass). A row fails unless its hole is that string.
  u32 bypassed_output = kNone;
  const i64* holes = nullptr;
};

// A byte vector that does not clear what it grows by, and can give its memory away.
class ByteVector {
 public:
  size_t size() const { return size_; }
  const u8* data() const { return data_.get(); }
  u8* room_for(size_t more) {
    if (more > capacity_ - size_ || !data_) set_capacity(std::max(size_ + more, 2 * capacity_));
    return data_.get() + size_;
  }
  void advance(size_t written) { size_ += written; }
  void append(i64 value) {
    store(room_for(sizeof value), value);
    advance(sizeof value);
  }
  size_t capacity() const { return capacity_; }
  void clear() { size_ = 0; }
  void set_capacity(size_t capacity);        // at least the size
  u8* release() { return data_.release(); }  // the caller frees it

 private:
  struct Free {
    void operator()(u8* p) const { std::free(p); }
  };
  std::unique_ptr<u8, Free> data_;
  size_t size_ = 0, capacity_ = 0;
};

struct RaggedOutput {
  ByteVector values;
  ByteVector lengths;  // an i64 for each list: a record's, or a step's
  ByteVector steps;    // an i64 for each record, in a sequence column
};

class Decoder {
 public:
  // Throws std::invalid_argument if a column points outside the table or its own row.
  Decoder(const std::vector<Key>& keys, std::vector<Column> columns, std::string defaults);
  ~Decoder();

  const std::vector<u64>& dense_row_sizes() const { return dense_row_sizes_; }
  size_t ragged_outputs() const { return ragged_outputs_; }

  // Decodes the rows whose status is 0, and gives a status to those that fail. The outputs are meaningful
  // only if none does. A kStrings default comes out as the pair (-1, 0).
  void decode(const Batch& batch, u32* status, u8* const* dense, RaggedOutput* ragged) const;

 private:
  struct Memory;
  class Tile;

  size_t key_count_;
  KeyTable context_, feature_lists_;
  std::vector<Column> columns_;
  std::string defaults_;
  std::vector<u64> dense_row_sizes_;
  std::vector<u32> stacks_;  // dense outputs of several columns, whose writes the processor cannot foresee
  size_t ragged_outputs_ = 0;
  // Working memory between calls, so that a short one has its layouts too. A lock would not survive a fork.
  mutable std::atomic<Memory*> idle_[64] = {};
};

}  // namespace tfr
