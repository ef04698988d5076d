#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <numeric>
#include <optional>

#include "../decoder.h"
#include "../gather.h"
#include "arrays.h"

namespace tfr {
namespace {

using namespace nb::literals;

void check_rows(nb::handle buffer_array, nb::handle starts, nb::handle sizes, nb::handle status_array) {
  constexpr size_t kAhead = 4;
  const View<const u8> buffer(buffer_array);
  const View<u32> status(status_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  require(status.size() == ranges.rows(), "arrays differ in length");
  const WithoutGil released;
  for (size_t row = 0; row < ranges.rows(); ++row) {
    if (const size_t later = row + kAhead; later < ranges.rows())
      prefetch(buffer.data(), ranges.starts[later], static_cast<u64>(ranges.sizes[later]));
    if (status[row] != 0) continue;
    status[row] = check_record(buffer.data() + ranges.starts[row], static_cast<u64>(ranges.sizes[row]));
  }
}

// Where each of the sound records at the buffer's start begins, and where the last one ends, as int64s.
auto sound_bounds(nb::handle buffer_array) {
  const View<const u8> buffer(buffer_array);
  ByteVector bounds;
  bounds.append(0);
  {
    const WithoutGil released;
    for (u64 at = 0; buffer.size() - at >= kFramingSize;) {
      const u64 length = load<u64>(buffer.data() + at);
      if (length > buffer.size() - at - kFramingSize) break;
      if (check_record(buffer.data() + at, length + kFramingSize) != 0) break;
      at += length + kFramingSize;
      bounds.append(static_cast<i64>(at));
    }
  }
  return to_numpy(bounds);
}

void copy_ranges(nb::handle source_array, nb::handle source_starts, nb::handle sizes, nb::handle target_array,
                 nb::handle target_starts) {
  const View<const u8> source(source_array);
  const View<u8> target(target_array);
  const Ranges from(source.size(), source_starts, sizes, 0), to(target.size(), target_starts, sizes, 0);
  const WithoutGil released;
  for (size_t row = 0; row < from.rows(); ++row) {
    std::copy_n(source.data() + from.starts[row], from.sizes[row], target.data() + to.starts[row]);
  }
}

// Copies each range to the start of its row of `padded`, and cuts it there. Starts and bounds count items of
// `step` bytes. The rest of a row stays as it is, unless `clear` asks for zeros.
void copy_to_rows(nb::handle source_array, nb::handle start_array, nb::handle bound_array, u64 step,
                  nb::handle padded_array, bool clear) {
  constexpr u64 kShort = 128;
  static constexpr auto kOnesThenZeros = [] {
    std::array<u8, 2 * kShort> bytes{};
    for (size_t at = 0; at < kShort; ++at) bytes[at] = 0xff;
    return bytes;
  }();
  const View<const u8> source(source_array);
  const View<const u64> starts(start_array), bounds(bound_array);
  const View<u8> padded(padded_array);
  const size_t rows = bounds.size() - 1;
  require(bounds.size() > 1 && starts.size() == rows && step != 0, "arrays differ in length");
  require(padded.size() % (rows * step) == 0, "the rows do not hold whole items");
  const u64 row_size = padded.size() / rows, items = source.size() / step, room = row_size / step;
  const WithoutGil released;
  for (size_t row = 0; row < rows; ++row) {
    const u64 first = starts[row], count = std::min(bounds[row + 1] - bounds[row], room);
    require(first <= items && count <= items - first, "a row lies outside its values");
    const u8* const from = source.data() + first * step;
    u8* const to = padded.data() + row * row_size;
    if (row_size > kShort || row_size % 16 != 0 || items - first < room) {
      std::fill_n(std::copy_n(from, count * step, to), clear ? row_size - count * step : 0, 0);
      continue;
    }
    // Short rows differ in length at random, so they take no branch on it.
    using Bytes = u8 __attribute__((vector_size(16)));
    const u8* const mask = &kOnesThenZeros[kShort - count * step];
    for (u64 at = 0; at < row_size; at += 16) {
      const Bytes copied = load<Bytes>(mask + at), rest = clear ? Bytes{} : load<Bytes>(to + at);
      store(to + at, (load<Bytes>(from + at) & copied) | (rest & ~copied));
    }
  }
}

// These two keep the GIL for a batch's worth of items. NumPy would hand it over, which costs more than they
// do.
bool any_failed(nb::handle status_array) {
  const View<const u32> status(status_array);
  return std::accumulate(status.data(), status.data() + status.size(), 0u, std::bit_or<>()) != 0;
}

void fill_offsets(nb::handle length_array, nb::handle offset_array) {
  const View<const u64> lengths(length_array);
  const View<u64> offsets(offset_array);
  require(offsets.size() == lengths.size() + 1, "arrays differ in length");
  std::optional<WithoutGil> released;
  if (lengths.size() > 1 << 14) released.emplace();
  offsets[0] = 0;
  std::partial_sum(lengths.data(), lengths.data() + lengths.size(), offsets.data() + 1);
}

// The memory of one ragged array, kept for the next batch when the last view of it dies: fresh pages cost
// more than decoding into them. The GIL is its lock.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  explicit Pool(size_t max_idle) { idle_.reserve(max_idle); }

  ByteVector take() {
    if (idle_.empty()) return {};
    ByteVector bytes = std::move(idle_.back());
    idle_.pop_back();
    bytes.clear();
    return bytes;
  }

  template <class Item>
  nb::ndarray<nb::numpy, Item, nb::ndim<1>> lend(ByteVector& bytes) {
    constexpr size_t kMinSize = 4 << 10;
    if (bytes.capacity() / 4 > bytes.size()) bytes.set_capacity(bytes.size());  // the caller may keep it
    if (bytes.size() < kMinSize) return to_numpy<Item>(bytes);
    Loan* const loan = new Loan{std::move(bytes), weak_from_this()};
    const nb::capsule owner(loan, [](void* pointer) noexcept {
      const std::unique_ptr<Loan> ended(static_cast<Loan*>(pointer));
      if (const auto pool = ended->pool.lock(); pool && pool->idle_.size() < pool->idle_.capacity())
        pool->idle_.push_back(std::move(ended->bytes));
    });
    return {const_cast<u8*>(loan->bytes.data()), {loan->bytes.size() / sizeof(Item)}, owner};
  }

 private:
  struct Loan {
    ByteVector bytes;
    std::weak_ptr<Pool> pool;
  };

  std::vector<ByteVector> idle_;
};

struct PoolingDecoder : Decoder {
  using Decoder::Decoder;

