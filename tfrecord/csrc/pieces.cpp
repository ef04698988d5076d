#include "pieces.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "backend.h"
#include "gather.h"
#include "table.h"

namespace tfr {
namespace {

constexpr u64 kMinMarked = 8 << 10;  // a smaller record costs as little whole
constexpr u64 kMinGrain = 256, kMaxGrain = 4096;
constexpr u64 kFieldSize = 6;                 // a tag, and a length in five bytes
constexpr i64 kMaxOverhead = 6 * kFieldSize;  // around one key's values, without its name

// What a bundle says of a piece. Its framed record follows. A bundle ends with zeros, as for no steps.
struct PieceHeader {
  i64 record, start, count, steps, size;
};

bool is_numbers(Form form) { return form == Form::kFloats || form == Form::kIntegers; }
bool is_one_run(Form form) { return is_numbers(form) || form == Form::kOneString; }
Kind kind_of(Form form) { return is_numbers(form) ? static_cast<Kind>(form) : kBytesList; }

// Passes over `count` values, and never over `end`.
const u8* skip_values(Form form, const u8* p, const u8* end, u64 count) {
  if (form == Form::kIntegers) {
    for (; count >= 8 && end - p >= 8; p += 8) {
      constexpr u64 kLowBits = 0x0101010101010101;
      count -= (~load<u64>(p) >> 7 & kLowBits) * kLowBits >> 56;  // the varints that end in these bytes
    }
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

// As a map of its own, since the maps of a payload merge.
u8* put_key(u8* out, const std::string& name, Form form, Span values) {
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
  if (has_list) out = put_field(out, kind_of(form), list_size);
  if (is_one_run(form)) out = put_field(out, 1, values.size());
  return std::copy(values.begin, values.end, out);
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
Marks::Marks(std::vector<WantedKey> wanted, bool common, std::vector<i64> of_entries,
             std::vector<Entry> marked, std::vector<Mark> all_marks)
    : keys(std::move(wanted)),
      addresses(std::move(of_entries)),
      entries(std::move(marked)),
      marks(std::move(all_marks)) {
  bool sound = addresses.size() == entries.size();
  for (const WantedKey& key : keys) {
    sound &= !key.name.empty();
    if (common && is_one_run(key.form)) room_to_cut_ += kMaxOverhead;
  }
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

const WantedKey* Marks::find_common(Section section, Span name) const {
  const auto found = std::find_if(keys.begin(), keys.end(), [&](const WantedKey& key) {
    return key.name.size() == 1 + name.size() && static_cast<u8>(key.name[0]) == section &&
           std::memcmp(key.name.data() + 1, name.begin, name.size()) == 0;
  });
  return found == keys.end() ? nullptr : &*found;
}

Bundler::Bundler(const Marks& marks, std::vector<Piece> pieces) : marks_(marks), pieces_(std::move(pieces)) {
  for (size_t number = 0; number < pieces_.size(); ++number) {
    const Piece& piece = pieces_[number];
    if (number == 0 || piece.row != pieces_[number - 1].row) sizes.push_back(kFramingSize);
    sizes.back() += sizeof(PieceHeader);
    const auto [first, last] =
        std::equal_range(marks.addresses.begin(), marks.addresses.end(), piece.address);
    if (first == last) {
      excerpts_.push_back({{piece.file, piece.offset, piece.size}, number});
      sizes.back() += piece.size + marks_.room_to_cut(piece);
      continue;
    }
    sizes.back() += kFramingSize;
    for (auto at = first; at != last; ++at) add_excerpt(number, at - marks.addresses.begin());
  }
  merge_reads();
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
  const Stretch stretch{piece.file, piece.offset + first->offset, last->offset - first->offset};
  excerpts_.push_back({stretch, number, &entry, first, last, static_cast<u32>(begin), static_cast<u32>(end)});
  sizes.back() += kMaxOverhead + static_cast<i64>(key.name.size()) + stretch.size;
}

void Bundler::merge_reads() {
  std::vector<Excerpt*> sorted;
  for (Excerpt& each : excerpts_) sorted.push_back(&each);
  // A read is as long as an empty record at least. There are always so many bytes before an excerpt's end.
  const auto begin_of = [](const Stretch& each) {
    return std::min(each.offset, each.offset + each.size - static_cast<i64>(kFramingSize));
  };
  std::sort(sorted.begin(), sorted.end(), [&](const Excerpt* a, const Excerpt* b) {
    return std::pair(a->stretch.file, begin_of(a->stretch)) <
           std::pair(b->stretch.file, begin_of(b->stretch));
  });
  i64 start = 0;
  for (Excerpt* excerpt : sorted) {
    const auto [file, offset, size] = excerpt->stretch;
    const i64 begin = begin_of(excerpt->stretch);
    if (reads.empty() || reads.back().file != file || reads.back().offset + reads.back().size <= begin) {
      start += reads.empty() ? 0 : reads.back().size;
      reads.push_back({file, begin, 0});
    }
    Stretch& read = reads.back();
    read.size = std::max(read.size, offset + size - read.offset);
    excerpt->read = reads.size() - 1;
    excerpt->start = start + offset - read.offset;
  }
}

void Bundler::write(const u8* bytes, const u32* read_status, u8* out, const i64* starts, u32* status) const {
  auto excerpt = excerpts_.begin();
  for (size_t row = 0, number = 0; row < sizes.size(); ++row) {
    u8 *const bundle = out + starts[row], *const end = bundle + sizes[row] - kFooterSize;
    u8* p = bundle + kHeaderSize;
    status[row] = 0;
    for (const i64 own = pieces_[number].row; number < pieces_.size() && pieces_[number].row == own;
         ++number) {
      const Piece& piece = pieces_[number];
      u8* const record = p + sizeof(PieceHeader);
      u8* next = record + kHeaderSize;
      for (; excerpt != excerpts_.end() && excerpt->piece == number; ++excerpt) {
        const u8* const from = bytes + excerpt->start;
        const u64 size = static_cast<u64>(excerpt->stretch.size);
        if (!status[row]) status[row] = read_status[excerpt->read];
        if (status[row]) continue;
        if (!excerpt->entry) {
          status[row] = check_record(from, size);
          const Span payload{from + kHeaderSize, from + size - kFooterSize};
          const i64 room = marks_.room_to_cut(piece);
          u8* const cut = room ? write_cut(piece, payload, next, next + payload.size() + room) : nullptr;
          next = cut ? cut : std::copy(payload.begin, payload.end, next);
        } else if (crc32c(from, size, excerpt->first->crc) == excerpt->last->crc) {
          next = write_key(*excerpt, from, next);
        } else {
          status[row] = make_status(Code::kDataCrc);
        }
      }
      // A decoder looks at no framing, and the bundle's own CRC covers the piece from here on.
      std::fill_n(record, kHeaderSize, 0);
      next = std::fill_n(next, kFooterSize, 0);
      store(p, PieceHeader{piece.record, piece.start, piece.count, piece.steps, next - record});
      p = next;
    }
    std::fill(p, end, 0);
    const u64 length = static_cast<u64>(sizes[row]) - kFramingSize;
    store(bundle, length);
    store(bundle + 8, mask_crc(crc32c(bundle, 8)));
    store(end, mask_crc(crc32c(bundle + kHeaderSize, length)));
  }
}

u8* Bundler::write_key(const Excerpt& excerpt, const u8* bytes, u8* out) const {
  const Form form = excerpt.entry->form;
  const u8* const limit = bytes + excerpt.stretch.size;
  const auto find = [&](u32 count) {
    if (count == excerpt.last->count) return limit;
    const Mark* const mark = std::partition_point(excerpt.first, excerpt.last,
                                                  [&](const Mark& each) { return each.count <= count; }) -
                             1;
    return skip_values(form, bytes + (mark->offset - excerpt.first->offset), limit, count - mark->count);
  };
  const u8* const begin = find(excerpt.begin);
  const Span values{begin, std::max(begin, find(excerpt.end))};

  return put_key(out, marks_.keys[excerpt.entry->key].name, form, values);
}

// Decoding is most of a row's cost, so a record without marks is cut too. Returns null for a record that
// has a wanted key in any but the usual encoding of its ruler, or that would not end by `limit`.
u8* Bundler::write_cut(const Piece& piece, Span payload, u8* out, const u8* limit) const {
  for (const Section section : {kContext, kFeatureLists}) {
    const bool is_map = for_each_entry(payload, section, [&](Span name, Message feature) {
      const WantedKey* const key = out ? marks_.find_common(section, name) : nullptr;
      if (!key) return;
      Values values;
      if (!(is_one_run(key->form) && read_values(feature, values) && values.single_run &&
            values.kind == kind_of(key->form))) {
        out = nullptr;
        return;
      }
      const u64 steps = std::min<u64>(piece.count, key->max_steps);
      auto [begin, end] = values.bytes;
      begin = skip_values(key->form, begin, end, piece.start * key->per_step);
      if (piece.start + static_cast<i64>(steps) != piece.steps)
        end = skip_values(key->form, begin, end, steps * key->per_step);
      const bool fits = kMaxOverhead + static_cast<i64>(key->name.size()) + (end - begin) <= limit - out;
      out = fits ? put_key(out, key->name, key->form, {begin, end}) : nullptr;
    });
    if (!is_map) return nullptr;
  }
  return out;
}

bool open_bundle(const u8* buffer, i64 start, i64 size, i64 row, std::vector<Piece>& pieces) {
  constexpr i64 kSize = sizeof(PieceHeader);
  const i64 end = start + size - static_cast<i64>(kFooterSize);
  const size_t before = pieces.size();
  for (i64 at = start + static_cast<i64>(kHeaderSize); end - at >= kSize;) {
    const auto header = load<PieceHeader>(buffer + at);
    if (header.count == 0) break;
    at += kSize;
    if (header.size < static_cast<i64>(kFramingSize) || header.size > end - at) return false;
    pieces.push_back({row, header.record, header.start, header.count, header.steps, 0, 0, at, header.size});
    at += header.size;
  }
  return pieces.size() != before;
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
