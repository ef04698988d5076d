// A local data file, held by a map, by a descriptor, or by nothing but its path.
#pragma once

#include <atomic>

#include "bytes.h"

namespace tfr {

// Differs once the file has been written to, renamed or removed, and between two files where their inodes can
// tell them apart. It is 0 only if the file system will not say.
u64 read_stamp(int fd);

// Closes when it goes. Opening throws std::system_error.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  void open(const char* path);
  void close();
  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

class OpenFile {
 public:
  // Keeps its descriptor if it needs one and the process holds fewer than `max_descriptors` such.
  OpenFile(const char* path, bool may_map, bool needs_descriptor, size_t max_descriptors);
  OpenFile(const OpenFile&) = delete;
  ~OpenFile();

  u64 stamp() const { return stamp_; }
  u64 size() const { return size_; }
  bool is_mapped() const { return map_.begin != nullptr; }
  bool is_on_local_disk() const { return is_on_local_disk_; }
  Span map() const { return map_; }

  // Its own descriptor, or else `spare`, which it opens if need be.
  int descriptor(Descriptor& spare) const;

  // By asking the file system.
  bool has_changed(const Descriptor& spare) const;

  // By whether the data CRCs at the map's two ends are those of the first call, which takes no system call.
  // Call it inside `guarded`.
  bool looks_overwritten() const;

  // Asks the kernel to start reading these bytes, and does not wait for them.
  void announce(u64 offset, u64 size, Descriptor& spare) const;

  // Reads the huge pages that hold these bytes of a mapped file, and waits for them. Where the kernel can, it
  // caches each as one folio, for a quarter of the processor time that announced pages take.
  void load_huge_pages(u64 offset, u64 size, Descriptor& spare) const;

  // Gives the map's pages back to the page cache, where they stay.
  void release_pages() const;

  std::atomic<u64> announced_to{0};           // by reading ahead
  std::atomic<bool> has_dense_window{false};  // the latest window takes most of each stretch that it touches

 private:
  const char* const path_;
  Descriptor descriptor_;
  u64 stamp_ = 0, size_ = 0;
  bool has_lasting_inode_ = false, is_on_local_disk_ = false;
  mutable std::atomic<u64> ends_{0};
  Span map_{};
};

}  // namespace tfr
