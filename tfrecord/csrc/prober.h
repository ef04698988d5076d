// Looks at single records of a source: the one at an offset, or the next after it.
#pragma once

#include <optional>

#include "backend.h"
#include "source.h"

namespace tfr {

struct Record {
  enum State { kWhole, kEndOfData, kCutHeader, kBadHeader, kCutPayload };

  State state;
  u64 offset;
  u64 length = 0;                        // as the header gives it
  u32 stored_crc = 0, computed_crc = 0;  // of the payload once the header is sound, else of the length
  bool checked = false;
  bool bad_example = false;

  u64 payload() const { return offset + kHeaderSize; }
  u64 end() const { return offset + kFramingSize + length; }
  bool fails_crc() const { return checked && stored_crc != computed_crc; }
};

// The CRC of any range in constant time, from the CRCs of a rising series of prefixes. Recovery meets ranges
// that overlap, and checksumming each afresh would take quadratic time.
class PrefixCrcs {
 public:
  PrefixCrcs(Source& source, const std::function<void(u64)>& on_read) : reader_(source, on_read) {}

  // Calls must come with `begin` rising. Gives nothing if the data ends before `end`.
  std::optional<u32> of(u64 begin, u64 end);

 private:
  std::optional<u32> up_to(u64 offset);

  BlockReader reader_;
  u64 origin_ = 0, stride_ = 0;
  std::vector<u32> crcs_;  // crcs_[i] covers i strides from the origin
};

class Prober {
 public:
  Prober(Source& source, bool parse_examples, std::function<void(u64)> on_read)
      : source_(source), parse_examples_(parse_examples), on_read_(on_read), reader_(source, on_read) {}

  // A payload is not touched unless `verify` is set, and never if it would end after `limit`.
  Record probe(u64 offset, bool verify, u64 limit = kUnknownSize);

  // The short way over small records. Calls visit(offset, length, CRC) for each flawless one that follows
  // `offset`, while they start before `end` and lie in the block at hand.
  template <class Visit>
  void skim(u64 offset, u64 end, bool verify, Visit visit) {
    if (parse_examples_) return;
    for (Span rest = reader_.view(offset, 0); offset < end && rest.size() >= kFramingSize;) {
      const u64 length = load<u64>(rest.begin);
      if (length > rest.size() - kFramingSize || !header_is_sound(rest.begin)) return;
      const u32 crc = load<u32>(rest.begin + kHeaderSize + length);
      if (verify && mask_crc(crc32c(rest.begin + kHeaderSize, length)) != crc) return;
      visit(offset, length, crc);
      offset += kFramingSize + length, rest.begin += kFramingSize + length;
    }
  }

  // The first offset in [begin, end) that holds a sound header.
  std::optional<u64> find_header(u64 begin, u64 end);

  u64 size() const { return reader_.size(); }

 private:
  bool check_payload(Record& record);
  bool read_payload(Record& record);

  Source& source_;
  const bool parse_examples_;
  const std::function<void(u64)> on_read_;
  BlockReader reader_;
  u64 checksummed_to_ = 0;
  std::optional<PrefixCrcs> prefixes_;
};

}  // namespace tfr
