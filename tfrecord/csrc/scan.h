// Splits a source into records and damaged regions, which together cover it exactly.
#pragma once

#include <functional>
#include <vector>

#include "prober.h"

namespace tfr {

struct ScanOptions {
  bool verify = false;    // check data CRCs; the records are the same either way
  bool examples = false;  // with `verify`, parse the payloads
  bool keep_offsets = false;
  u64 max_flaws = ~0ull;  // to list; all are counted
  unsigned threads = 1;
  u64 piece_size = 16 << 20;  // what a thread takes at a time
  // Called on the calling thread before each read, with the offset reached. It may throw to stop the scan.
  std::function<void(u64)> on_progress = [](u64) {};
};

// A damaged region, which counts as one record.
struct Flaw {
  Record first;  // what was found at its start
  u64 end;
  u64 record;
  bool zeros;  // where a header should be
};

struct Scan {
  u64 size = 0;
  u64 records = 0;
  u64 flaw_count = 0;
  bool saw_header = false;
  u32 first_crc = 0, last_crc = 0;  // the data CRCs stored in the first and the last whole record
  std::vector<Flaw> flaws;
  std::vector<std::vector<u64>> offsets;  // in chunks, so that growing never copies many
  std::vector<std::vector<u32>> crcs;     // in the same chunks: each stored data CRC, or 0 if there is none
  std::vector<u64> marked_records;        // the record that holds each of Source::marks
};

Scan scan(Source& source, const ScanOptions& options);

}  // namespace tfr
