#include "pieces.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "backend.h"
#include "gather.h"
#include "numbers.h"

namespace tfr {
namespace {

constexpr u64 kMinMarked = 8 << 10;  // a smaller record costs as little whole
constexpr u64 kMinGrain = 256, kMaxGrain = 4096;
constexpr u64 kFieldSize = 6;                 // a tag, and a length in five bytes
constexpr i64 kMaxOverhead = 6 * kFieldSize;  // around one key's values, without its name

constexpr i64 kListStart = kHeaderSize + sizeof(i64);  // in a bundle, after the number of its pieces

bool is_numbers(Form form) { return form == Form::kFloats || form == Form::kIntegers; }
bool is_one_run(Form form) { return is_numbers(form) || form == Form::kOneString; }

// Passes over blocks of bytes, and takes the varints that end in them from `count`, while that is sure to
// last.
template <u8 kBlock>
const u8* skip_varints(const u8* p, const u8* end, u64& count) {
  constexpr u64 kLowBits = 0x0101010101010101;
  for (; count >= kBlock && end - p >= kBlock; p += kBlock) {
    u64 ends = 0;  // by words, since GCC 12 miscompiles a sum of bools into one byte
    for (size_t at = 0; at < kBlock; at += 8) ends += ~load<u64>(p + at) >> 7 & kLowBits;
    count -= ends * kLowBits >> 56;
  }
  return p;
}

// Passes over `count` values, and never over `end`.
const u8* skip_values(Form form, const u8* p, const u8* end, u64 count) {
  if (form == Form::kIntegers) {
    p = skip_varints<8>(skip_varints<64>(p, end, count), end, count);
    for (; count != 0 && p != end; ++p) count -= *p < 0x80;
    return p;
  }
  if (is_one_run(form)) return p + std::min(count * (form == Form::kFloats ? 4 : 1), Span{p, end}.size());
  for (Span ignored; count != 0 && p != end; --count) {
    if (!read_value(++p, end, kDelimited, ignored)) return end;
  }
  return p;
}

// Whether the message is nothing but `count` fields with the number 1, each with a tag of one byte.
bool is_plain_list(Span list, u64 count) {
  for (Span ignored; list.begin != list.end; --count) {
    if (*list.begin != make_tag(1) || !read_value(++list.begin, list.end, kDelimited, ignored)) return false;
  }
  return count == 0;
}

// Sets the entry's form and count. `content` is the stretch that holds its values, if they are in one.
bool measure_feature(Message feature, Entry& entry, Span& content) {
  Values values;
  i64 count;
  if (!read_values(feature, values) || !count_values(feature, count)) return false;
  entry.form = static_cast<Form>(values.kind);
  entry.count = static_cast<u32>(std::max<i64>(count, 0));
  if (count <= 0) {
    content = {feature.bytes.end, feature.bytes.end};
  } else if (values.kind == kBytesList && count == 1) {
    entry.form = Form::kOneString;
    for_each_run(values, [&](Span run) { return (content = run, true); });
    entry.count = static_cast<u32>(content.size());
  } else if (values.single_run) {
    content = values.bytes;
  } else if (values.kind == kBytesList) {
    for_each_child(feature.in_parts ? Span{} : feature.bytes, kBytesList, [&](Span list) {
      if (list.begin == values.bytes.begin && is_plain_list(list, entry.count)) content = list;
      return true;
    });
  }
  return true;
}

bool measure_steps(Message list, Entry& entry, Span& content) {
  entry.form = Form::kSteps;
  if (!for_each_step(list, [&](Message) { return ++entry.count != 0; })) return false;
  if (!list.in_parts && is_plain_list(list.bytes, entry.count)) content = list.bytes;
  return true;
}

// Writes a field's tag and length. The length always takes five bytes, so it can be known in advance.
u8* put_field(u8* out, u32 number, u64 size) {
  *out++ = static_cast<u8>(make_tag(number));
  for (int shift = 0; shift < 28; shift += 7) *out++ = static_cast<u8>(size >> shift | 0x80);
  *out++ = static_cast<u8>(size >> 28);
  return out;
}

}  // namespace

void Measurer::add(Span payload) {
  const size_t first = entries.size();
  contents_.clear();
  if (!payload.begin || payload.size() > kMaxPayloadSize || !add_section(payload, kContext) ||
      !add_section(payload, kFeatureLists)) {
    entries.resize(first);
    entries.push_back({records_, 0, Form::kEmpty, 0, 0});
  } else if (payload.size() >= kMinMarked &&
             std::all_of(contents_.begin(), contents_.end(), [](Span each) { return each.begin; })) {
    set_marks(payload, first);
  }
  ++records_;
}

bool Measurer::add_section(Span payload, Section section) {
  bool sound = true;
  std::string name;
  const bool is_map = for_each_entry(payload, section, [&](Span key, Message value) {
    name.assign(1, static_cast<char>(section)).append(reinterpret_cast<const char*>(key.begin), key.size());
    const auto [known, is_new] = numbers_.try_emplace(name, static_cast<u32>(names.size()));
    if (is_new) names.push_back(name);
    Entry& entry = entries.emplace_back(Entry{records_, known->second, Form::kEmpty, 0, 0});
    sound &= (section == kContext ? measure_feature : measure_steps)(value, entry, contents_.emplace_back());
  });
  return is_map && sound;
}

void Measurer::set_marks(Span payload, size_t first_entry) {
  const u8* summed = payload.begin;
  u32 crc = 0;
  for (size_t number = 0; number < contents_.size(); ++number) {
    Entry& entry = entries[first_entry + number];
    const Span content = contents_[number];
    const auto mark = [&](u64 count, const u8* at) {
      if (at < summed) summed = payload.begin, crc = 0;  // the feature lists came before the context
      crc = crc32c(summed, static_cast<size_t>(at - summed), crc);
      summed = at;
      marks.push_back({static_cast<u32>(count), static_cast<u32>(at - payload.begin + kHeaderSize), crc});
      ++entry.marks;
    };
    // A frame gets a mark of its own. Marks in a run of numbers are sparser, or they would rival the data.
    const u64 grain = is_one_run(entry.form) ? static_cast<u64>(8 * std::sqrt(content.size())) : 0;
    const u64 stride = std::max<u64>(
        1, std::clamp(grain, kMinGrain, kMaxGrain) * entry.count / std::max<u64>(1, content.size()));
    const u8* at = content.begin;
    for (u64 count = 0; count < entry.count; count += stride) {
      mark(count, at);
      at = skip_values(entry.form, at, content.end, stride);
    }
    mark(entry.count, content.end);
  }
}

// The marks come from a file, so everything that a Bundler relies on is checked here.
Marks::Marks(std::vector<WantedKey> wanted, std::vector<i64> of_entries, std::vector<Entry> marked,
             std::vector<Mark> all_marks)
    : keys(std::move(wanted)),
      addresses(std::move(of_entries)),
      entries(std::move(marked)),
      marks(std::move(all_marks)) {
  bool sound = addresses.size() == entries.size();
  for (const WantedKey& key : keys) sound &= !key.name.empty();
  size_t first = 0;
  for (const Entry& entry : entries) {
    firsts.push_back(first);
    sound = sound && entry.key < keys.size() && entry.marks != 0 && entry.marks <= marks.size() - first;
    if (!sound) break;
    const Mark* const own = &marks[first];
    sound = own->count == 0 && own->offset >= kFramingSize && own[entry.marks - 1].count == entry.count;
    for (u32 at = 1; at < entry.marks; ++at)
      sound &= own[at - 1].count < own[at].count && own[at - 1].offset <= own[at].offset;
    first += entry.marks;
  }
  if (!sound) throw std::invalid_argument("the marks do not fit their entries");
}

Bundler::Bundler(const Marks& marks, std::vector<Piece> pieces) : marks_(marks), pieces_(std::move(pieces)) {
  excerpts_.reserve(pieces_.size());
  for (size_t number = 0, row_end = 0; number < pieces_.size(); ++number) {
    const Piece& piece = pieces_[number];
    if (number == row_end) {
      while (row_end < pieces_.size() && pieces_[row_end].row == piece.row) ++row_end;
      sizes.push_back(kListStart + static_cast<i64>((row_end - number) * sizeof(Bundled)));
    }
    const auto [first, last] =
        std::equal_range(marks.addresses.begin(), marks.addresses.end(), piece.address);
    if (first == last) {
      excerpts_.push_back({number, piece.offset, piece.size, sizes.back() += piece.size});
    } else {
      sizes.back() += kHeaderSize;
      for (auto at = first; at != last; ++at) add_excerpt(number, at - marks.addresses.begin());
      sizes.back() += kFooterSize;
    }
    if (number + 1 == row_end) sizes.back() += kFooterSize;
  }
}

void Bundler::add_excerpt(size_t number, size_t entry_number) {
  const Piece& piece = pieces_[number];
  const Entry& entry = marks_.entries[entry_number];
  const WantedKey& key = marks_.keys[entry.key];
  u64 begin = 0, end = entry.count;
  if (key.form == entry.form && entry.count == piece.steps * key.per_step) {
    begin = piece.start * key.per_step;
    end = begin + std::min<u64>(piece.count, key.max_steps) * key.per_step;
  }
  const Mark* first = &marks_.marks[marks_.firsts[entry_number]];
  const Mark* last = first + entry.marks - 1;
  first = std::partition_point(first + 1, last, [&](const Mark& mark) { return mark.count <= begin; }) - 1;
  last = std::partition_point(first, last, [&](const Mark& mark) { return mark.count < end; });
  const i64 size = last->offset - first->offset;
  sizes.back() += kMaxOverhead + static_cast<i64>(key.name.size()) + size;
  excerpts_.push_back({number, piece.offset + first->offset, size, sizes.back(), &entry, first, last,
                       static_cast<u32>(begin), static_cast<u32>(end)});
}

// To the size of an empty record. There are always so many bytes before an excerpt's end, and so much room.
Read Bundler::widened(const Excerpt& excerpt) const {
  const i64 size = std::max<i64>(excerpt.size, kFramingSize);
  return {pieces_[excerpt.piece].file, excerpt.offset + excerpt.size - size, size, 0};
}

void Bundler::read_in_place(const i64* starts) {
  reads.clear();
  reads.reserve(excerpts_.size());
  i64 row = pieces_.empty() ? 0 : pieces_[0].row;
  for (Excerpt& excerpt : excerpts_) {
    starts += std::exchange(row, pieces_[excerpt.piece].row) != pieces_[excerpt.piece].row;
    excerpt.read = reads.size();
    excerpt.start = *starts + excerpt.end - excerpt.size;
    Read& read = reads.emplace_back(widened(excerpt));
    read.start = *starts + excerpt.end - read.size;
  }
}

void Bundler::read_apart() {
  std::vector<std::pair<Read, Excerpt*>> sorted;
  sorted.reserve(excerpts_.size());
  for (Excerpt& each : excerpts_) sorted.emplace_back(widened(each), &each);
  std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) {
    return std::pair(a.first.file, a.first.offset) < std::pair(b.first.file, b.first.offset);
  });
  reads.clear();
  for (const auto& [own, excerpt] : sorted) {
    const Read last = reads.empty() ? Read{-1, 0, 0, 0} : reads.back();
    if (last.file != own.file || last.offset + last.size <= own.offset)
      reads.push_back({own.file, own.offset, 0, last.start + last.size});
    Read& read = reads.back();
    read.size = std::max(read.size, own.offset + own.size - read.offset);
    excerpt->read = reads.size() - 1;
    excerpt->start = read.start + excerpt->offset - read.offset;
  }
}

