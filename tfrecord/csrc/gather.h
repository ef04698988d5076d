// Brings a batch's records from their files into one buffer, and checks their framing and CRCs.
#pragma once

#include "bytes.h"

namespace tfr {

struct Reads {
  const int* fds;
  const i64* offsets;  // in the files
  const i64* starts;   // in the buffer
  const i64* sizes;
  size_t rows;
};

// Reads neighbours with one call. With `check`, each piece is checksummed while it is still in the cache.
// A row that fails gets a status. After an I/O error, which throws, `failed_row` says where.
void gather(const Reads& reads, u8* buffer, bool check, u32* status, size_t& failed_row);

// Where a record is nearly all one byte string of a known size, the string can be read straight into its row
// of an output. That leaves a hole in the buffer. Its place is only a guess, which the decoder confirms.
struct Bypass {
  u64 size;
  u8* output;
  i64* holes;  // for each row, where in the buffer the string would be, or -1 if it is there
};

// Always checks.
void gather(const Reads& reads, u8* buffer, const Bypass& bypass, u32* status, size_t& failed_row);

// The status of one framed record of at least kFramingSize bytes.
u32 check_record(const u8* record, u64 size);

}  // namespace tfr
