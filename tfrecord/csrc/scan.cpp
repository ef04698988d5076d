#include "scan.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>

namespace tfr {
namespace {

// A chain of flawless records that a thread followed from the first header in its piece. That header may lie
// inside a payload, so a run counts only if the chain from the start of the file arrives exactly at it.
struct Run {
  u64 begin = 0, records = 0;
  u32 first_crc = 0;
  Record last{Record::kWhole, 0};
  std::vector<u64> offsets;
  std::vector<u32> crcs;
};

// With a `stride`, the header is looked for only where it would be if all records had that size.
Run follow(Prober& prober, u64 begin, u64 end, u64 stride, const ScanOptions& options) {
  if (stride != 0) begin += (stride - begin % stride) % stride;
  // Where headers are this rare, hopping is cheaper than looking for one.
  const u64 search_limit = stride != 0 ? 1 : options.verify ? options.piece_size : 256 << 10;
  Run run;
  const std::optional<u64> header = prober.find_header(begin, std::min(end, begin + search_limit));
  if (!header) return run;
  run.last.checked = options.verify;
  const auto add = [&](u64 offset, u64 length, u32 crc) {
    if (options.keep_offsets) {
      run.offsets.push_back(offset);
      run.crcs.push_back(crc);
    }
    ++run.records;
    run.last.offset = offset;
    run.last.length = length;
    run.last.stored_crc = run.last.computed_crc = crc;
  };
  for (u64 offset = run.begin = *header; offset < end; offset = run.last.end()) {
    const Record record = prober.probe(offset, options.verify, end + options.piece_size);
    if (record.state != Record::kWhole || record.fails_crc() || record.bad_example) break;
    if (run.records == 0) {
      run.first_crc = record.stored_crc;
      // Growing would cost tiny records a third of their time.
      const u64 likely = options.keep_offsets ? (end - offset) / (record.end() - offset) * 5 / 4 + 1 : 0;
      run.offsets.reserve(std::min<u64>(likely, 1 << 18));
      run.crcs.reserve(run.offsets.capacity());
    }
    add(offset, record.length, record.stored_crc);
    prober.skim(record.end(), end, options.verify, add);
  }
  return run;
}

std::vector<Run> follow_pieces(Source& source, u64 stride, const ScanOptions& options) {
  struct Abandoned {};
  const u64 size = source.size(), piece_size = options.piece_size;
  if (size <= std::min<u64>(piece_size, BlockReader::kMaxBlockSize)) return {};

  std::vector<Run> runs((size + piece_size - 1) / piece_size);
  std::atomic<size_t> next_piece{0};
  std::atomic<bool> abandoned{false};
  const auto work = [&](const std::function<void(u64)>& on_read) {
    Prober prober(source, options.examples, on_read);
    for (size_t piece; (piece = next_piece++) < runs.size();) {
      runs[piece] =
          follow(prober, piece * piece_size, std::min(size, (piece + 1) * piece_size), stride, options);
    }
  };
  const auto help = [&] {
    try {
      work([&](u64) {
        if (abandoned) throw Abandoned{};
      });
    } catch (...) {
      // The piece stays empty, so the caller reads it and meets the error itself.
    }
  };

  std::vector<std::thread> helpers;
  std::exception_ptr error;
  try {
    while (helpers.size() + 1 < std::min<size_t>(options.threads, runs.size())) helpers.emplace_back(help);
  } catch (const std::system_error&) {
    // Fewer threads will do.
  }
  try {
    work(options.on_progress);
  } catch (const std::exception&) {
    error = std::current_exception();
    abandoned = true;
  }
  for (std::thread& helper : helpers) helper.join();
  if (error) std::rethrow_exception(error);
  return runs;
}

// When payloads are not read, a search between large records costs more than it gains. They are often tensors
// of one size, though. Gives 0 where a search pays.
u64 guess_stride(Prober& prober, const ScanOptions& options) {
  if (options.verify) return 0;
  const Record first = prober.probe(0, false);
  return first.state == Record::kWhole && first.length >= 512 << 10 ? first.end() : 0;
}

class Scanner {
 public:
  Scanner(Source& source, const ScanOptions& options)
      : source_(source), options_(options), prober_(source, options.examples, options.on_progress) {}

  Scan run() && {
    std::vector<Run> runs;
    if (source_.concurrent()) runs = follow_pieces(source_, guess_stride(prober_, options_), options_);
    auto run = runs.begin();
    for (std::optional<u64> offset = 0; offset;) {
      while (run != runs.end() && (run->records == 0 || run->begin < *offset)) ++run;
      offset = run != runs.end() && run->begin == *offset ? adopt(*run) : step(*offset);
    }
    scan_.size = source_.size();
    resolve_marks(scan_.size);
    scan_.marked_records.resize(source_.marks.size(), scan_.records);
    return std::move(scan_);
  }

