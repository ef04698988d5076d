// A scan against the framing rule, written out plainly and with no care for speed.
#include "damage_program.h"
#include "sources.h"
#include "well_formed.h"

namespace tfr {
namespace {

enum class Outcome { kIntact, kBadExample, kFailsCrc, kBreak };

struct Region {
  u64 offset;
  Outcome outcome;
};

class FramingRule {
 public:
  explicit FramingRule(const Bytes& file) : data_(file.data()), size_(file.size()) {}

  std::vector<Region> regions() const {
    std::vector<Region> found;
    for (u64 at = 0; at < size_;) {
      if (is_intact(at)) {
        const bool parses = is_example(Span{data_ + at + kHeaderSize, data_ + end(at) - kFooterSize});
        found.push_back({at, parses ? Outcome::kIntact : Outcome::kBadExample});
        at = end(at);
      } else if (is_whole(at) && (end(at) == size_ || is_sound(end(at)))) {
        // A sound header that leads to a sound header, or to the end, is one record whatever it holds.
        found.push_back({at, Outcome::kFailsCrc});
        at = end(at);
      } else {
        found.push_back({at, Outcome::kBreak});
        do ++at;
        while (at < size_ && !is_intact(at));
      }
    }
    return found;
  }

 private:
  u64 length(u64 at) const { return load<u64>(data_ + at); }
  u64 end(u64 at) const { return at + kFramingSize + length(at); }
  bool holds(u64 at, u64 size) const { return masked_crc(data_ + at, size) == load<u32>(data_ + at + size); }
  bool is_sound(u64 at) const { return size_ - at >= kHeaderSize && holds(at, 8); }
  bool is_whole(u64 at) const {
    return size_ - at >= kFramingSize && length(at) <= size_ - at - kFramingSize && is_sound(at);
  }
  bool is_intact(u64 at) const { return is_whole(at) && holds(at + kHeaderSize, length(at)); }

  const u8* const data_;
  const u64 size_;
};

void compare(Source&& source, const ScanOptions& options, const std::vector<Region>& regions, u64 size) {
  const Scan found = scan(source, options);
  const std::vector<u64> boundaries = boundaries_of(found, size);
  CHECK(found.records == regions.size() && found.flaw_count == found.flaws.size());
  auto flaw = found.flaws.begin();
  for (u64 record = 0; record < regions.size(); ++record) {
    const auto [offset, outcome] = regions[record];
    CHECK(boundaries[record] == offset);
    const bool expected = outcome == Outcome::kBreak || (outcome == Outcome::kFailsCrc && options.verify) ||
                          (outcome == Outcome::kBadExample && options.examples);
    CHECK(expected == (flaw != found.flaws.end() && flaw->record == record));
    if (!expected) continue;
    const Record& first = flaw++->first;
    CHECK((first.state == Record::kWhole && !first.fails_crc()) == (outcome == Outcome::kBadExample));
  }
}

}  // namespace

void fuzz_recovery(Input input) {
  backend = input.one_of(backends());
  ScanOptions options;
  options.keep_offsets = true;
  const Bytes file = run_damage_program(input);
  const std::vector<Region> regions = FramingRule(file).regions();
  for (const int depth : {0, 1, 2}) {
    options.verify = depth >= 1;
    options.examples = depth >= 2;
    compare(FileLike(file), options, regions, file.size());
    compare(StreamLike(file), options, regions, file.size());
  }
}

}  // namespace tfr
