#include "encoder.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "backend.h"

namespace tfr {
namespace {

constexpr size_t kMaxHeaderSize = 1 + kMaxVarintSize;  // a field's tag and length

// Writes from the end to the start, so that a message's length is known when its header is due. It may
// scribble on the eight bytes before its position.
struct Backward {
  u8* p;

  void bytes(const void* data, size_t size) {
    if (size != 0) std::memcpy(p -= size, data, size);
  }

  // Values are of any size, so the usual ones take no branch on that.
  void varint(u64 value) {
    const int size = (63 - __builtin_clzll(value | 1)) / 7 + 1;
    if (size > 8) {
      u8* at = p -= size;
      for (; value >= 0x80; value >>= 7) *at++ = static_cast<u8>(value | 0x80);
      *at = static_cast<u8>(value);
      return;
    }
    value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
    value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
    value = (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
    store<u64>(p - 8, value << (64 - 8 * size) | 0x0080808080808080);
    p -= size;
  }

  // Makes a field of everything from here up to `end`.
  void close(u32 number, const u8* end) {
    const u64 size = static_cast<u64>(end - p);
    if (__builtin_expect(size < 0x80, 1)) {
      store(p -= 2, static_cast<u16>(make_tag(number) | size << 8));
    } else {
      varint(size);
      *--p = static_cast<u8>(make_tag(number));
    }
  }

  void string(const void* data, size_t size) {
    const u8* const end = p;
    bytes(data, size);
    close(1, end);
  }

  // Makes a map entry of the value that lies from here up to `end`.
  void close_entry(std::string_view key, const u8* end) {
    close(2, end);
    string(key.data(), key.size());
    close(1, end);
  }

  __attribute__((always_inline)) void feature(const Encoder& values, Feature feature) {
    if (feature.kind == kNoKind) return;
    const u8* const end = p;
    const size_t first = feature.first, last = first + feature.count;
    if (feature.kind == kBytesList) {
      for (size_t i = last; i-- != first;) string(values.strings[i].begin, values.strings[i].size());
    } else if (feature.count != 0) {
      if (feature.kind == kInt64List) {
        for (size_t i = last; i-- != first;) varint(static_cast<u64>(values.integers[i]));
      } else if (feature.count == 1) {
        store(p -= sizeof(float), values.floats[first]);
      } else {
        bytes(&values.floats[first], feature.count * sizeof(float));
      }
      close(1, end);
    }
    close(feature.kind, end);
  }
};

// By their bytes, but a key comes before its own prefixes, as in protobuf's Python library.
const auto by_key = [](const auto& a, const auto& b) {
  const size_t common = std::min(a.key.size(), b.key.size());
  const int order = std::memcmp(a.key.data(), b.key.data(), common);
  return order != 0 ? order < 0 : a.key.size() > b.key.size();
};

// Records mostly have the same keys in the same order, so the permutation that sorted the last is tried
// first.
template <class Entry>
void sort_by_key(std::vector<Entry>& entries) {
  thread_local std::vector<u32> last_order;
  std::vector<u32>& order = last_order;
  if (order.size() != entries.size()) {
    order.resize(entries.size());
    std::iota(order.begin(), order.end(), 0);
  }
  const std::vector<Entry> given = entries;
  const auto is_before = [&given](u32 a, u32 b) { return by_key(given[a], given[b]); };
  if (!std::is_sorted(order.begin(), order.end(), is_before))
    std::sort(order.begin(), order.end(), is_before);
  for (size_t i = 0; i < order.size(); ++i) entries[i] = given[order[i]];
}

}  // namespace

void Encoder::reserve(size_t features) {
  context_.reserve(features);
  integers.reserve(integers.size() + features);
  floats.reserve(floats.size() + features);
}

void Encoder::add_column(FeatureColumn column) {
  size_t left = column.all.count;
  bool fits = column.counts.empty() || column.counts.size() == rows_;
  for (const i64 count : column.counts) {
    const size_t taken = static_cast<size_t>(std::max<i64>(count, 0));
    fits &= taken <= left;
    left -= taken;
  }
  if (column.counts.empty() && rows_ != 0) {
    left %= rows_;
    column.all.count /= rows_;
  }
  if (!fits || left != 0) throw std::invalid_argument("a column's values do not fit its rows");
  // Batch sizes are powers of two. Without a gap, a row's values would all fall in one set of the cache.
  constexpr size_t kLine = 64;
  if (column.all.kind == kInt64List) integers.resize(integers.size() + kLine / sizeof(i64));
  if (column.all.kind == kFloatList) floats.resize(floats.size() + kLine / sizeof(float));
  columns_.push_back(std::move(column));
}

void Encoder::add_feature_list(size_t row, std::string_view key, const std::vector<Feature>& steps) {
  lists_.push_back({key, {kNoKind, steps_.size(), steps.size()}, row});
  steps_.insert(steps_.end(), steps.begin(), steps.end());
}

i64 Encoder::encode(ByteVector& out) {
  std::sort(columns_.begin(), columns_.end(), by_key);
  Entries context, lists;
  size_t next_feature = 0, next_list = 0;
  for (size_t row = 0; row < rows_; ++row) {
    const auto add_own = [row](const Entries& all, size_t& next, Entries& own) {
      const size_t first = next;
      while (next != all.size() && all[next].row == row) ++next;
      if (next == first) return;
      own.insert(own.end(), all.begin() + first, all.begin() + next);
      sort_by_key(own);
    };
    context.resize(columns_.size());
    size_t present = 0;
    for (FeatureColumn& column : columns_) {
      if (!column.counts.empty()) {
        if (column.counts[row] < 0) continue;
        column.all.count = static_cast<size_t>(column.counts[row]);
      }
      Entry& entry = context[present++];
      entry.key = column.key;
      entry.value = {column.all.kind, column.all.first, column.all.count};
      column.all.first += column.all.count;
    }
    context.resize(present);
    lists.clear();
    add_own(context_, next_feature, context);
    add_own(lists_, next_list, lists);
    if (!append_record(context, lists, out)) return static_cast<i64>(row);
  }
  return -1;
}

inline size_t Encoder::max_size(Feature feature) const {
  size_t size = 3 * kMaxHeaderSize + feature.count * (feature.kind == kFloatList ? 4 : kMaxHeaderSize);
  if (feature.kind == kBytesList) {
    for (size_t i = 0; i < feature.count; ++i) size += strings[feature.first + i].size();
  }
  return size;
}

bool Encoder::append_record(const Entries& context, const Entries& lists, ByteVector& out) const {
  size_t room = kFramingSize + 2 * kMaxHeaderSize;
  for (const Entry& entry : context) room += 2 * kMaxHeaderSize + entry.key.size() + max_size(entry.value);
  for (const Entry& entry : lists) {
    room += 3 * kMaxHeaderSize + entry.key.size();
    for (size_t i = 0; i < entry.value.count; ++i) room += max_size(steps_[entry.value.first + i]);
  }
  u8* const record = out.room_for(room);
  Backward writer{record + room};

  for (auto entry = lists.rbegin(); entry != lists.rend(); ++entry) {
    const u8* const end = writer.p;
    for (size_t i = entry->value.count; i-- != 0;) {
      const u8* const step_end = writer.p;
      writer.feature(*this, steps_[entry->value.first + i]);
      writer.close(1, step_end);
    }
    writer.close_entry(entry->key, end);
  }
  if (!lists.empty()) writer.close(kFeatureLists, record + room);

  const u8* const context_end = writer.p;
  for (auto entry = context.rbegin(); entry != context.rend(); ++entry) {
    const u8* const end = writer.p;
    writer.feature(*this, entry->value);
    writer.close_entry(entry->key, end);
  }
  if (!context.empty()) writer.close(kContext, context_end);

  const size_t size = static_cast<size_t>(record + room - writer.p);
  if (size > kMaxPayloadSize) return false;
  write_framed(record, writer.p, size);
  out.advance(size + kFramingSize);
  return true;
}

void write_framed(u8* out, const u8* payload, size_t size) {
  if (size != 0) std::memmove(out + kHeaderSize, payload, size);
  store<u64>(out, size);
  store(out + 8, mask_crc(crc32c(out, 8)));
  store(out + kHeaderSize + size, mask_crc(crc32c(out + kHeaderSize, size)));
}

}  // namespace tfr
