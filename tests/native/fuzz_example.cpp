// The decoder on every back end, and the well-formedness check, against a plain parser.
#include <algorithm>
#include <random>

#include "decoder.h"
#include "numbers.h"
#include "plain_example.h"
#include "well_formed.h"

namespace tfr {
namespace {

// seeds.py knows these, and the markup.
const std::string kKeys[] = {"a",
                             "",
                             "8 bytes.",
                             "the same but for 1 in the middle",
                             "the same but for 2 in the middle",
                             "sixteen bytes: 1",
                             "eleven is 1"};
constexpr u64 kCounts[] = {1, 1, 1, 2, 3, 4, 17, 600};
enum Markup : u8 { kOpen1 = 0xf1, kOpen2, kOpen3, kClose, kRepeat, kLiteral };

// Most mutations of raw protobuf break an enclosing length. Here fields are bracketed, and lengths worked
// out.
Bytes expand(Input& input, int depth = 0) {
  Bytes bytes;
  while (!input.empty()) {
    const u8 byte = input.byte();
    if (byte == kClose && depth > 0) break;
    if (byte >= kOpen1 && byte <= kOpen3 && depth < 8) {
      const Bytes content = expand(input, depth + 1);
      bytes.push_back(static_cast<u8>(make_tag(byte - kOpen1 + 1)));
      size_t size = content.size();
      for (; size >= 0x80; size >>= 7) bytes.push_back(static_cast<u8>(size | 0x80));
      bytes.push_back(static_cast<u8>(size));
      bytes.insert(bytes.end(), content.begin(), content.end());
    } else if (byte == kRepeat) {
      const size_t period = 1 + input.below(16), times = input.byte();
      if (period > bytes.size() || bytes.size() > 4096) continue;
      for (size_t more = period * times; more > 0; --more) bytes.push_back(bytes[bytes.size() - period]);
    } else {
      bytes.push_back(byte == kLiteral ? input.byte() : byte);
    }
  }
  return bytes;
}

// Any column that tfrecord/schema could ask for.
Column choose_column(Input& input) {
  Column column{};
  column.key = static_cast<u32>(input.below(std::size(kKeys)));
  column.content = static_cast<Content>(input.below(7));
  const u8 dtype = input.byte();
  column.dtype = column.content == Content::kIntegers ? static_cast<Dtype>(dtype % 9)
                 : column.content == Content::kFloats ? static_cast<Dtype>(9 + dtype % 3)
                 : column.content == Content::kHashes || column.content == Content::kCount ? Dtype::kI64
                                                                                           : Dtype::kU8;
  column.rule = static_cast<Rule>(input.below(column.content == Content::kRaw ? 3 : 4));
  column.count = input.one_of(kCounts);
  const u8 flags = input.byte();
  column.parameter = 1 + (flags >> 3 & 3);
  column.max_steps = flags >> 5 < 3 ? 1 + (flags >> 5) : kNone;
  column.sequence = flags & 1 && column.content != Content::kCount;
  if (column.content == Content::kCount) {
    column.rule = Rule::kExactly;
    column.count = 1;
  }
  column.default_offset = flags & 2 ? 0 : kNone;
  const bool dense =
      flags & 4 && !column.sequence && column.rule != Rule::kMultiple && column.rule != Rule::kUpTo;
  column.row_size = dense ? column.count * value_size(column) : 0;
  if (column.sequence) column.key += std::size(kKeys);
  return column;
}

struct Outcome {
  u32 status = 0;
  Bytes values, lengths, steps;

