// Gathers batches from a data set's local plain files, for any number of threads of one process.
#pragma once

#include <memory>
#include <mutex>
#include <system_error>
#include <vector>

#include "gather.h"
#include "open_file.h"

namespace tfr {

struct FileError : std::system_error {
  FileError(const std::system_error& error, i64 number) : std::system_error(error), file(number) {}
  i64 file;
};

class LocalFiles {
 public:
  struct Settings {
    std::vector<const char*> paths;  // empty for a file that is read in another way
    const u64* stamps;               // of each file, when it was last checked against its index
    u64 total_size;
    u64 max_resident;  // bytes of the maps; 0 forbids them
    size_t max_descriptors;
    size_t max_stats;  // in one batch, on files whose ends can be looked at instead
  };

  enum Flags {
    kUsual = 0,
    kTrusting = 1,  // read a file even if its stamp is not the one that was checked
    kPrepared = 2,  // `prepare` has been given these records
  };

  explicit LocalFiles(Settings settings);

  // Reads the rows whose status is 0, each from files[row]. Returns the files that are not as they were
  // when they were checked; their rows then mean nothing.
  std::vector<i64> gather(const Reads& reads, const i64* files, size_t rows, int flags);

  // Starts bringing a window's records in from the disk. Returns whether all their files are mapped.
  bool prepare(const i64* files, const i64* offsets, const i64* sizes, size_t rows);

  // Whether `prepare` has nothing to do: all the data stays mapped, and recent batches found it in memory.
  bool is_settled() const;

  // Closes all descriptors, but keeps the maps if all the data may stay mapped. The next batch from each
  // file asks the file system about it.
  void rest();

  void close();

 private:
  class Batch;

  struct Slot {
    std::shared_ptr<OpenFile> file;
    u64 batch = 0;  // the latest that used it
    u32 place = 0;  // among that batch's files
    bool is_trusted = false;
  };

  std::shared_ptr<OpenFile> open(i64 number);
  bool disk_is_busy();
  bool seems_cached() const;
  void count_resident(u64 bytes, const std::vector<std::shared_ptr<OpenFile>>& files);

  const Settings settings_;
  const bool fits_;  // all the data may stay mapped
  std::mutex mutex_;
  std::vector<Slot> slots_;
  u64 batches_ = 0, resident_ = 0;
  std::vector<std::shared_ptr<OpenFile>> touched_;
  std::atomic<i64> disk_reads_{-1};
  std::atomic<int> quiet_batches_{0};
  std::atomic<bool> has_unmapped_{false};
};

}  // namespace tfr
