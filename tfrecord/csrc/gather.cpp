#include "gather.h"

#include <algorithm>

#include "backend.h"
#include "source.h"
#include "table.h"

namespace tfr {
namespace {

constexpr u64 kPieceSize = BlockReader::kMaxBlockSize;  // is checksummed while it is still in the cache
constexpr u64 kMinStreamed = 8 << 10, kPrefetchDistance = 4 << 10;

u32 status_of(const u8* record, u64 size, u32 payload_crc) {
  if (!header_is_sound(record)) return make_status(Code::kLengthCrc);
  if (load<u64>(record) != size - kFramingSize) return make_status(Code::kLengthMismatch);
  const bool intact = mask_crc(payload_crc) == load<u32>(record + size - kFooterSize);
  return make_status(intact ? Code::kOk : Code::kDataCrc);
}

// One record's bytes, from a map or from a descriptor. Each function returns false if the file ends first.
struct MappedRecord {
  const u8* record;
  bool streaming;

  bool read(u64 at, u8* out, u64 size) const {
    std::memcpy(out, record + at, size);
    return true;
  }

  bool read_and_sum(u64 at, u8* out, u64 size, u32& crc) const {
    crc = (streaming && size >= kMinStreamed ? backend.stream_with_crc : copy_with_crc)(crc, out, record + at,
                                                                                        size);
    return true;
  }
};

struct StoredRecord {
  int fd;
  u64 offset;

  bool read(u64 at, u8* out, u64 size) const { return read_fully(fd, offset + at, out, size) == size; }

  bool read_and_sum(u64 at, u8* out, u64 size, u32& crc) const {
    for (u64 done = 0; done < size; done += kPieceSize) {
      const u64 count = std::min(kPieceSize, size - done);
      if (!read(at + done, out + done, count)) return false;
      crc = crc32c(out + done, count, crc);
    }
    return true;
  }
};

// Where a string of this size seems to start in a record's first bytes, or 0.
u64 find_string(Span head, u64 size) {
  u8 prefix[1 + kMaxVarintSize] = {make_tag(1)};
  u8* end = prefix + 1;
  for (; size >= 0x80; size >>= 7) *end++ = static_cast<u8>(size | 0x80);
  *end++ = static_cast<u8>(size);
  const u8* const found = std::search(head.begin + kHeaderSize, head.end, prefix, end);
  return found == head.end ? 0 : static_cast<u64>(found - head.begin + (end - prefix));
}

// Returns false, having settled nothing, if the record is not what a bypass expects.
template <class Input>
bool read_around_string(const Reads& reads, size_t row, Input input) {
  const Bypass& bypass = reads.bypass;
  const u64 size = static_cast<u64>(reads.sizes[row]);
  bypass.holes[row] = -1;
  if (size < bypass.size + kFramingSize || size - bypass.size > bypass.size / 16) return false;
  u8* const record = reads.buffer + reads.starts[row];

  const u64 head = size - bypass.size - kFooterSize;  // as late as the string can start
  const u64 hole = input.read(0, record, head) ? find_string({record, record + head}, bypass.size) : 0;
  if (hole == 0) return false;
  u32 crc = crc32c(record + kHeaderSize, hole - kHeaderSize);
  const u64 after = hole + bypass.size;
  if (!input.read_and_sum(hole, bypass.output + row * bypass.size, bypass.size, crc) ||
      !input.read(after, record + after, size - after)) {
    return false;
  }
  reads.status[row] = status_of(record, size, crc32c(record + after, size - after - kFooterSize, crc));
  bypass.holes[row] = reads.starts[row] + static_cast<i64>(hole);
  return true;
}

void read_neighbours(const Reads& reads, size_t first, size_t last, int fd) {
  u8* const begin = reads.buffer + reads.starts[first];
  const u64 total = static_cast<u64>(reads.starts[last - 1] + reads.sizes[last - 1] - reads.starts[first]);
  size_t row = first;
  u32 crc = 0;
  for (u64 done = 0; done < total;) {
    const u64 wanted = std::min<u64>(total - done, reads.check ? kPieceSize : 1 << 30);
    const u64 got = read_fully(fd, static_cast<u64>(reads.offsets[first]) + done, begin + done, wanted);
    const Span piece{begin + done, begin + done + got};
    for (; row < last; ++row, crc = 0) {
      const u8* const record = reads.buffer + reads.starts[row];
      const u64 size = static_cast<u64>(reads.sizes[row]);
      const u8* const from = std::max(piece.begin, record + kHeaderSize);
      const u8* const to = std::min(piece.end, record + size - kFooterSize);
      if (reads.check && from < to) crc = crc32c(from, static_cast<size_t>(to - from), crc);
      if (record + size > piece.end) break;
      if (reads.check) reads.status[row] = status_of(record, size, crc);
    }
    if (got < wanted) break;
    done += got;
  }
  std::fill(reads.status + row, reads.status + last, make_status(Code::kShortRead));
}

}  // namespace

void copy_row(const Reads& reads, size_t row, Span map) {
  const u64 offset = static_cast<u64>(reads.offsets[row]), size = static_cast<u64>(reads.sizes[row]);
  if (offset > map.size() || size > map.size() - offset) {
    reads.status[row] = make_status(Code::kShortRead);
    return;
  }
  const MappedRecord input{map.begin + offset, reads.streaming};
  if (reads.bypass.size != 0 && read_around_string(reads, row, input)) return;
  u8* const record = reads.buffer + reads.starts[row];
  if (size < kMinStreamed) {  // short copies take turns with their CRCs, during which the memory would idle
    prefetch(record, kPrefetchDistance, size);
    if (row != 0 && reads.offsets[row - 1] + reads.sizes[row - 1] == reads.offsets[row])
      prefetch(input.record, kPrefetchDistance, size);
  }
  if (size < kMinStreamed || !(reads.check || reads.streaming)) {
    input.read(0, record, size);
    if (reads.check) reads.status[row] = check_record(record, size);
    return;
  }
  u32 crc = 0;
  input.read(0, record, kHeaderSize);
  input.read_and_sum(kHeaderSize, record + kHeaderSize, size - kFramingSize, crc);
  input.read(size - kFooterSize, record + size - kFooterSize, kFooterSize);
  if (reads.check) reads.status[row] = status_of(record, size, crc);
}

void read_rows(const Reads& reads, size_t first, size_t last, int fd) {
  if (reads.bypass.size == 0) return read_neighbours(reads, first, last, fd);
  for (size_t row = first; row < last; ++row) {
    if (!read_around_string(reads, row, StoredRecord{fd, static_cast<u64>(reads.offsets[row])})) {
      read_neighbours(reads, row, row + 1, fd);
    }
  }
}

u32 check_record(const u8* record, u64 size) {
  return status_of(record, size, crc32c(record + kHeaderSize, size - kFramingSize));
}

}  // namespace tfr