  bool operator==(const Outcome& other) const {
    return values == other.values && lengths == other.lengths && steps == other.steps;
  }
};

constexpr u8 kDefaultByte = 0xdd;

// Decodes the rows whose status is 0. The outcome has the values of those rows alone.
Outcome decode(const Decoder& decoder, const Column& column, const Batch& batch, u32* status) {
  Bytes dense(batch.rows * column.row_size);
  u8* const output = dense.data();
  RaggedOutput ragged;
  decoder.decode(batch, status, &output, &ragged);
  const auto bytes_of = [](const ByteVector& bytes) {
    return Bytes(bytes.data(), bytes.data() + bytes.size());
  };
  Outcome outcome{0, bytes_of(ragged.values), bytes_of(ragged.lengths), bytes_of(ragged.steps)};
  for (size_t row = 0; row < batch.rows; ++row) {
    if (status[row] == 0)
      outcome.values.insert(outcome.values.end(), output + row * column.row_size,
                            output + (row + 1) * column.row_size);
  }
  return outcome;
}

void append(Bytes& bytes, u64 value, u64 size = 8) {
  for (; size > 0; --size, value >>= 8) bytes.push_back(static_cast<u8>(value));
}

bool fits(u64 value, Dtype dtype) {
  if (dtype == Dtype::kBool) return value <= 1;
  const bool is_signed = static_cast<int>(dtype) % 2 == 1;
  const u64 bits = 8 * item_size(dtype);
  if (bits == 64) return is_signed || value >> 63 == 0;
  return (is_signed ? value + (1ull << (bits - 1)) : value) >> bits == 0;
}

Code expect_list(const Column& column, const plain::Feature& feature, const u8* buffer, Bytes& values) {
  if (feature.kind == kNoKind) {
    if (column.default_offset == kNone) return code_if_absent(column);
    values.insert(values.end(), column.count * value_size(column), kDefaultByte);
    return Code::kOk;
  }
  if (column.content == Content::kCount) {
    append(values, feature.strings.size() + feature.numbers.size());
    return Code::kOk;
  }
  if (feature.kind != kind_of(column.content)) return Code::kWrongKind;
  const bool raw = column.content == Content::kRaw;
  if (raw && feature.strings.size() != 1) return Code::kWrongCount;
  const u64 count = raw ? feature.strings[0].size() : feature.strings.size() + feature.numbers.size();
  if (!count_fits(column, count)) return Code::kWrongCount;
  for (u64 at = 0; at < (column.rule == Rule::kMultiple ? count : std::min(count, column.count)); ++at) {
    if (raw) {
      values.push_back(feature.strings[0][at]);
    } else if (column.content == Content::kHashes) {
      const auto& string = feature.strings[at];
      append(values, crc32c_portable(0, reinterpret_cast<const u8*>(string.data()), string.size()) %
                         column.parameter);
    } else if (column.content == Content::kItems) {
      if (feature.strings[at].size() != column.parameter) return Code::kWrongSize;
      values.insert(values.end(), feature.strings[at].begin(), feature.strings[at].end());
    } else if (column.content == Content::kStrings) {
      append(values, reinterpret_cast<const u8*>(feature.strings[at].data()) - buffer);
      append(values, feature.strings[at].size());
    } else {
      u64 value = feature.numbers[at];
      if (column.content == Content::kIntegers && !fits(value, column.dtype)) return Code::kOutOfRange;
      if (column.dtype == Dtype::kF16) {
        const bool is_finite = (value & 0x7f800000) != 0x7f800000;
        value = float_to_half(static_cast<u32>(value));
        if (is_finite && (value & 0x7fff) == 0x7c00) return Code::kOutOfRange;
      }
      if (column.dtype == Dtype::kF64) value = float_to_double(static_cast<u32>(value));
      append(values, value, value_size(column));
    }
  }
  return Code::kOk;
}

Outcome expect(const Column& column, const plain::Example& example, const u8* buffer) {
  const auto& section = example.sections[column.sequence];
  const auto entry = section.find(kKeys[column.key % std::size(kKeys)]);
  const std::vector<plain::Feature> absent(!column.sequence);
  auto steps = entry == section.end() ? absent : entry->second;
  if (steps.size() > column.max_steps) steps.resize(column.max_steps);
  Outcome outcome;
  const auto& other = example.sections[!column.sequence];
  if (const auto misplaced = other.find(kKeys[column.key % std::size(kKeys)]);
      entry == section.end() && misplaced != other.end()) {
    if (column.content != Content::kCount) return {make_status(Code::kWrongHalf), {}, {}, {}};
    append(outcome.values, misplaced->second.size());
    if (column.row_size == 0) append(outcome.lengths, 1);
    return outcome;
  }
  for (const plain::Feature& feature : steps) {
    const size_t before = outcome.values.size();
    outcome.status = make_status(expect_list(column, feature, buffer, outcome.values));
    if (outcome.status != 0) break;
    if (column.row_size == 0) append(outcome.lengths, (outcome.values.size() - before) / value_size(column));
  }
  if (column.sequence) append(outcome.steps, steps.size());
  return outcome;
}

Decoder make_decoder(const Column& column) {
  std::vector<Key> keys;
  for (const u32 section : {kContext, kFeatureLists}) {
    for (const std::string& key : kKeys) keys.emplace_back(section, key);
  }
  return Decoder(keys, {column}, std::string(column.count * value_size(column), char(kDefaultByte)));
}

// What one row should give.
Outcome expect(const Column& column, const Batch& row) {
  const Span payload{row.buffer + *row.starts + kHeaderSize,
                     row.buffer + *row.starts + *row.sizes - kFooterSize};
  const plain::Example example({reinterpret_cast<const char*>(payload.begin), payload.size()});
  const Bytes alone(payload.begin, payload.end);
  CHECK(is_example(Span{alone.data(), alone.data() + alone.size()}) == example.well_formed);
  if (example.well_formed) return expect(column, example, row.buffer);
  for (const Section section : {kContext, kFeatureLists}) {
    if (!for_each_entry(payload, section, [](Span, Message) {}))
      return {make_status(Code::kBadExample), {}, {}, {}};
  }
  // Of malformed values the decoder reads only what it needs, so there its ways need only agree.
  u32 status = 0;
  backend = backends().back();
  Outcome outcome = decode(make_decoder(column), column, row, &status);
  outcome.status = status;
  return outcome;
}

}  // namespace

// The rows of a batch are one payload, perhaps with a byte changed, so that they nearly share a layout.
void fuzz_example(Input input) {
  const Column column = choose_column(input);
  std::minstd_rand changes(1 + input.byte());
  const size_t variants = 1 + input.below(4), rows = 1 + input.below(40);
  const Bytes payload = expand(input);
  const size_t size = payload.size() + kFramingSize;
  Bytes buffer(variants * size);  // no more bytes, so that ASan sees a read beyond it

  const std::vector<i64> sizes(rows, static_cast<i64>(size));
  std::vector<Outcome> alone;
  for (i64 start = 0; alone.size() < variants; start += sizes[0]) {
    u8* const copy = &buffer[start + kHeaderSize];
    std::copy(payload.begin(), payload.end(), copy);
    if (start != 0 && !payload.empty()) copy[changes() % payload.size()] ^= 1 << changes() % 8;
    alone.push_back(expect(column, {buffer.data(), &start, sizes.data(), 1}));
  }

  std::vector<i64> starts;
  std::vector<u32> statuses;
  Outcome together;
  while (starts.size() < rows) {
    const size_t variant = changes() % variants;
    starts.push_back(static_cast<i64>(variant * size));
    statuses.push_back(alone[variant].status);
    if (alone[variant].status != 0) continue;
    for (const auto part : {&Outcome::values, &Outcome::lengths, &Outcome::steps})
      (together.*part)
          .insert((together.*part).end(), (alone[variant].*part).begin(), (alone[variant].*part).end());
  }

  const Decoder decoder = make_decoder(column);
  const Batch batch{buffer.data(), starts.data(), sizes.data(), rows};
  for (const Backend& each : tested_backends()) {
    backend = each;
    std::vector<u32> status(rows);
    decode(decoder, column, batch, status.data());
    CHECK(status == statuses);
    CHECK(decode(decoder, column, batch, status.data()) == together);
  }
}

}  // namespace tfr