void Bundler::write(const u8* bytes, const u32* read_status, u8* out, const i64* starts, u32* status,
                    bool seals) const {
  auto excerpt = excerpts_.begin();
  for (size_t row = 0, first = 0, last = 0; row < sizes.size(); ++row, first = last) {
    while (last < pieces_.size() && pieces_[last].row == pieces_[first].row) ++last;
    u8 *const bundle = out + starts[row], *const list = bundle + kListStart;
    u8* record = list + (last - first) * sizeof(Bundled);
    status[row] = 0;
    for (size_t number = first; number < last; ++number) {
      const Piece& piece = pieces_[number];
      const bool is_whole = !excerpt->entry;
      u8 *next = is_whole ? record : std::fill_n(record, kHeaderSize, 0), *end = next;
      for (; excerpt != excerpts_.end() && excerpt->piece == number; ++excerpt) {
        const u8* const from = bytes + excerpt->start;
        const u64 size = static_cast<u64>(excerpt->size);
        end = bundle + excerpt->end + (is_whole ? 0 : kFooterSize);
        if (!status[row]) status[row] = read_status[excerpt->read];
        if (status[row]) continue;
        if (is_whole) {
          status[row] = check_record(from, size);
          next = from == record ? end : std::copy_n(from, size, record);
        } else if (crc32c(from, size, excerpt->first->crc) == excerpt->last->crc) {
          next = write_key(*excerpt, from, next);
        } else {
          status[row] = make_status(Code::kDataCrc);
        }
      }
      std::fill(next, end, 0);  // so that two reads of the same bytes give the same bundle
      const i64 size = is_whole ? piece.size : next - record + static_cast<i64>(kFooterSize);
      store(list + (number - first) * sizeof(Bundled),
            Bundled{0, piece.record, piece.start, piece.count, piece.steps, is_whole, record - bundle, size});
      record = end;
    }
    const u64 length = static_cast<u64>(sizes[row]) - kFramingSize;
    store(bundle, length);
    store(bundle + 8, mask_crc(crc32c(bundle, 8)));
    store(bundle + kHeaderSize, static_cast<i64>(last - first));
    store(record, seals ? mask_crc(crc32c(bundle + kHeaderSize, length)) : u32{0});
  }
}

