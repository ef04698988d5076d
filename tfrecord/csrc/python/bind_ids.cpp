// From ids to places in files and in a batch's buffer. As a dozen numpy calls, this would take a small batch
// longer than checking its CRCs.
#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "../guard.h"
#include "../subset.h"
#include "../table.h"
#include "view.h"

namespace tfr {
namespace {

using namespace nb::literals;

// The place of the last of these rising numbers that is at most `value`. The bisection has no branches, which
// shuffled ids would mispredict.
size_t last_at_most(const i64* numbers, size_t count, i64 value) {
  size_t at = 0;
  for (; count > 1; count -= count / 2) at += numbers[at + count / 2] <= value ? count / 2 : 0;
  return at;
}

class IdTable {
 public:
  // File f's entries start at slot first_slots[f] of tables[table_numbers[f]], a pair of begins and ends.
  IdTable(nb::handle first_ids, nb::handle data_sizes, nb::list tables, nb::handle table_numbers,
          nb::handle first_slots, bool mapped)
      : first_ids_(first_ids), data_sizes_(data_sizes), mapped_(mapped) {
    for (const nb::handle table : tables) {
      arrays_.emplace_back(table[0]);
      arrays_.emplace_back(table[1]);
    }
    const View<const i64> numbers(table_numbers), slots(first_slots);
    const size_t files = data_sizes_.size();
    require(first_ids_.size() == files + 1 && numbers.size() == files && slots.size() == files,
            "arrays differ in length");
    for (size_t file = 0; file < files; ++file) {
      require(static_cast<u64>(numbers[file]) < tables.size(), "a file's entries lie outside the index");
      const View<const i64>&begins = arrays_[2 * numbers[file]], &ends = arrays_[2 * numbers[file] + 1];
      const i64 records = first_ids_[file + 1] - first_ids_[file];
      require(first_ids_[0] == 0 && records >= 0 && slots[file] >= 0 &&
                  records <= static_cast<i64>(std::min(begins.size(), ends.size())) - slots[file],
              "a file's entries lie outside the index");
      entries_.push_back({begins.data() + slots[file], ends.data() + slots[file]});
    }
  }

  // Gives -1 if a mapped index has been cut.
  i64 locate(nb::handle id_array, nb::handle place_array, nb::handle status_array) const {
    const View<const i64> ids(id_array);
    const View<i64> places(place_array);
    const View<u32> status(status_array);
    const size_t rows = ids.size();
    require(places.size() == 4 * rows && status.size() == rows, "arrays differ in length");
    i64 *const files = places.data(), *const offsets = files + rows, *const sizes = offsets + rows,
               *const starts = sizes + rows;

    // Getting the GIL back can take longer than a short loop, unless the index has to come from the disk.
    std::optional<WithoutGil> released;
    if (mapped_ || rows >= 1024) released.emplace();
    size_t file = 0;
    for (size_t row = 0; row < rows; ++row) {
      const i64 id = ids[row];
      if (id < first_ids_[file] || id >= first_ids_[std::min(file + 1, data_sizes_.size())])
        file = file_of(id);
      files[row] = static_cast<i64>(file);
    }
    // In a loop of their own, the entries' cache misses overlap.
    const auto read_entries = [&] {
      for (size_t row = 0; row < rows; ++row) {
        const Entries& entries = entries_[files[row]];
        const i64 record = ids[row] - first_ids_[files[row]];
        offsets[row] = entries.begins[record];
        sizes[row] =
            static_cast<i64>(static_cast<u64>(entries.ends[record]) - static_cast<u64>(offsets[row]));
      }
    };
    std::optional<BusErrorScope> scope;
    if (mapped_) scope.emplace();
    if (!guarded(read_entries)) return -1;
    i64 total = 0;
    for (size_t row = 0; row < rows; ++row) {
      starts[row] = total;
      status[row] = make_status(check_entry(offsets[row], sizes[row], data_sizes_[files[row]]));
      total += status[row] == 0 ? sizes[row] : kMinSize;
    }
    return total;
  }