 private:
  u64 adopt(Run& run) {
    settle_previous();
    note_crcs(run.first_crc, run.last.stored_crc);
    scan_.records += run.records;
    scan_.offsets.push_back(std::move(run.offsets));
    scan_.crcs.push_back(std::move(run.crcs));
    previous_ = run.last;
    return run.last.end();
  }

  // Takes in what lies at `offset`, and says where the next record should start, if anywhere.
  std::optional<u64> step(u64 offset) {
    Record record = prober_.probe(offset, options_.verify);
    const bool broken = record.state == Record::kWhole && is_broken_off(record);
    if (record.state == Record::kWhole && !broken) return accept(record);
    if (record.state == Record::kEndOfData) {
      settle_previous();
      return std::nullopt;
    }

    // The chain breaks. If the record that led here fails its CRC, then it lost or gained bytes: the damage
    // starts with it, and the next record may start inside it.
    const bool header_is_sound = broken || record.state == Record::kCutPayload;
    scan_.saw_header |= header_is_sound;
    if (!header_is_sound && previous_ && !previous_->checked && previous_->offset >= source_.earliest()) {
      previous_ = prober_.probe(previous_->offset, true);
    }
    Flaw flaw{record, 0, 0, record.state == Record::kBadHeader && record.stored_crc == 0};
    if (!header_is_sound && previous_ && previous_->fails_crc()) {
      flaw.first = *previous_;
      previous_.reset();
    } else {
      begin_record(offset, 0);
    }
    flaw.record = scan_.records - 1;

    const std::optional<Record> intact = find_intact(flaw.first.offset + 1);
    flaw.end = intact ? intact->offset : source_.size();
    report(flaw);
    return intact ? std::optional(accept(*intact)) : std::nullopt;
  }

  // A record that runs over a break in the stream may lead to a sound header by chance. If the break took
  // only its last byte, it may even pass its CRC with the next record's first.
  bool is_broken_off(Record& record) {
    const std::vector<u64>& marks = source_.marks;
    const auto next = std::upper_bound(marks.begin(), marks.end(), record.offset);
    if (!source_.marks_are_breaks || next == marks.end() || *next >= record.end()) return false;
    if (record.offset < source_.earliest()) return false;
    const u64 mark = *next;
    record = prober_.probe(record.offset, true);
    if (record.fails_crc()) return true;
    if (mark < source_.earliest() || !prober_.find_header(mark, mark + 1)) return false;
    record.state = Record::kCutPayload;
    return true;
  }

  std::optional<Record> find_intact(u64 from) {
    while (const auto header = prober_.find_header(std::max(from, source_.earliest()), kUnknownSize)) {
      scan_.saw_header = true;
      const Record record = prober_.probe(*header, true);
      if (record.state == Record::kWhole && !record.fails_crc()) return record;
      from = *header + 1;
    }
    return std::nullopt;
  }

  u64 accept(const Record& record) {
    begin_record(record.offset, record.stored_crc);
    note_crcs(record.stored_crc, record.stored_crc);
    previous_ = record;
    return record.end();
  }

  void begin_record(u64 offset, u32 crc) {
    constexpr size_t kChunk = 1 << 16;
    settle_previous();
    resolve_marks(offset);
    ++scan_.records;
    if (!options_.keep_offsets) return;
    if (scan_.offsets.empty() || scan_.offsets.back().size() >= kChunk) {
      scan_.offsets.emplace_back();
      scan_.crcs.emplace_back();
    }
    scan_.offsets.back().push_back(offset);
    scan_.crcs.back().push_back(crc);
  }

  // A record's own faults are reported only once it is known to end where its header says.
  void settle_previous() {
    if (previous_ && (previous_->fails_crc() || previous_->bad_example)) {
      report({*previous_, previous_->end(), scan_.records - 1, false});
    }
    previous_.reset();
  }

  void report(const Flaw& flaw) {
    if (scan_.flaw_count++ < options_.max_flaws) scan_.flaws.push_back(flaw);
  }

  void note_crcs(u32 first, u32 last) {
    if (!saw_whole_record_) scan_.first_crc = first;
    scan_.last_crc = last;
    scan_.saw_header = saw_whole_record_ = true;
  }

  void resolve_marks(u64 before) {
    std::vector<u64>& resolved = scan_.marked_records;
    while (resolved.size() < source_.marks.size() && source_.marks[resolved.size()] < before) {
      resolved.push_back(scan_.records - 1);
    }
  }

  Source& source_;
  const ScanOptions& options_;
  Prober prober_;
  Scan scan_;
  std::optional<Record> previous_;
  bool saw_whole_record_ = false;
};

}  // namespace

Scan scan(Source& source, const ScanOptions& options) { return Scanner(source, options).run(); }

}  // namespace tfr
