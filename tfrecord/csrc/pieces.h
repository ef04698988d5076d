// Rows that are made of pieces of records: packed tokens, and windows of steps.
//
// One pass notes how many values each key has in each record. In a large record it also sets marks between
// the values, each with the payload's CRC up to there. The bytes between any two marks can then be checked
// alone, by continuing the first mark's CRC, so a piece reads little more than it uses.
//
// A row travels as a bundle: one framed record whose payload lists its pieces and then holds them. A piece is
// a whole record, or a small Example of the keys that are read, each cut down to the piece's steps. So the
// stages between reading and decoding treat a row as they treat any record, and the usual specs decode a
// piece.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bytes.h"
#include "table.h"
#include "wire.h"

namespace tfr {

// How a key's values lie in a record. The first four are those of Kind.
enum class Form : u32 { kEmpty, kStrings, kFloats, kIntegers, kSteps, kOneString };

// Entry and Mark are stored in files; tfrecord/read/rows/measures.py is their Python side.
struct Entry {
  u32 record;
  u32 key;  // 0, the empty name, for a record that could not be measured
  Form form;
  u32 count;  // of values, strings or steps; for kOneString, of bytes
  u32 marks;  // how many of the following ones are this entry's
};

struct Mark {
  u32 count;   // of the values before it
  u32 offset;  // in the framed record
  u32 crc;     // of the payload up to there
};

// The pass over one file.
class Measurer {
 public:
  // `payload` has passed its CRC, or is null.
  void add(Span payload);

  std::vector<std::string> names{""};  // of the keys, each after a byte with its Section
  std::vector<Entry> entries;
  std::vector<Mark> marks;

 private:
  bool add_section(Span payload, Section section);
  void set_marks(Span payload, size_t first_entry);

  u32 records_ = 0;
  std::unordered_map<std::string, u32> numbers_;
  std::vector<Span> contents_;  // of this record's entries; null if the values are not in one stretch
};

// A key that a piece needs. With the form kEmpty, or in an entry of another form, all of it is read.
struct WantedKey {
  std::string name;  // as in Measurer
  Form form;
  u64 per_step;  // of an entry's count
  u64 max_steps;
};

struct Piece {
  i64 row;
  i64 record;  // its id in the view that was cut
  i64 start, count;
  i64 steps;                        // of the whole record
  i64 address, file, offset, size;  // of the record
};

// The marks of the wanted keys in a view's large records.
struct Marks {
  // Throws std::invalid_argument unless the marks fit their entries.
  Marks(std::vector<WantedKey> keys, std::vector<i64> addresses, std::vector<Entry> entries,
        std::vector<Mark> marks);

  std::vector<WantedKey> keys;
  std::vector<i64> addresses;  // of each entry's record, in rising order
  std::vector<Entry> entries;
  std::vector<size_t> firsts;  // of each entry's marks
  std::vector<Mark> marks;
};

struct Read {
  i64 file, offset, size;
  i64 start;  // in the buffer
};

// Makes the bundles of some rows. The pieces come in the order of their rows, and each row has one at least.
class Bundler {
 public:
  Bundler(const Marks& marks, std::vector<Piece> pieces);

  std::vector<i64> sizes;   // of each row's bundle
  std::vector<Read> reads;  // as they were last planned; each is as long as an empty record at least

  // Plans reads straight into the bundles, which start at `starts`. They may overlap in the files.
  void read_in_place(const i64* starts);

  // Plans reads that lie end to end in a buffer of their own, in stored order. No two overlap.
  void read_apart();

  // `bytes` is the buffer of the reads. Each bundle gets the status of its first piece that fails.
  // Unless `seals`, its own CRC is not written.
  void write(const u8* bytes, const u32* read_status, u8* out, const i64* starts, u32* status,
             bool seals) const;

 private:
  // A whole record, or the part of one key between two marks.
  struct Excerpt {
    size_t piece;
    i64 offset, size;  // in the piece's file
    i64 end;           // of its room in the bundle
    const Entry* entry = nullptr;
    const Mark *first = nullptr, *last = nullptr;
    u32 first_used = 0, last_used = 0;  // of the values
    size_t read = 0;
    i64 start = 0;  // in the buffer of the reads
  };

  void add_excerpt(size_t piece, size_t entry);
  Read widened(const Excerpt& excerpt) const;
  u8* write_key(const Excerpt& excerpt, const u8* bytes, u8* out) const;

  const Marks& marks_;
  std::vector<Piece> pieces_;
  std::vector<Excerpt> excerpts_;
};

// A piece in its bundle.
struct Bundled {
  i64 row, record, start, count, steps;
  i64 is_whole;      // it is the stored record, so no key is cut
  i64 offset, size;  // of its framed record: in the bundle, and once that is opened, in the buffer
};

// Appends the pieces of the framed bundle at buffer[start]. Returns false if it is none.
bool open_bundle(const u8* buffer, i64 start, i64 size, i64 row, std::vector<Bundled>& pieces);

// The short way to a piece's steps of `per_step` numbers: it decodes no others, and writes them straight to
// their row. It may write up to `limit`. Returns false for any but the usual encoding, and for any error.
bool decode_steps(const u8* buffer, const Bundled& piece, std::string_view key, Dtype dtype, u64 per_step,
                  u8* out, const u8* limit);

// Gives each length the number of its row: the first of the last `open_rows` rows in which it fits.
void fit_lengths(const i64* lengths, size_t count, i64 room, size_t open_rows, i64* rows);

}  // namespace tfr