 private:
  static constexpr i64 kMinSize = kFramingSize, kMaxSize = kMinSize + 0x7fffffff;

  // An index is not trusted with an allocation.
  static Code check_entry(i64 offset, i64 size, i64 data_size) {
    if (size < kMinSize || offset < 0 || offset > data_size || size > data_size - offset) {
      return Code::kLengthMismatch;
    }
    return size > kMaxSize ? Code::kTooLarge : Code::kOk;
  }

  size_t file_of(i64 id) const {
    require(id >= 0 && id < first_ids_[data_sizes_.size()], "an id is out of range");
    return last_at_most(first_ids_.data(), data_sizes_.size(), id);
  }

  struct Entries {
    const i64 *begins, *ends;
  };

  const View<const i64> first_ids_, data_sizes_;
  std::deque<View<const i64>> arrays_;
  std::vector<Entries> entries_;
  const bool mapped_;
};

// `ranks` has the number of set bits before each block of words, and then their total.
void find_set_bits(nb::handle position_array, nb::handle word_array, nb::handle rank_array) {
  constexpr size_t kBlockWords = 8;
  const View<i64> positions(position_array);
  const View<const u64> words(word_array);
  const View<const i64> ranks(rank_array);
  const size_t blocks = words.size() / kBlockWords;
  require(ranks.size() == blocks + 1, "arrays differ in length");
  std::optional<WithoutGil> released;
  if (positions.size() >= 1024) released.emplace();
  for (size_t i = 0; i < positions.size(); ++i) {
    require(blocks > 0 && positions[i] >= 0 && positions[i] < ranks[blocks],
            "a position is outside the mask");
    const size_t block = last_at_most(ranks.data(), blocks, positions[i]);
    i64 rest = positions[i] - ranks[block];
    size_t word = block * kBlockWords;
    for (int bits; rest >= (bits = __builtin_popcountll(words[word])); rest -= bits) {
      require(++word < words.size(), "the ranks do not fit the mask");
    }
    require(rest >= 0, "the ranks do not fit the mask");
    positions[i] = static_cast<i64>(word * 64 + nth_bit(words[word], static_cast<u64>(rest)));
  }
}

// Replaces each value with the place of the last number that is at most that value, or with 0.
void bisect(nb::handle value_array, nb::handle number_array) {
  const View<i64> values(value_array);
  const View<const i64> numbers(number_array);
  std::optional<WithoutGil> released;
  if (values.size() >= 256) released.emplace();
  constexpr size_t kLanes = 16;  // searches that go in step, so that their cache misses overlap
  for (size_t first = 0; first < values.size(); first += kLanes) {
    const size_t lanes = std::min(kLanes, values.size() - first);
    i64 places[kLanes] = {};
    for (i64 count = static_cast<i64>(numbers.size()); count > 1; count -= count / 2) {
      for (size_t lane = 0; lane < lanes; ++lane)
        places[lane] += (numbers[places[lane] + count / 2] <= values[first + lane]) * (count / 2);
    }
    std::copy_n(places, lanes, &values[first]);
  }
}

}  // namespace

void bind_ids(nb::module_& module) {
  module.def("bisect", bisect, "values"_a, "numbers"_a);
  module.def("find_set_bits", find_set_bits, "positions"_a, "words"_a, "ranks"_a);
  nb::class_<IdTable>(module, "IdTable")
      .def(nb::init<nb::handle, nb::handle, nb::list, nb::handle, nb::handle, bool>(), "first_ids"_a,
           "data_sizes"_a, "tables"_a, "table_numbers"_a, "first_slots"_a, "mapped"_a)
      .def("locate", &IdTable::locate, "ids"_a, "places"_a, "status"_a);
}

}  // namespace tfr
