#include "open_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

namespace tfr {
namespace {

constexpr size_t kMaxMaps = 16384;  // a quarter of what Linux allows a process by default
std::atomic<size_t> maps_held{0}, descriptors_held{0};

bool take_one(std::atomic<size_t>& held, size_t limit) {
  if (held++ < limit) return true;
  --held;
  return false;
}

struct FileSystem {
  bool is_local_disk;  // over a network, a page fault is slow, and a map is not kept in step with the file
  bool has_lasting_inodes;  // FUSE, SMB and FAT may give a file a new number at any time
};

FileSystem find_file_system(int fd, const struct stat& file) {
  // ext, XFS, Btrfs, F2FS, tmpfs, overlayfs, SquashFS and EROFS
  constexpr u32 kLocalDisks[] = {0xef53,     0x58465342, 0x9123683e, 0xf2f52010,
                                 0x01021994, 0x794c7630, 0x73717368, 0xe0f5e1e2};
  // NFS, Lustre, GPFS, CephFS and ZFS
  constexpr u32 kOthersWithLastingInodes[] = {0x6969, 0x0bd00bd0, 0x47504653, 0x00c36400, 0x2fc12fc1};
  // The latest answer is kept, since over a network the question costs a request.
  static thread_local std::optional<std::pair<dev_t, FileSystem>> latest;
  if (latest && latest->first == file.st_dev) return latest->second;
  struct statfs status;
  if (fstatfs(fd, &status) != 0) return {};
  const auto is_among = [&](const auto& types) {
    return std::count(std::begin(types), std::end(types), static_cast<u32>(status.f_type)) != 0;
  };
  const bool is_local = is_among(kLocalDisks);
  return latest.emplace(file.st_dev, FileSystem{is_local, is_local || is_among(kOthersWithLastingInodes)})
      .second;
}

// The device is left out: its number changes with each mount, and cached indexes keep their files' stamps.
u64 make_stamp(const struct stat& status, bool has_lasting_inode) {
  u64 stamp = status.st_nlink;
  const auto mix = [&](auto part) { stamp = (stamp ^ static_cast<u64>(part)) * 0x9e3779b97f4a7c15; };
  mix(status.st_size);
  mix(status.st_ctim.tv_sec);
  mix(status.st_ctim.tv_nsec);
  if (has_lasting_inode) mix(status.st_ino);
  return stamp ? stamp : 1;
}

}  // namespace

u64 read_stamp(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 ? make_stamp(status, find_file_system(fd, status).has_lasting_inodes) : 0;
}

void Descriptor::open(const char* path) {
  close();
  do {
    fd_ = ::open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);  // or a FIFO would wait for its writer
  } while (fd_ < 0 && errno == EINTR);
  if (fd_ < 0) throw std::system_error(errno, std::generic_category());
}

void Descriptor::close() {
  if (fd_ >= 0) ::close(fd_);
  fd_ = -1;
}

OpenFile::OpenFile(const char* path, bool may_map, bool needs_descriptor, size_t max_descriptors)
    : path_(path) {
  descriptor_.open(path);
  struct stat status;
  if (fstat(descriptor_.get(), &status) != 0) throw std::system_error(errno, std::generic_category());
  const FileSystem file_system = find_file_system(descriptor_.get(), status);
  has_lasting_inode_ = file_system.has_lasting_inodes;
  is_on_local_disk_ = file_system.is_local_disk;
  stamp_ = make_stamp(status, has_lasting_inode_);
  size_ = static_cast<u64>(status.st_size);
  if (may_map && size_ >= kFramingSize && file_system.is_local_disk && take_one(maps_held, kMaxMaps)) {
    void* const map = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_.get(), 0);
    if (map == MAP_FAILED) {
      --maps_held;
    } else {
      map_ = {static_cast<const u8*>(map), static_cast<const u8*>(map) + size_};
    }
  }
  if ((is_mapped() && !needs_descriptor) || !take_one(descriptors_held, max_descriptors)) descriptor_.close();
}

OpenFile::~OpenFile() {
  if (descriptor_.get() >= 0) --descriptors_held;
  if (!is_mapped()) return;
  munmap(const_cast<u8*>(map_.begin), size_);
  --maps_held;
}

int OpenFile::descriptor(Descriptor& spare) const {
  if (descriptor_.get() >= 0) return descriptor_.get();
  if (spare.get() < 0) spare.open(path_);
  return spare.get();
}

bool OpenFile::has_changed(const Descriptor& spare) const {
  const int fd = descriptor_.get() >= 0 ? descriptor_.get() : spare.get();
  struct stat status;
  return (fd >= 0 ? fstat(fd, &status) : stat(path_, &status)) != 0 ||
         make_stamp(status, has_lasting_inode_) != stamp_;
}

bool OpenFile::looks_overwritten() const {
  const u64 first_footer = kHeaderSize + std::min(load<u64>(map_.begin), size_ - kFramingSize);
  const u64 ends = u64{load<u32>(map_.begin + first_footer)} << 32 | load<u32>(map_.end - kFooterSize) | 1;
  u64 noted = ends_.load(std::memory_order_relaxed);
  if (noted == 0) ends_.store(noted = ends, std::memory_order_relaxed);
  return noted != ends;
}

void OpenFile::announce(u64 offset, u64 size, Descriptor& spare) const {
  static const u64 page_size = static_cast<u64>(sysconf(_SC_PAGESIZE));
  constexpr u64 kMaxRequest = 512 << 10;  // the kernel cuts a longer one short
  const u64 end = std::min(size_, offset + size);
  for (u64 at = offset - offset % page_size; at < end; at += kMaxRequest) {
    const u64 count = std::min(kMaxRequest, end - at);
    if (is_mapped()) {
      madvise(const_cast<u8*>(map_.begin + at), count, MADV_WILLNEED);
    } else {
      posix_fadvise(descriptor(spare), static_cast<off_t>(at), static_cast<off_t>(count),
                    POSIX_FADV_WILLNEED);
    }
  }
}

void OpenFile::load_huge_pages(u64 offset, u64 size, Descriptor& spare) const {
  constexpr u64 kHugePage = 2 << 20, kSmallPage = 4 << 10;
  constexpr int kPopulateRead = 22;  // of Linux 5.14, which older headers lack
  for (u64 at = offset - offset % kHugePage; at < offset + size && at + kHugePage <= size_; at += kHugePage) {
    u8* const mapped = const_cast<u8*>(map_.begin + at);
    u8 pages[kHugePage / kSmallPage] = {};
    if (mincore(mapped, kHugePage, pages) != 0) return;
    const auto cached = std::count_if(std::begin(pages), std::end(pages), [](u8 page) { return page & 1; });
    if (2 * static_cast<size_t>(cached) > std::size(pages)) continue;
    const int fd = descriptor(spare);
    if (cached != 0) {  // small pages, such as a first batch's, would stand in the folio's way
      madvise(mapped, kHugePage, MADV_DONTNEED);
      posix_fadvise(fd, static_cast<off_t>(at), kHugePage, POSIX_FADV_DONTNEED);
    }
    void* const advised = mmap(nullptr, kHugePage, PROT_READ, MAP_SHARED, fd, static_cast<off_t>(at));
    if (advised == MAP_FAILED) return;
    for (const int advice : {MADV_HUGEPAGE, MADV_RANDOM}) madvise(advised, kHugePage, advice);
    madvise(advised, 1, kPopulateRead);
    munmap(advised, kHugePage);
  }
}

void OpenFile::release_pages() const {
  if (is_mapped()) madvise(const_cast<u8*>(map_.begin), size_, MADV_DONTNEED);
}

}  // namespace tfr
