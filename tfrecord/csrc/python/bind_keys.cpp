// Tells which keys a batch of records has, and what they hold.
#include <limits>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "../backend.h"
#include "../key_table.h"
#include "arrays.h"

namespace tfr {
namespace {

using namespace nb::literals;

// So that a caller who decodes the keys it knows can tell that there are no others.
void count_keys(nb::handle buffer_array, nb::handle starts, nb::handle sizes, u32 section,
                nb::handle count_array) {
  const View<const u8> buffer(buffer_array);
  const View<i64> counts(count_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  require(counts.size() == ranges.rows(), "arrays differ in length");
  const WithoutGil released;
  for (size_t row = 0; row < ranges.rows(); ++row) {
    const Span record = ranges.of(buffer.data(), row);
    i64 count = 0;
    const bool sound = for_each_entry({record.begin + kHeaderSize, record.end - kFooterSize},
                                      static_cast<Section>(section), [&](Span, Message) { ++count; });
    counts[row] = sound ? count : -1;
  }
}

struct Bounds {
  i64 least = std::numeric_limits<i64>::max(), greatest = -1;

  void add(i64 count) {
    least = std::min(least, count);
    greatest = std::max(greatest, count);
  }
  nb::tuple to_tuple() const { return greatest < 0 ? nb::tuple() : nb::make_tuple(least, greatest); }
};

// Mirrors `StoredKey` in decode/survey.py.
struct StoredKey {
  std::string_view name;
  i64 first_row = -1, last_row = -1;
  Message last{};  // its value in that row
  i64 records = 0, without_kind = 0;
  u32 kinds = 0;
  Bounds lengths{}, steps{};
  ByteVector integers{}, floats{}, strings{};
};

// What is malformed is passed over, since decoding reports it.
class Survey {
 public:
  std::vector<StoredKey> keys;

  Survey(const u8* buffer, Section section, u32 kept_kinds)
      : buffer_(buffer), section_(section), kept_kinds_(kept_kinds) {}

  // Passes over all other keys, as quickly as decoding does. The names must differ, and outlive it.
  void keep_only(nb::list names) {
    std::vector<Key> wanted;
    for (const nb::handle each : names) {
      const nb::bytes name = nb::cast<nb::bytes>(each);
      wanted.emplace_back(section_, std::string(name.c_str(), name.size()));
      keys.push_back({{name.c_str(), name.size()}});
    }
    wanted_.emplace(wanted, section_);
    messages_.resize(keys.size() + 1);
  }

  void add_record(Span payload, i64 row) {
    in_record_.clear();
    const auto note = [&](size_t number, Message value) {
      if (std::exchange(keys[number].last_row, row) != row) in_record_.push_back(number);
      keys[number].last = value;  // of several entries with one key, the last counts
    };
    if (wanted_) {
      starts_.assign(messages_.size(), nullptr);
      const Places places{starts_.data(), messages_.data()};
      wanted_->locate(payload, places, layouts_);
      for (size_t number = 0; number < keys.size(); ++number) {
        if (starts_[number]) note(number, places[number]);
      }
    } else {
      for_each_entry(payload, section_, [&](Span name, Message value) {
        note(number_of({reinterpret_cast<const char*>(name.begin), name.size()}), value);
      });
    }
    for (const size_t number : in_record_) {
      StoredKey& key = keys[number];
      ++key.records;
      if (section_ == kContext) {
        add_feature(key, key.last);
      } else {
        i64 steps = 0;
        for_each_step(key.last, [&](Message step) { return add_feature(key, step), ++steps != 0; });
        key.steps.add(steps);
      }
    }
  }

 private:
  size_t number_of(std::string_view name) {
    // Most writers give the keys of every record in the same order.
    const size_t likely = in_record_.size();
    if (likely < keys.size() && keys[likely].name == name) return likely;
    const auto [place, is_new] = numbers_.try_emplace(name, keys.size());
    if (is_new) keys.push_back({name});
    return place->second;
  }

  void add_feature(StoredKey& key, Message feature) const {
    Values values;
    i64 count;
    if (!count_values(feature, count) || count < 0 || !read_values(feature, values)) {
      ++key.without_kind;
      return;
    }
    if (key.kinds == 0) key.first_row = key.last_row;
    key.kinds |= 1 << values.kind;
    key.lengths.add(count);
    if (kept_kinds_ & 1 << values.kind) {
      for_each_run(values, [&](Span run) { return keep(key, values.kind, run), true; });
    }
  }

  void keep(StoredKey& key, Kind kind, Span run) const {
    if (kind == kBytesList) {
      key.strings.append(run.begin - buffer_);
      key.strings.append(run.end - run.begin);
      key.strings.append(key.last_row);
    } else if (kind == kFloatList) {
      std::copy(run.begin, run.end, key.floats.room_for(run.size()));
      key.floats.advance(run.size());
    } else {
      u8* const out = key.integers.room_for(run.size() * sizeof(i64));
      key.integers.advance(backend.decode_varints(run.begin, run.end, out, run.size(), Dtype::kI64) *
                           sizeof(i64));
    }
  }

  const u8* const buffer_;
  const Section section_;
  const u32 kept_kinds_;
  std::unordered_map<std::string_view, size_t> numbers_;
  std::vector<size_t> in_record_;
  std::optional<KeyTable> wanted_;
  Layouts layouts_;
  std::vector<const u8*> starts_;
  std::vector<Message> messages_;
};

nb::list survey(nb::handle buffer_array, nb::handle starts, nb::handle sizes, u32 section, u32 kept_kinds,
                nb::handle only) {
  const View<const u8> buffer(buffer_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  Survey survey(buffer.data(), static_cast<Section>(section), kept_kinds);
  if (!only.is_none()) survey.keep_only(nb::cast<nb::list>(only));
  {
    const WithoutGil released;
    for (size_t row = 0; row < ranges.rows(); ++row) {
      const Span record = ranges.of(buffer.data(), row);
      survey.add_record({record.begin + kHeaderSize, record.end - kFooterSize}, static_cast<i64>(row));
    }
  }
  const auto array = [](ByteVector& bytes) { return bytes.size() ? nb::cast(to_numpy(bytes)) : nb::none(); };
  nb::list found;
  for (StoredKey& key : survey.keys) {
    if (key.records == 0) continue;
    found.append(nb::make_tuple(nb::bytes(key.name.data(), key.name.size()), key.first_row, key.records,
                                key.without_kind, key.kinds, key.lengths.to_tuple(), key.steps.to_tuple(),
                                array(key.integers), array(key.floats), array(key.strings)));
  }
  return found;
}

}  // namespace

void bind_keys(nb::module_& module) {
  module.def("count_keys", count_keys, "buffer"_a, "starts"_a, "sizes"_a, "section"_a, "counts"_a);
  module.def("survey", survey, "buffer"_a, "starts"_a, "sizes"_a, "section"_a, "kept_kinds"_a,
             "only"_a.none());
}

}  // namespace tfr