// As a map of its own, since the maps of a payload merge. The bytes may lie later in the excerpt's own room.
u8* Bundler::write_key(const Excerpt& excerpt, const u8* bytes, u8* out) const {
  const Form form = excerpt.entry->form;
  const u8* const limit = bytes + excerpt.size;
  const auto find = [&](u32 count) {
    if (count == excerpt.last->count) return limit;
    const Mark* const mark = std::partition_point(excerpt.first, excerpt.last,
                                                  [&](const Mark& each) { return each.count <= count; }) -
                             1;
    return skip_values(form, bytes + (mark->offset - excerpt.first->offset), limit, count - mark->count);
  };
  const u8* const begin = find(excerpt.first_used);
  const Span values{begin, std::max(begin, find(excerpt.last_used))};

  const std::string& name = marks_.keys[excerpt.entry->key].name;
  const u64 key_size = name.size() - 1, key_field = key_size < 0x80 ? 2 : kFieldSize;
  const bool has_list = form != Form::kEmpty && form != Form::kSteps;
  const u64 list_size = values.size() + kFieldSize * is_one_run(form);
  const u64 value_size = list_size + kFieldSize * has_list;
  const u64 entry_size = key_field + key_size + kFieldSize + value_size;
  out = put_field(put_field(out, static_cast<u8>(name[0]), kFieldSize + entry_size), 1, entry_size);
  if (key_field == kFieldSize) {
    out = put_field(out, 1, key_size);
  } else {  // the decoder is quickest with a short length here
    *out++ = make_tag(1);
    *out++ = static_cast<u8>(key_size);
  }
  out = put_field(std::copy(name.begin() + 1, name.end(), out), 2, value_size);
  if (has_list) out = put_field(out, is_numbers(form) ? static_cast<u32>(form) : kBytesList, list_size);
  if (is_one_run(form)) out = put_field(out, 1, values.size());
  std::memmove(out, values.begin, values.size());
  return out + values.size();
}

