#include "local_files.h"

#include <sys/resource.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "guard.h"
#include "table.h"

namespace tfr {
namespace {

constexpr u64 kMinMappedOnce = 64 << 10;  // a shorter read gains less from a map than its page faults cost
constexpr u64 kMinReleased = 64 << 20, kMaxReleased = 512 << 20;  // of a set that cannot stay mapped
constexpr u64 kReadAhead = 16 << 20, kMinLoaded = 3 << 20;
constexpr size_t kBurst = 32;     // stretches whose pages are looked up together
constexpr int kQuietBatches = 8;  // without a read from the disk, after which the data counts as in memory

i64 disk_reads(int who) {
  rusage usage{};
  getrusage(who, &usage);
  return usage.ru_inblock + usage.ru_majflt;
}

bool is_cached(int fd, u64 offset) {
#ifdef RWF_NOWAIT
  u8 byte;
  const iovec target{&byte, 1};
  return preadv2(fd, &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) >= 0 || errno != EAGAIN;
#else
  return true;
#endif
}

// Rows [first, last) lie side by side, in their file and in the buffer.
struct Stretch {
  u32 first, last, place;
  u64 offset, size;
};
using Stretches = std::vector<Stretch>;

}  // namespace

class LocalFiles::Batch {
 public:
  Batch(LocalFiles& owner, const Reads& reads, const i64* files, size_t rows) : owner_(owner), reads_(reads) {
    stretches_.reserve(rows);
    const std::lock_guard lock(owner.mutex_);
    number_ = ++owner.batches_;
    for (u32 row = 0; row < rows; ++row) {
      if ((reads.status && reads.status[row] != 0) || !*owner.settings_.paths[files[row]]) continue;
      Slot& slot = owner.slots_[files[row]];
      if (slot.batch != number_) {
        slot.batch = number_;
        slot.place = static_cast<u32>(numbers_.size());
        numbers_.push_back(files[row]);
        files_.push_back(slot.file);
        states_.push_back(slot.is_trusted ? kTrusted : kInDoubt);
        slot.is_trusted |= reads.status != nullptr;
      }
      add(row, slot.place);
    }
  }

  void open_files(bool trusting) {
    for (u32 place = 0; place < files_.size(); ++place) {
      if (!files_[place]) at_file(place, [&] { files_[place] = owner_.open(numbers_[place]); });
      if (!trusting && files_[place]->stamp() != owner_.settings_.stamps[numbers_[place]])
        states_[place] = kChanged;
    }
  }

  Stretches join_nearby(size_t from) {
    constexpr u64 kNearby = 16 << 10;
    sort(from);
    Stretches joined;
    for (size_t at = from; at < stretches_.size(); ++at) {
      const Stretch& next = stretches_[at];
      Stretch* const last = joined.empty() ? nullptr : &joined.back();
      if (last && last->place == next.place && next.offset <= last->offset + last->size + kNearby) {
        last->size = std::max(last->size, next.offset + next.size - last->offset);
      } else {
        joined.push_back(next);
      }
    }
    return joined;
  }

  // Reads that miss the page cache would wait for the disk one after another, unless they are announced.
  void announce(const Stretches& joined) {
    announced_ = true;
    for (const Stretch& each : joined)
      at_file(each.place,
              [&] { files_[each.place]->announce(each.offset, each.size, spare_for(each.place)); });
  }

  // A map pays for itself where a window uses most of the pages that a fault brings in.
  void note_density(const Stretches& joined) {
    std::vector<i64> spare_bytes(files_.size());
    for (const Stretch& each : stretches_) spare_bytes[each.place] += static_cast<i64>(4 * each.size);
    for (const Stretch& each : joined)
      spare_bytes[each.place] -= static_cast<i64>(each.size + kMinMappedOnce);
    for (u32 place = 0; place < files_.size(); ++place)
      files_[place]->has_dense_window = spare_bytes[place] > 0;
  }

