// The loops that have a form for each instruction set, and the choice among them.
#pragma once

#include <string_view>
#include <vector>

#include "bytes.h"
#include "table.h"

namespace tfr {

// Continues a CRC32C; 0 starts one.
using CrcFunction = u32(u32 crc, const u8* data, size_t size);

// Decodes packed varints until `room` are written, `p` reaches `end`, or one is malformed or outside the
// dtype's limits. Returns how many, and leaves `p` after the last of them. It may write to all of the room.
using VarintFunction = size_t(const u8*& p, const u8* end, u8* out, size_t room, Dtype dtype);

// Writes a column of single values, and returns a bit for each row that it has left. See short_ways.h.
struct Scalars;
using ScalarFunction = u32(const Scalars& scalars);

// Copies, and continues a CRC32C over exactly what it wrote, even if the source changes meanwhile.
using CopyFunction = u32(u32 crc, u8* out, const u8* data, size_t size);

CopyFunction copy_with_crc, stream_with_crc_vpclmul;
CrcFunction crc32c_portable, crc32c_sse42, crc32c_vpclmul, crc32c_armv8;
VarintFunction decode_varints_portable, decode_varints_avx2, decode_varints_avx512;
ScalarFunction read_hashes_portable, read_hashes_sse42, read_hashes_armv8;
ScalarFunction read_integers_portable, read_integers_pext;

struct Backend {
  const char* name;
  CrcFunction* crc32c;
  ScalarFunction* read_hashes;
  VarintFunction* decode_varints = decode_varints_portable;
  ScalarFunction* read_integers = read_integers_portable;
  CopyFunction* stream_with_crc = copy_with_crc;  // writes past the cache, where it can
};

// Those that this processor can run, fastest first.
const std::vector<Backend>& backends();

// Returns false if this processor has no such back end. Call it while no other thread is at work.
bool select_backend(std::string_view name);

extern Backend backend;

inline u32 crc32c(const u8* data, size_t size, u32 crc = 0) { return backend.crc32c(crc, data, size); }

inline bool header_is_sound(const u8* header) { return mask_crc(crc32c(header, 8)) == load<u32>(header + 8); }

}  // namespace tfr
