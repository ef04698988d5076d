// A piece has its record's own values, or a status. No record, damage or mark leads outside a buffer.
#include <optional>
#include <stdexcept>

#include "fuzz.h"
#include "gather.h"
#include "pieces.h"

namespace tfr {
namespace {

Bytes operator+(Bytes first, const Bytes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Bytes varint(u64 value) {
  Bytes bytes;
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<u8>(value | 0x80));
  bytes.push_back(static_cast<u8>(value));
  return bytes;
}

Bytes field(u32 number, const Bytes& content) {
  return varint(make_tag(number)) + varint(content.size()) + content;
}

Section section_of(Form form) { return form == Form::kSteps ? kFeatureLists : kContext; }
u64 value_at(u64 step) { return step * 0x9e3779b97f4a7c15 >> step % 64; }

// A map that has these steps under the key "x".
Bytes encode(Form form, u64 first, u64 count) {
  Bytes values;
  for (u64 step = first; step < first + count; ++step) {
    const Bytes number = varint(value_at(step));
    const Bytes own = form == Form::kIntegers    ? number
                      : form == Form::kFloats    ? Bytes(4, number[0])
                      : form == Form::kOneString ? Bytes{number[0]}
                      : form == Form::kStrings   ? field(1, number)
                                                 : field(1, field(kInt64List, field(1, number)));
    values.insert(values.end(), own.begin(), own.end());
  }
  const Bytes value = form == Form::kSteps       ? values
                      : form == Form::kStrings   ? field(kBytesList, values)
                      : form == Form::kOneString ? field(kBytesList, field(1, values))
                                                 : field(static_cast<u32>(form), field(1, values));
  return field(section_of(form), field(1, field(1, {'x'}) + field(2, value)));
}

// The runs of the key "x" end to end, or its steps.
Bytes content_of(Span payload, Form form) {
  Bytes content;
  const auto add = [&](Span run) { return content.insert(content.end(), run.begin, run.end), true; };
  CHECK(for_each_entry(payload, section_of(form), [&](Span key, Message message) {
    Values values;
    if (key.size() != 1) return;
    CHECK(form == Form::kSteps ? for_each_step(message, [&](Message step) { return add(step.bytes); })
                               : read_values(message, values) && for_each_run(values, add));
  }));
  return content;
}

void check_piece(const Bytes& buffer, const Bundled& piece, Form form, bool is_sound) {
  std::vector<u64> numbers(piece.count);
  u8* const out = reinterpret_cast<u8*>(numbers.data());
  decode_steps(buffer.data(), piece, "x", Dtype::kF32, 2, out, out + 8 * piece.count);
  const bool is_decoded = decode_steps(buffer.data(), piece, "x", Dtype::kI64, 1, out, out + 8 * piece.count);
  if (!is_sound) return;
  CHECK(is_decoded == (form == Form::kIntegers));
  for (i64 at = 0; is_decoded && at < piece.count; ++at) CHECK(numbers[at] == value_at(piece.start + at));
  const Bytes expected =
      piece.is_whole ? encode(form, 0, piece.steps) : encode(form, piece.start, piece.count);
  const u8* const record = buffer.data() + piece.offset;
  CHECK(content_of({record + kHeaderSize, record + piece.size - kFooterSize}, form) ==
        content_of({expected.data(), expected.data() + expected.size()}, form));
}

void change_a_byte(Input& input, void* bytes, size_t size) {
  if (size != 0) static_cast<u8*>(bytes)[input.below(size)] ^= static_cast<u8>(1 + input.below(255));
}

}  // namespace

void fuzz_pieces(Input input) {
  enum Fault { kNoFault, kOddRecord, kLaterDamage, kOddMarks, kOddEntries, kOddBundle, kFaults };
  const u64 fault = input.below(kFaults);
  const Form form = static_cast<Form>(1 + input.below(5));
  const bool in_place = input.byte() & 1;

  Bytes file;
  Measurer measurer;
  std::vector<Piece> records(1 + input.below(3));
  for (size_t number = 0; number < records.size(); ++number) {
    const i64 steps = 1 + input.below(input.byte() & 1 ? 20 : 1200), id = number;
    const Bytes filler = field(kBytesList, field(1, Bytes(input.byte() & 3 ? 8192 : 1)));
    const Bytes other = field(kContext, field(1, field(1, {'n', 'o'}) + field(2, filler)));
    Bytes payload = input.byte() & 1 ? encode(form, 0, steps) + other : other + encode(form, 0, steps);
    if (fault == kOddRecord) change_a_byte(input, payload.data(), input.byte() & 1 ? 24 : payload.size());
    payload.shrink_to_fit();
    measurer.add({payload.data(), payload.data() + payload.size()});
    Bytes header(kHeaderSize), footer(kFooterSize);
    store(header.data(), u64{payload.size()});
    store(header.data() + 8, masked_crc(header.data(), 8));
    store(footer.data(), masked_crc(payload.data(), payload.size()));
    records[number] = {0, id, 0, 0, steps, id, 0, i64(file.size()), i64(payload.size() + kFramingSize)};
    file = file + header + payload + footer;
  }
  if (fault == kLaterDamage) change_a_byte(input, file.data(), file.size());

  std::vector<WantedKey> keys;
  std::vector<Entry> entries;
  std::vector<i64> addresses;
  for (const std::string& name : measurer.names) {
    keys.push_back({name.empty() ? "?" : name, name.size() == 2 ? form : Form::kEmpty, 1, ~0u});
  }
  for (const Entry& entry : measurer.entries) {
    if (entry.marks != 0) entries.push_back(entry), addresses.push_back(entry.record);
  }
  if (fault == kOddMarks) change_a_byte(input, measurer.marks.data(), measurer.marks.size() * sizeof(Mark));
  if (fault == kOddEntries) change_a_byte(input, entries.data(), entries.size() * sizeof(Entry));
  std::optional<Marks> marks;
  try {
    marks.emplace(keys, addresses, entries, measurer.marks);
  } catch (const std::invalid_argument&) {
    CHECK(fault == kOddMarks || fault == kOddEntries);
    return;
  }

  std::vector<Piece> pieces(1 + input.below(5));
  i64 row = 0;
  for (Piece& piece : pieces) {
    piece = input.one_of(records);
    piece.row = row += input.byte() & 1;
    piece.start = input.byte() & 3 ? input.below(piece.steps) : 0;
    piece.count = piece.steps - piece.start - (input.byte() & 3 ? input.below(piece.steps - piece.start) : 0);
  }
  Bundler bundler(*marks, pieces);
  std::vector<i64> starts{0};
  for (const i64 size : bundler.sizes) starts.push_back(starts.back() + size);
  if (starts.back() > 1 << 20) return;
  in_place ? bundler.read_in_place(starts.data()) : bundler.read_apart();
  Bytes buffer(starts.back()), apart(bundler.reads.back().start + bundler.reads.back().size);
  Bytes& bytes = in_place ? buffer : apart;
  std::vector<u32> read_status, status(bundler.sizes.size());
  for (const Read& read : bundler.reads) {
    CHECK(read.offset >= 0 && read.size >= i64{kFramingSize});
    const bool is_inside = read.offset + read.size <= i64(file.size());
    read_status.push_back(make_status(is_inside ? Code::kOk : Code::kShortRead));
    if (is_inside) std::memcpy(bytes.data() + read.start, file.data() + read.offset, read.size);
  }
  bundler.write(bytes.data(), read_status.data(), buffer.data(), starts.data(), status.data(), true);

  std::vector<Bundled> bundled;
  for (size_t number = 0; number < status.size(); ++number) {
    CHECK(status[number] == 0 || (fault != kNoFault && fault != kOddBundle));
    CHECK(check_record(buffer.data() + starts[number], bundler.sizes[number]) == 0);
    if (fault == kOddBundle)
      change_a_byte(input, buffer.data() + starts[number], kHeaderSize + 8 + sizeof(Bundled));
    if (!open_bundle(buffer.data(), starts[number], bundler.sizes[number], number, bundled)) {
      CHECK(fault == kOddBundle);
      return;
    }
  }
  CHECK(fault == kOddBundle || bundled.size() == pieces.size());
  for (const Bundled& piece : bundled) {
    if (status[piece.row] == 0 && piece.count < 1 << 16)
      check_piece(buffer, piece, form, fault == kNoFault || fault == kLaterDamage);
  }
}

}  // namespace tfr
