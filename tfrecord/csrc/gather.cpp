#include "gather.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

#include "backend.h"
#include "source.h"
#include "table.h"

namespace tfr {
namespace {

u32 status_of(const u8* record, u64 size, u32 payload_crc) {
  if (!header_is_sound(record)) return make_status(Code::kLengthCrc);
  if (load<u64>(record) != size - kFramingSize) return make_status(Code::kLengthMismatch);
  const bool intact = mask_crc(payload_crc) == load<u32>(record + size - kFooterSize);
  return make_status(intact ? Code::kOk : Code::kDataCrc);
}

// Rows [first, last) lie side by side, in their file and in the buffer.
struct Stretch {
  size_t first, last;
  u64 size;
};

Stretch stretch_at(const Reads& reads, size_t first) {
  i64 size = reads.sizes[first];
  size_t last = first + 1;
  while (last < reads.rows && reads.fds[last] == reads.fds[first] &&
         reads.offsets[last] == reads.offsets[first] + size &&
         reads.starts[last] == reads.starts[first] + size) {
    size += reads.sizes[last++];
  }
  return {first, last, static_cast<u64>(size)};
}

// Scattered reads that miss the page cache would wait for the disk one after another. So they are tried
// without waiting, and the first miss announces all the rest to the kernel, which then overlaps them.
class ScatteredReader {
 public:
  explicit ScatteredReader(const Reads& reads) : reads_(reads) {}

  size_t read(const Stretch& stretch, u64 done, u8* out, size_t size) {
    const int fd = reads_.fds[stretch.first];
    const u64 offset = static_cast<u64>(reads_.offsets[stretch.first]) + done;
#ifdef RWF_NOWAIT
    if (probing_ && stretch.last < reads_.rows) {
      const iovec target{out, size};
      const ssize_t got = preadv2(fd, &target, 1, static_cast<off_t>(offset), RWF_NOWAIT);
      if (got == static_cast<ssize_t>(size)) return size;
      probing_ = false;
      if (got >= 0 || errno == EAGAIN) announce(stretch.first);
    }
#endif
    return read_fully(fd, offset, out, size);
  }

 private:
#ifdef RWF_NOWAIT
  void announce(size_t row) const {
    while (row < reads_.rows) {
      const Stretch stretch = stretch_at(reads_, row);
      posix_fadvise(reads_.fds[row], reads_.offsets[row], static_cast<off_t>(stretch.size),
                    POSIX_FADV_WILLNEED);
      row = stretch.last;
    }
  }

  bool probing_ = true;
#endif
  const Reads& reads_;
};

void gather_stretch(const Reads& reads, const Stretch& stretch, ScatteredReader& reader, u8* buffer,
                    bool check, u32* status) {
  u8* const begin = buffer + reads.starts[stretch.first];
  size_t row = stretch.first;
  u32 crc = 0;
  for (u64 done = 0; done < stretch.size;) {
    const u64 wanted = std::min<u64>(stretch.size - done, check ? BlockReader::kLargest : 1 << 30);
    const u64 got = reader.read(stretch, done, begin + done, wanted);
    const Span piece{begin + done, begin + done + got};
    for (; row < stretch.last; ++row, crc = 0) {
      const u8* const record = buffer + reads.starts[row];
      const u64 size = static_cast<u64>(reads.sizes[row]);
      const u8* const from = std::max(piece.begin, record + kHeaderSize);
      const u8* const to = std::min(piece.end, record + size - kFooterSize);
      if (check && from < to) crc = crc32c(from, static_cast<size_t>(to - from), crc);
      if (record + size > piece.end) break;
      if (check) status[row] = status_of(record, size, crc);
    }
    if (got < wanted) break;
    done += got;
  }
  std::fill(status + row, status + stretch.last, make_status(Code::kShortRead));
}

}  // namespace

void gather(const Reads& reads, u8* buffer, bool check, u32* status, size_t& failed_row) {
  ScatteredReader reader(reads);
  for (size_t row = 0; row < reads.rows;) {
    const Stretch stretch = stretch_at(reads, failed_row = row);
    gather_stretch(reads, stretch, reader, buffer, check, status);
    row = stretch.last;
  }
}

u32 check_record(const u8* record, u64 size) {
  return status_of(record, size, crc32c(record + kHeaderSize, size - kFramingSize));
}

}  // namespace tfr