  struct Pools {
    std::shared_ptr<Pool> values, lengths;
  };
  std::vector<Pools> pools;
};

void make_decoder(PoolingDecoder* self, nb::list key_list, nb::bytes packed_columns, nb::bytes defaults,
                  size_t max_idle) {
  std::vector<Key> keys;
  for (nb::handle key : key_list) {
    const nb::bytes name = nb::cast<nb::bytes>(key[1]);
    keys.emplace_back(nb::cast<u32>(key[0]), std::string(name.c_str(), name.size()));
  }
  std::vector<Column> columns(packed_columns.size() / sizeof(Column));
  std::copy_n(packed_columns.c_str(), columns.size() * sizeof(Column),
              reinterpret_cast<char*>(columns.data()));
  new (self) PoolingDecoder(keys, std::move(columns), std::string(defaults.c_str(), defaults.size()));
  while (self->pools.size() < self->ragged_outputs())
    self->pools.push_back({std::make_shared<Pool>(max_idle), std::make_shared<Pool>(max_idle)});
}

nb::list decode(const PoolingDecoder& decoder, nb::handle buffer_array, nb::handle starts, nb::handle sizes,
                nb::handle status_array, nb::list dense_arrays, u32 bypassed_output, nb::handle hole_array) {
  const View<const u8> buffer(buffer_array);
  const View<u32> status(status_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  require(status.size() == ranges.rows(), "arrays differ in length");
  require(dense_arrays.size() == decoder.dense_row_sizes().size(), "the table has other dense outputs");

  std::deque<View<u8>> views;
  std::vector<u8*> dense;
  for (const u64 row_size : decoder.dense_row_sizes()) {
    const View<u8>& view = views.emplace_back(dense_arrays[dense.size()]);
    require(view.size() == ranges.rows() * row_size, "a dense output has the wrong size");
    dense.push_back(view.data());
  }
  std::vector<RaggedOutput> ragged;
  for (const auto& pools : decoder.pools) ragged.push_back({pools.values->take(), pools.lengths->take(), {}});
  Batch batch{buffer.data(), ranges.starts.data(), ranges.sizes.data(), ranges.rows()};
  std::optional<View<const i64>> holes;
  if (!hole_array.is_none()) {
    require(holes.emplace(hole_array).size() == batch.rows, "arrays differ in length");
    batch.bypassed_output = bypassed_output;
    batch.holes = holes->data();
  }
  {
    const WithoutGil released;
    decoder.decode(batch, status.data(), dense.data(), ragged.data());
  }
  nb::list outputs;
  nb::object no_steps;  // making an array is most of the time for which this holds the GIL
  for (const auto& pools : decoder.pools) {
    RaggedOutput& output = ragged[outputs.size()];
    if (output.steps.size() == 0 && !no_steps) no_steps = nb::cast(to_numpy<i64>(output.steps));
    const nb::object steps = output.steps.size() == 0 ? no_steps : nb::cast(to_numpy<i64>(output.steps));
    outputs.append(nb::make_tuple(pools.values->lend<u8>(output.values),
                                  pools.lengths->lend<i64>(output.lengths), steps));
  }
  return outputs;
}

nb::bytes to_bytes(Span span) { return nb::bytes(span.begin, span.size()); }

nb::tuple describe_feature(Message feature) {
  Values values;
  nb::list runs;
  if (read_values(feature, values)) {
    for_each_run(values, [&](Span run) {
      runs.append(to_bytes(run));
      return true;
    });
  }
  return nb::make_tuple(static_cast<u32>(values.kind), runs);
}

nb::dict describe(nb::handle payload_bytes, u32 section) {
  const View<const u8> payload(payload_bytes);
  nb::dict described;
  for_each_entry({payload.data(), payload.data() + payload.size()}, static_cast<Section>(section),
                 [&](Span key, Message value) {
                   nb::list features;
                   const auto add = [&](Message feature) {
                     features.append(describe_feature(feature));
                     return true;
                   };
                   section == kContext ? add(value) : for_each_step(value, add);
                   described[to_bytes(key)] = features;
                 });
  return described;
}

}  // namespace

void bind_batches(nb::module_& module) {
  module.def("check", check_rows, "buffer"_a, "starts"_a, "sizes"_a, "status"_a);
  module.def("sound_bounds", sound_bounds, "buffer"_a);
  module.def("copy_ranges", copy_ranges, "source"_a, "source_starts"_a, "sizes"_a, "target"_a,
             "target_starts"_a);
  module.def("copy_to_rows", copy_to_rows, "source"_a, "starts"_a, "bounds"_a, "step"_a, "padded"_a,
             "clear"_a);
  module.def("any_failed", any_failed, "status"_a);
  module.def("fill_offsets", fill_offsets, "lengths"_a, "offsets"_a);
  module.def("describe", describe, "payload"_a, "section"_a);
  nb::class_<PoolingDecoder>(module, "Decoder")
      .def("__init__", make_decoder, "keys"_a, "columns"_a, "defaults"_a, "max_idle"_a = 0)
      .def("decode", decode, "buffer"_a, "starts"_a, "sizes"_a, "status"_a, "dense"_a,
           "bypassed_output"_a = kNone, "holes"_a = nb::none());
}

}  // namespace tfr
