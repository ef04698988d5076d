#include "source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace tfr {

size_t read_fully(int fd, u64 offset, u8* out, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t got = pread(fd, out + done, size - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got > 0) {
      done += static_cast<size_t>(got);
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "at offset " + std::to_string(offset + done));
    }
  }
  return done;
}

size_t FileSource::read(u64 offset, u8* out, size_t size) {
  const size_t wanted = std::min<u64>(size, size_ - std::min(offset, size_));
  if (read_fully(fd_, offset, out, wanted) < wanted) {
    throw std::system_error(EIO, std::generic_category(),
                            "the file shrank while it was read; run again once nothing writes to it");
  }
  return wanted;
}

BlockReader::BlockReader(Source& source, std::function<void(u64)> on_read)
    : source_(source),
      on_read_(std::move(on_read)),
      size_(source.size()),
      capacity_(std::clamp<u64>(size_, kMinBlockSize, kMaxBlockSize)),
      block_(new u8[capacity_]) {}

void BlockReader::fill(u64 offset) {
  constexpr u64 kShortGap = 4096;  // copying this much costs about as much as another system call
  const bool moving_on = offset >= begin_ && offset <= end_ + kShortGap;
  const size_t wanted =
      std::min<u64>(capacity_, moving_on ? std::max(2 * (end_ - begin_), kShortGap) : kMinBlockSize);
  on_read_(offset);
  const size_t got = offset < size_ ? source_.read(offset, block_.get(), wanted) : 0;
  if (got < wanted && size_ == kUnknownSize) size_ = source_.size();
  begin_ = offset;
  end_ = offset + got;
}

}  // namespace tfr
