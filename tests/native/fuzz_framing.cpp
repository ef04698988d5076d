// However a file is read, by pieces, as a stream, or record by record, it must come out the same.
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <tuple>

#include "damage_program.h"
#include "local_files.h"
#include "sources.h"
#include "table.h"

namespace tfr {
namespace {

auto essence(const Scan& scan) {
  return std::tie(scan.records, scan.flaw_count, scan.saw_header, scan.first_crc, scan.last_crc);
}

auto essence(const Flaw& flaw) {
  return std::tie(flaw.record, flaw.zeros, flaw.first.state, flaw.first.length);
}

void check_same(const Scan& expected, const Scan& found, u64 max_flaws) {
  CHECK(boundaries_of(found, expected.size) == boundaries_of(expected, expected.size));
  CHECK(essence(found) == essence(expected));
  CHECK(found.flaws.size() == std::min(max_flaws, expected.flaw_count));
  for (size_t at = 0; at < found.flaws.size(); ++at) {
    CHECK(essence(found.flaws[at]) == essence(expected.flaws[at]));
  }
}

Code expected_code(const Bytes& file, u64 offset, u64 size) {
  if (offset + size > file.size()) return Code::kShortRead;
  const u8* const record = &file[offset];
  const u64 length = size - kFramingSize;
  if (masked_crc(record, 8) != load<u32>(record + 8)) return Code::kLengthCrc;
  if (load<u64>(record) != length) return Code::kLengthMismatch;
  const u8* const payload = record + kHeaderSize;
  return masked_crc(payload, length) == load<u32>(payload + length) ? Code::kOk : Code::kDataCrc;
}

// A pipe may lose intact records that it cannot go back to, but must pass no damaged one.
void check_pipe(const Bytes& file, const ScanOptions& options, u64 look_back) {
  StreamLike pipe(file, look_back);
  const Scan found = scan(pipe, options);
  const std::vector<u64> at = boundaries_of(found, file.size());
  auto flaw = found.flaws.begin();
  for (u64 record = 0; record < found.records; ++record) {
    if (flaw != found.flaws.end() && flaw->record == record) {
      ++flaw;
    } else {
      const Code code = expected_code(file, at[record], at[record + 1] - at[record]);
      CHECK(code == Code::kOk || (code == Code::kDataCrc && !options.verify));
    }
  }
}

// Gathers from the file, by a map or by reads.
void gather(int fd, size_t file_size, bool mapped, const Reads& reads, size_t rows) {
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  const u64 stamp = read_stamp(fd);
  const std::vector<i64> files(rows, 0);
  LocalFiles local({{path.c_str()}, &stamp, file_size, mapped ? ~0ull : 0, 0, 1});
  CHECK(local.gather(reads, files.data(), rows, LocalFiles::kUsual).empty());
}

// Each bit of `skipped` leaves out some records, and each of `misfit` gives some a wrong size.
void check_gather(const Bytes& file, int fd, const std::vector<u64>& boundaries, u8 skipped, u8 misfit) {
  std::vector<i64> offsets, starts, sizes;
  u64 total = 0;
  for (size_t record = 0; record < boundaries.size(); ++record) {  // the last lies past the end
    if (skipped >> record % 8 & 1) continue;
    const u64 offset = boundaries[record], end = boundaries[std::min(record + 1, boundaries.size() - 1)];
    offsets.push_back(offset);
    starts.push_back(total);
    total += sizes.emplace_back(std::max(kFramingSize, end - offset + (misfit >> record % 8 & 1)));
  }
  const size_t rows = sizes.size();
  for (int way = 0; way < 8; ++way) {
    const bool check = way & 1, mapped = way & 2, streaming = way & 4;
    if (streaming && !mapped) continue;
    Bytes buffer(total);
    std::vector<u32> status(rows);
    gather(fd, file.size(), mapped,
           {offsets.data(), starts.data(), sizes.data(), buffer.data(), status.data(), check, streaming},
           rows);
    for (size_t row = 0; row < rows; ++row) {
      const Code code = expected_code(file, offsets[row], sizes[row]);
      CHECK(status[row] == make_status(check || code == Code::kShortRead ? code : Code::kOk));
      if (code == Code::kShortRead) continue;
      CHECK(std::memcmp(&buffer[starts[row]], &file[offsets[row]], sizes[row]) == 0);
      CHECK(check_record(&buffer[starts[row]], sizes[row]) == make_status(code));
    }
  }
}

// Wherever a bypass leaves its hole, the string and the buffer together must be the record.
void check_bypass(const Bytes& file, int fd, i64 offset, i64 size, u64 string_size) {
  Bytes buffer(size), string(string_size);
  const i64 start = 0;
  i64 hole = -1;
  u32 status = 0;
  gather(fd, file.size(), offset % 2 == 0,
         {&offset, &start, &size, buffer.data(), &status, true, true, {string_size, string.data(), &hole}},
         1);
  const Code code = expected_code(file, offset, size);
  CHECK(status == make_status(code));
  if (code == Code::kShortRead) return;
  if (hole >= 0) std::copy(string.begin(), string.end(), buffer.begin() + hole);
  CHECK(std::equal(buffer.begin(), buffer.end(), file.begin() + offset));
}

}  // namespace

void fuzz_framing(Input input) {
  const Backend other_backend = input.one_of(backends());
  const u64 depth = input.below(3), threads = 2 + input.below(3), piece_size = 1 + input.below(1 << 16);
  const u64 piece_shift = input.below(16), max_flaws = input.byte(), look_back = input.below(1 << 16);
  const u8 skipped = input.byte(), misfit = input.byte(), mark_step = input.byte();
  const Bytes file = run_damage_program(input);
  const int fd = memfd_create("fuzz", 0);
  CHECK(fd >= 0 && write(fd, file.data(), file.size()) == static_cast<ssize_t>(file.size()));

  backend = backends().front();
  ScanOptions options;
  options.keep_offsets = true;
  FileLike plain(file);
  const std::vector<u64> boundaries = boundaries_of(scan(plain, options), file.size());

  options.verify = depth >= 1;
  options.examples = depth >= 2;
  const Scan expected = scan(plain, options);
  CHECK(boundaries_of(expected, file.size()) == boundaries);

  backend = other_backend;
  check_pipe(file, options, look_back);
  check_gather(file, fd, boundaries, skipped, misfit);
  for (size_t record = 0; record + 1 < boundaries.size(); ++record) {
    const u64 size = boundaries[record + 1] - boundaries[record] + (misfit >> record % 8 & 1);
    if (size < 512) continue;  // too small for a bypass
    // The five tags and lengths before an Example's only string.
    for (const u64 prefixes : {15, 20}) {
      check_bypass(file, fd, boundaries[record], size, size - kFramingSize - prefixes);
    }
  }

  options.max_flaws = max_flaws;
  StreamLike stream(file);
  for (u64 mark = 0; mark <= file.size(); mark += 1 + mark_step + mark / 4) stream.marks.push_back(mark);
  const Scan streamed = scan(stream, options);
  check_same(expected, streamed, max_flaws);
  CHECK(streamed.marked_records.size() == stream.marks.size());
  for (size_t at = 0; at < stream.marks.size(); ++at) {
    const auto after = std::upper_bound(boundaries.begin(), boundaries.end(), stream.marks[at]);
    CHECK(streamed.marked_records[at] + 1 == static_cast<u64>(after - boundaries.begin()));
  }

  options.threads = static_cast<unsigned>(threads);
  options.piece_size = std::max<u64>(piece_size >> piece_shift, 1 + file.size() / 512);
  FileSource pieces(fd, file.size());
  check_same(expected, scan(pieces, options), max_flaws);
  close(fd);
}

}  // namespace tfr
