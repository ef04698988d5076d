// Where a scan gets its bytes.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "bytes.h"

namespace tfr {

constexpr u64 kUnknownSize = ~0ull;

class Source {
 public:
  virtual ~Source() = default;

  // Fills `out`, unless the data ends first. Returns how many bytes it gave.
  virtual size_t read(u64 offset, u8* out, size_t size) = 0;

  // A stream may answer kUnknownSize until a read has met its end.
  virtual u64 size() = 0;

  // The first offset that a stream is still willing to go back to.
  virtual u64 earliest() { return 0; }

  // Whether several threads may read at once.
  virtual bool concurrent() const { return false; }

  // Rising offsets whose record numbers the scan should report. A read may add to them.
  std::vector<u64> marks;
  bool marks_are_breaks = false;  // bytes may have been lost or gained at each
};

class FileSource final : public Source {
 public:
  FileSource(int fd, u64 size) : fd_(fd), size_(size) {}
  size_t read(u64 offset, u8* out, size_t size) override;
  u64 size() override { return size_; }
  bool concurrent() const override { return true; }

 private:
  const int fd_;
  const u64 size_;
};

// Reads until `size` bytes or the end of the file. Throws std::system_error.
size_t read_fully(int fd, u64 offset, u8* out, size_t size);

// A window on a source. Its reads grow while the caller moves forward in small steps and shrink after a jump,
// so a walk reads blocks of small records and hops over large ones.
class BlockReader {
 public:
  // `on_read` is told where each read starts, and may throw to stop the work.
  BlockReader(Source& source, std::function<void(u64)> on_read);

  // The bytes at hand from `offset` on: `min_size` (up to kMinBlockSize) or more, unless the data ends first.
  Span view(u64 offset, size_t min_size) {
    if (offset < begin_ || offset + min_size > end_) fill(offset);
    return {block_.get() + (offset - begin_), block_.get() + (end_ - begin_)};
  }

  u64 size() const { return size_; }

  static constexpr size_t kMinBlockSize = 64;
  static constexpr size_t kMaxBlockSize = 256 << 10;  // stays in L2 for the checksum

 private:
  void fill(u64 offset);

  Source& source_;
  const std::function<void(u64)> on_read_;
  u64 size_, begin_ = 0, end_ = 0;
  const size_t capacity_;
  const std::unique_ptr<u8[]> block_;
};

}  // namespace tfr