bool open_bundle(const u8* buffer, i64 start, i64 size, i64 row, std::vector<Bundled>& pieces) {
  constexpr i64 kSize = sizeof(Bundled);
  const i64 count = size < kListStart ? 0 : load<i64>(buffer + start + kHeaderSize);
  if (count <= 0 || count > (size - kListStart) / kSize) return false;
  for (i64 number = 0; number < count; ++number) {
    Bundled& piece = pieces.emplace_back(load<Bundled>(buffer + start + kListStart + number * kSize));
    if (piece.offset < 0 || piece.size < static_cast<i64>(kFramingSize) || piece.size > size - piece.offset)
      return false;
    if (piece.start < 0 || piece.count <= 0 || piece.steps < piece.start ||
        piece.count > piece.steps - piece.start)
      return false;
    piece.row = row;
    piece.offset += start;
  }
  return true;
}

bool decode_steps(const u8* buffer, const Bundled& piece, std::string_view key, Dtype dtype, u64 per_step,
                  u8* out, const u8* limit) {
  const u8* const record = buffer + piece.offset;
  const Form form = dtype == Dtype::kF32 ? Form::kFloats : Form::kIntegers;
  Message feature{};
  Values values;
  const auto keep_last = [&](Span name, Message value) {
    if (key == std::string_view(reinterpret_cast<const char*>(name.begin), name.size())) feature = value;
  };
  if (!for_each_entry({record + kHeaderSize, record + piece.size - kFooterSize}, kContext, keep_last) ||
      !read_values(feature, values) || !values.single_run || values.kind != static_cast<Kind>(form)) {
    return false;
  }
  const u8* const end = values.bytes.end;
  const u8* p = skip_values(form, values.bytes.begin, end, piece.is_whole ? piece.start * per_step : 0);
  const u64 count = piece.count * per_step;
  const bool goes_on = piece.is_whole && piece.start + piece.count != piece.steps;
  if (form == Form::kIntegers) {  // with room to spare, the last values are as quick as the others
    const u64 room = goes_on ? count : Span{out, limit}.size() / item_size(dtype);
    if (backend.decode_varints(p, end, out, room, dtype) != count) return false;
  } else {
    if (count > Span{p, end}.size() / 4) return false;
    std::memcpy(out, p, 4 * count);
    p += 4 * count;
  }
  return p == end || goes_on;
}

void fit_lengths(const i64* lengths, size_t count, i64 room, size_t open_rows, i64* rows) {
  std::vector<i64> left;  // the room in each row
  for (size_t number = 0; number < count; ++number) {
    const auto open = left.end() - static_cast<std::ptrdiff_t>(std::min(open_rows, left.size()));
    auto row = std::find_if(open, left.end(), [&](i64 each) { return each >= lengths[number]; });
    if (row == left.end()) row = left.insert(row, room);
    *row -= lengths[number];
    rows[number] = row - left.begin();
  }
}

}  // namespace tfr
