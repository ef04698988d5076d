// Rows that are made of pieces of records: packed tokens, and windows of steps.
//
// One pass notes how many values each key has in each record. In a large record it also sets marks between
// the values, each with the payload's CRC up to there. The bytes between any two marks can then be checked
// alone, by continuing the first mark's CRC, so a piece reads little more than it uses.
//
// A row travels as a bundle: one framed record whose payload holds its pieces. A piece is a whole record, or
// a small Example of the keys that are read, each cut down to the piece's steps. So the stages between
// reading and decoding treat a row as they treat any record, and the usual specs decode a piece.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "bytes.h"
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
  i64 address, file, offset, size;  // of the record; in an opened bundle, the last two are in the buffer
};

// The keys that a view's pieces need, and their marks in its large records.
class Marks {
 public:
  // The keys are `common` if every record is read for just these. Throws std::invalid_argument.
  Marks(std::vector<WantedKey> keys, bool common, std::vector<i64> addresses, std::vector<Entry> entries,
        std::vector<Mark> marks);

  // The most that cutting a record without marks adds to its size, or 0 if it stays whole.
  i64 room_to_cut(const Piece& piece) const { return piece.count == piece.steps ? 0 : room_to_cut_; }
  const WantedKey* find_common(Section section, Span name) const;

  std::vector<WantedKey> keys;
  std::vector<i64> addresses;  // of each entry's record, in rising order
  std::vector<Entry> entries;
  std::vector<size_t> firsts;  // of each entry's marks
  std::vector<Mark> marks;

 private:
  i64 room_to_cut_ = 0;
};

struct Stretch {
  i64 file, offset, size;
};

// Makes the bundles of some rows. The pieces come in the order of their rows, and each row has one at least.
class Bundler {
 public:
  Bundler(const Marks& marks, std::vector<Piece> pieces);

  std::vector<i64> sizes;      // of each row's bundle
  std::vector<Stretch> reads;  // in stored order; no two overlap

  // `bytes` has the reads end to end. Each bundle gets the status of its first piece that fails.
  void write(const u8* bytes, const u32* read_status, u8* out, const i64* starts, u32* status) const;

 private:
  // A whole record, or the part of one key between two marks.
  struct Excerpt {
    Stretch stretch;
    size_t piece;
    const Entry* entry = nullptr;
    const Mark *first = nullptr, *last = nullptr;
    u32 begin = 0, end = 0;  // of the values that are used
    size_t read = 0;
    i64 start = 0;  // among the bytes of all the reads
  };

  void add_excerpt(size_t piece, size_t entry);
  void merge_reads();
  u8* write_key(const Excerpt& excerpt, const u8* bytes, u8* out) const;
  u8* write_cut(const Piece& piece, Span payload, u8* out, const u8* limit) const;

  const Marks& marks_;
  std::vector<Piece> pieces_;
  std::vector<Excerpt> excerpts_;
};

// Appends the pieces of the framed bundle at buffer[start]. Returns false if it is none.
bool open_bundle(const u8* buffer, i64 start, i64 size, i64 row, std::vector<Piece>& pieces);

// Gives each length the number of its row: the first of the last `open_rows` rows in which it fits.
void fit_lengths(const i64* lengths, size_t count, i64 room, size_t open_rows, i64* rows);

}  // namespace tfr