  // Huge pages reach beyond the window, which is no waste if all the data is to stay in memory.
  void load_dense_parts(const Stretches& joined) {
    for (const Stretch& each : joined) {
      const OpenFile& file = *files_[each.place];
      if (file.is_mapped() && file.has_dense_window)
        at_file(each.place, [&] { file.load_huge_pages(each.offset, each.size, spare_for(each.place)); });
    }
  }

  // In stored order, the bytes beyond a long stretch belong to the neighbouring batches.
  bool load_long_stretch() {
    if (stretches_.size() != 1 || stretches_[0].size < kMinLoaded || !files_[0]->is_mapped()) return false;
    at_file(0, [&] { files_[0]->load_huge_pages(stretches_[0].offset, stretches_[0].size, spare_for(0)); });
    return true;
  }

  template <class Test>
  bool all_files(Test test) const {
    return std::all_of(files_.begin(), files_.end(), [&](const auto& file) { return (*file.*test)(); });
  }

  // A batch that is one stretch is taken to be followed by the next.
  void read_ahead() {
    if (stretches_.size() != 1 || stretches_[0].last - stretches_[0].first < 2) return;
    const Stretch& stretch = stretches_[0];
    OpenFile& file = *files_[0];
    const u64 end = stretch.offset + stretch.size, goal = end + kReadAhead;
    const u64 known = file.announced_to.exchange(goal),
              from = known > end && known <= goal + kReadAhead ? known : end;
    if (from < goal) at_file(0, [&] { file.announce(from, goal - from, spare_for(0)); });
  }

  void read(bool is_prepared) {
    is_prepared_ = is_prepared;
    const bool all_copied = std::all_of(stretches_.begin(), stretches_.end(),
                                        [&](const Stretch& each) { return is_copied(each); });
    if (!all_copied) sort(0);  // so that a file without a descriptor is opened once
    const i64 disk_reads_before = announced_ ? 0 : disk_reads(RUSAGE_THREAD);
    for (size_t unprobed = 0; next_ < stretches_.size();) {
      const size_t before = next_;
      if (!copy_some()) read_one();
      if (announced_ || next_ == stretches_.size() || (unprobed += next_ - before) < 8) continue;
      unprobed = 0;
      if (!next_is_cached(disk_reads_before)) announce(join_nearby(next_));
    }
    owner_.count_resident(copied_, files_);
  }

  // Each file is checked after it was read. Of many mapped files, only some are asked of the file system in
  // each batch. A map goes on giving the indexed bytes of a file that is replaced, and one that is
  // overwritten shows it at its ends.
  std::vector<i64> changed_files() {
    const u64 max_stats = owner_.settings_.max_stats;
    const bool watch_ends = owner_.fits_ && owner_.slots_.size() > max_stats;
    const u64 turns = watch_ends ? 1 + (files_.size() - 1) / max_stats : 1;
    std::vector<i64> changed;
    for (u32 place = 0; place < files_.size(); ++place) {
      const OpenFile& file = *files_[place];
      bool ask = states_[place] == kInDoubt || !file.is_mapped() || (place + number_) % turns == 0;
      bool overwritten = states_[place] == kChanged;
      if (!overwritten && watch_ends && file.is_mapped() &&
          !guarded([&] { overwritten = file.looks_overwritten(); })) {
        overwritten = true;
      }
      if (overwritten || (ask && states_[place] != kAsked && file.has_changed(Descriptor())))
        changed.push_back(numbers_[place]);
    }
    const std::lock_guard lock(owner_.mutex_);
    for (const i64 number : changed) owner_.slots_[number] = {};
    return changed;
  }

  bool empty() const { return files_.empty(); }

 private:
  enum State : u8 { kTrusted, kInDoubt, kAsked, kChanged };

  void add(u32 row, u32 place) {
    const u64 offset = static_cast<u64>(reads_.offsets[row]), size = static_cast<u64>(reads_.sizes[row]);
    Stretch* const last = stretches_.empty() ? nullptr : &stretches_.back();
    if (last && last->last == row && last->place == place && last->offset + last->size == offset &&
        (!reads_.starts || reads_.starts[row] == reads_.starts[row - 1] + reads_.sizes[row - 1])) {
      ++last->last;
      last->size += size;
    } else {
      stretches_.push_back({row, row + 1, place, offset, size});
    }
  }

  void sort(size_t from) {
    std::sort(stretches_.begin() + static_cast<std::ptrdiff_t>(from), stretches_.end(),
              [](const Stretch& a, const Stretch& b) {
                return a.place != b.place ? a.place < b.place : a.offset < b.offset;
              });
  }

  bool is_copied(const Stretch& stretch) const {
    const OpenFile& file = *files_[stretch.place];
    return file.is_mapped() &&
           (owner_.fits_ || stretch.size >= kMinMappedOnce || (is_prepared_ && file.has_dense_window));
  }

  // Copies the next stretches from their maps. Returns false if the next one has to be read instead: it is
  // not mapped, or it gave a bus error, for which a read finds the reason.
  bool copy_some() {
    constexpr size_t kMaxStretches = 64, kAhead = 4;
    constexpr u64 kMaxBytes = 1 << 20;
    const size_t first = next_, end = std::min(stretches_.size(), first + kMaxStretches);
    const u64 goal = copied_ + kMaxBytes;
    const bool sound = guarded([&] {
      for (; next_ < end && copied_ < goal && is_copied(stretches_[next_]); ++next_) {
        checkpoint();
        if (next_ % kBurst == 0) prefetch_pages(next_ + kBurst);
        if (next_ + kAhead < stretches_.size()) {
          const Stretch& later = stretches_[next_ + kAhead];
          const Span map = files_[later.place]->map();
          if (later.offset < map.size()) prefetch(map.begin, later.offset, later.size);
        }
        const Stretch& stretch = stretches_[next_];
        for (u32 row = stretch.first; row < stretch.last; ++row)
          copy_row(reads_, row, files_[stretch.place]->map());
        copied_ += stretch.size;
      }
    });
    return sound && next_ != first;
  }

  // Each scattered record misses the TLB, and the page walks overlap only if they are asked for in a row.
  __attribute__((always_inline)) void prefetch_pages(size_t from) const {
    for (size_t at = from; at < std::min(from + kBurst, stretches_.size()); ++at) {
      const Stretch& stretch = stretches_[at];
      const Span map = files_[stretch.place]->map();
      if (stretch.offset + stretch.size > map.size()) continue;
      __builtin_prefetch(map.begin + stretch.offset);
      __builtin_prefetch(map.begin + stretch.offset + stretch.size - 1);
    }
  }

  void read_one() {
    const Stretch& stretch = stretches_[next_++];
    const OpenFile& file = *files_[stretch.place];
    std::fill(reads_.status + stretch.first, reads_.status + stretch.last, 0);
    at_file(stretch.place, [&] {
      read_rows(reads_, stretch.first, stretch.last, file.descriptor(spare_for(stretch.place)));
    });
    const bool is_last = next_ == stretches_.size() || stretches_[next_].place != stretch.place;
    if (is_last && states_[stretch.place] != kChanged)
      states_[stretch.place] = file.has_changed(spare_) ? kChanged : kAsked;
  }

  // A read can be tried without waiting. A copy shows only afterwards that it had to wait.
  bool next_is_cached(i64 disk_reads_before) {
    const Stretch& next = stretches_[next_];
    if (is_copied(next)) return disk_reads(RUSAGE_THREAD) == disk_reads_before;
    bool cached = true;
    at_file(next.place,
            [&] { cached = is_cached(files_[next.place]->descriptor(spare_for(next.place)), next.offset); });
    return cached;
  }

  Descriptor& spare_for(u32 place) {
    if (spare_place_ != place) spare_.close();
    spare_place_ = place;
    return spare_;
  }

  template <class Work>
  void at_file(u32 place, Work work) const {
    try {
      work();
    } catch (const std::system_error& error) {
      throw FileError(error, numbers_[place]);
    }
  }

  LocalFiles& owner_;
  const Reads& reads_;
  u64 number_, copied_ = 0;
  Stretches stretches_;
  size_t next_ = 0;
  bool announced_ = false, is_prepared_ = false;
  // For each of the batch's files.
  std::vector<i64> numbers_;
  std::vector<std::shared_ptr<OpenFile>> files_;
  std::vector<State> states_;
  Descriptor spare_;
  u32 spare_place_ = 0;
};

LocalFiles::LocalFiles(Settings settings)
    : settings_(std::move(settings)),
      fits_(settings_.total_size <= settings_.max_resident),
      slots_(settings_.paths.size()) {}

std::vector<i64> LocalFiles::gather(const Reads& reads, const i64* files, size_t rows, int flags) {
  Batch batch(*this, reads, files, rows);
  if (batch.empty()) return {};
  std::optional<BusErrorScope> scope;
  if (settings_.max_resident != 0) scope.emplace();
  batch.open_files(flags & kTrusting);
  // A network or FUSE file system does not show whether a read has had to wait.
  if (rows > 1 && (disk_is_busy() || !batch.all_files(&OpenFile::is_on_local_disk)) && !(flags & kPrepared)) {
    const bool has_loaded = batch.load_long_stretch();
    batch.announce(batch.join_nearby(0));
    if (!has_loaded) batch.read_ahead();
  }
  batch.read(flags & kPrepared);
  return batch.changed_files();
}

bool LocalFiles::prepare(const i64* files, const i64* offsets, const i64* sizes, size_t rows) {
  const Reads reads{offsets, nullptr, sizes, nullptr, nullptr, false};
  try {
    Batch batch(*this, reads, files, rows);
    batch.open_files(true);
    const Stretches joined = batch.join_nearby(0);
    batch.note_density(joined);
    if (fits_ && !seems_cached()) batch.load_dense_parts(joined);
    if (!seems_cached() || !batch.all_files(&OpenFile::is_on_local_disk)) batch.announce(joined);
    return batch.all_files(&OpenFile::is_mapped);
  } catch (const FileError&) {
    return true;  // the batch that needs that file raises in its turn
  }
}

bool LocalFiles::is_settled() const { return fits_ && !has_unmapped_ && seems_cached(); }

bool LocalFiles::seems_cached() const { return quiet_batches_ >= kQuietBatches; }

void LocalFiles::rest() {
  if (!fits_) return close();
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    slot.is_trusted = false;
    if (slot.file && !slot.file->is_mapped()) slot.file.reset();
  }
}

void LocalFiles::close() {
  std::vector<Slot> slots(slots_.size());
  const std::lock_guard lock(mutex_);
  slots_.swap(slots);
  touched_.clear();
}

std::shared_ptr<OpenFile> LocalFiles::open(i64 number) {
  auto file = std::make_shared<OpenFile>(settings_.paths[number], settings_.max_resident != 0, !fits_,
                                         settings_.max_descriptors);
  if (!file->is_mapped()) has_unmapped_ = true;
  const std::lock_guard lock(mutex_);
  return slots_[number].file = file;
}

bool LocalFiles::disk_is_busy() {
  const i64 now = disk_reads(RUSAGE_SELF);
  if (disk_reads_.exchange(now) != now) quiet_batches_ = 0;
  if (quiet_batches_ >= kQuietBatches) return false;
  ++quiet_batches_;
  return true;
}

void LocalFiles::count_resident(u64 bytes, const std::vector<std::shared_ptr<OpenFile>>& files) {
  if (fits_ || bytes == 0) return;
  std::vector<std::shared_ptr<OpenFile>> released;
  {
    const std::lock_guard lock(mutex_);
    touched_.insert(touched_.end(), files.begin(), files.end());
    if ((resident_ += bytes) < std::clamp(settings_.max_resident / 4, kMinReleased, kMaxReleased)) return;
    resident_ = 0;
    released.swap(touched_);
  }
  std::sort(released.begin(), released.end());
  released.erase(std::unique(released.begin(), released.end()), released.end());
  for (const auto& file : released) file->release_pages();
}

}  // namespace tfr
