#include <algorithm>
#include <array>
#include <numeric>

#include "../numbers.h"
#include "../pieces.h"
#include "arrays.h"

namespace tfr {
namespace {

using namespace nb::literals;

template <class T>
auto copy_to_numpy(const std::vector<T>& items) {
  ByteVector bytes;
  const size_t size = items.size() * sizeof(T);
  std::copy_n(reinterpret_cast<const u8*>(items.data()), size, bytes.room_for(size));
  bytes.advance(size);
  return to_numpy(bytes);
}

template <class T>
std::vector<T> copy_from_numpy(nb::handle array) {
  const View<const u8> bytes(array);
  std::vector<T> items(bytes.size() / sizeof(T));
  std::copy_n(bytes.data(), items.size() * sizeof(T), reinterpret_cast<u8*>(items.data()));
  return items;
}

// Structs of i64s pass as an array with a row for each member.
template <class T>
auto to_columns(const std::vector<T>& items) {
  constexpr size_t kWidth = sizeof(T) / sizeof(i64);
  i64* const columns = new i64[kWidth * items.size()];
  const nb::capsule owner(columns, [](void* p) noexcept { delete[] static_cast<i64*>(p); });
  i64* next = columns;
  for (size_t at = 0; at < sizeof(T); at += sizeof(i64)) {
    for (const T& item : items) *next++ = load<i64>(reinterpret_cast<const u8*>(&item) + at);
  }
  return nb::ndarray<nb::numpy, i64, nb::ndim<2>>(columns, {kWidth, items.size()}, owner);
}

template <class T>
std::vector<T> from_columns(nb::handle array) {
  const View<const i64> columns(array);
  std::vector<T> items(columns.size() * sizeof(i64) / sizeof(T));
  const i64* next = columns.data();
  for (size_t at = 0; at < sizeof(T); at += sizeof(i64)) {
    for (T& item : items) store(reinterpret_cast<u8*>(&item) + at, *next++);
  }
  return items;
}

void measure(Measurer& measurer, nb::handle buffer_array, nb::handle starts, nb::handle sizes,
             nb::handle status_array) {
  const View<const u8> buffer(buffer_array);
  const View<const u32> status(status_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  require(status.size() == ranges.rows(), "arrays differ in length");
  const WithoutGil released;
  for (size_t row = 0; row < ranges.rows(); ++row) {
    const Span record = ranges.of(buffer.data(), row);
    measurer.add(status[row] ? Span{} : Span{record.begin + kHeaderSize, record.end - kFooterSize});
  }
}

nb::tuple give_measures(const Measurer& measurer) {
  nb::list names;
  for (const std::string& name : measurer.names) names.append(nb::bytes(name.data(), name.size()));
  return nb::make_tuple(names, copy_to_numpy(measurer.entries), copy_to_numpy(measurer.marks));
}

void make_marks(Marks* self, nb::list keys, nb::handle addresses, nb::handle entries, nb::handle marks) {
  std::vector<WantedKey> wanted;
  for (nb::handle key : keys) {
    const nb::bytes name = nb::cast<nb::bytes>(key[0]);
    wanted.push_back({{name.c_str(), name.size()},
                      static_cast<Form>(nb::cast<u32>(key[1])),
                      nb::cast<u64>(key[2]),
                      nb::cast<u64>(key[3])});
  }
  new (self) Marks(std::move(wanted), copy_from_numpy<i64>(addresses), copy_from_numpy<Entry>(entries),
                   copy_from_numpy<Mark>(marks));
}

void make_bundler(Bundler* self, const Marks& marks, nb::handle piece_array) {
  std::vector<Piece> pieces = from_columns<Piece>(piece_array);
  for (const Piece& each : pieces) {
    require(each.start >= 0 && each.count > 0 && each.count <= each.steps - each.start &&
                each.size >= static_cast<i64>(kFramingSize),
            "a piece lies outside its record");
  }
  new (self) Bundler(marks, std::move(pieces));
}

auto plan_reads(Bundler& bundler, nb::handle start_array) {
  if (start_array.is_none()) {
    bundler.read_apart();
  } else {
    const View<const i64> starts(start_array);
    require(starts.size() == bundler.sizes.size(), "arrays differ in length");
    bundler.read_in_place(starts.data());
  }
  return to_columns(bundler.reads);
}

void write_bundles(const Bundler& bundler, nb::handle byte_array, nb::handle read_status_array,
                   nb::handle out_array, nb::handle starts, nb::handle sizes, nb::handle status_array,
                   bool seals) {
  const View<const u8> bytes(byte_array);
  const View<const u32> read_status(read_status_array);
  const View<u8> out(out_array);
  const View<u32> status(status_array);
  const Ranges ranges(out.size(), starts, sizes, kFramingSize);
  const auto is_inside = [&](const Read& read) {
    return read.start >= 0 && read.size <= static_cast<i64>(bytes.size()) - read.start;
  };
  require(std::all_of(bundler.reads.begin(), bundler.reads.end(), is_inside) &&
              bundler.reads.empty() == bundler.sizes.empty() && read_status.size() == bundler.reads.size() &&
              status.size() == ranges.rows() &&
              std::equal(bundler.sizes.begin(), bundler.sizes.end(), ranges.sizes.data(),
                         ranges.sizes.data() + ranges.rows()),
          "the arrays do not fit the bundles");
  const WithoutGil released;
  bundler.write(bytes.data(), read_status.data(), out.data(), ranges.starts.data(), status.data(), seals);
}

// Repeats a step of `size` bytes.
void fill_steps(u8* out, size_t count, const u8* step, size_t size) {
  if (count != 0) std::copy_n(step, size, out);
  for (size_t done = size, total = count * size; done < total; done *= 2)
    std::copy_n(out, std::min(done, total - done), out + done);
}

// The opened bundles of a batch. An output has `width` steps for each, and `fill` is one step.
class Bundles {
 public:
  Bundles(nb::handle buffer, nb::handle starts, nb::handle sizes) : buffer_(buffer) {
    const Ranges ranges(buffer_.size(), starts, sizes, kFramingSize);
    pieces_.reserve(4 * (rows_ = ranges.rows()));
    for (size_t row = 0; row < rows_; ++row) {
      require(
          open_bundle(buffer_.data(), ranges.starts[row], ranges.sizes[row], static_cast<i64>(row), pieces_),
          "a row is no bundle of pieces");
    }
  }

  auto list_pieces() const { return to_columns(pieces_); }

  void lay(nb::handle step_array, nb::handle first_array, nb::handle out_array, size_t width,
           nb::handle fill_array, bool repeats_last) const {
    const View<const u8> steps(step_array), fill(fill_array);
    const View<const i64> firsts(first_array);
    const View<u8> out(out_array);
    const size_t size = fill.size();
    require(size != 0 && out.size() == rows_ * width * size && firsts.size() == pieces_.size(),
            "arrays differ in length");
    const auto place = [&](size_t piece, size_t at, size_t count) {
      require(firsts[piece] >= 0 && firsts[piece] + count <= steps.size() / size,
              "a piece lies outside its record");
      std::copy_n(steps.data() + firsts[piece] * size, count * size, out.data() + at * size);
    };
    for_each_piece(width, place, [&](size_t at, size_t count) {
      u8* const first = out.data() + at * size;
      fill_steps(first, count, repeats_last && at % width != 0 ? first - size : fill.data(), size);
    });
  }

  bool decode(nb::bytes key, u8 dtype_number, nb::handle out_array, size_t width,
              nb::handle fill_array) const {
    const View<const u8> fill(fill_array);
    const View<u8> out(out_array);
    const Dtype dtype = static_cast<Dtype>(dtype_number);
    const size_t size = fill.size();
    require(dtype <= Dtype::kU64 || dtype == Dtype::kF32, "only the decoder gives this dtype");
    require(out.size() == rows_ * width * size, "arrays differ in length");
    const std::string_view name(key.c_str(), key.size());
    bool sound = true;
    const auto place = [&](size_t piece, size_t at, size_t count) {
      sound = sound && count == static_cast<size_t>(pieces_[piece].count) &&
              decode_steps(buffer_.data(), pieces_[piece], name, dtype, size / item_size(dtype),
                           out.data() + at * size, out.data() + out.size());
    };
    for_each_piece(width, place, [&](size_t at, size_t count) {
      fill_steps(out.data() + at * size, count, fill.data(), size);
    });
    return sound;
  }

  void number(nb::handle segment_array, nb::handle position_array, size_t width) const {
    const View<int> segments(segment_array), positions(position_array);
    require(segments.size() == rows_ * width && positions.size() == rows_ * width, "arrays differ in length");
    int segment = 0;
    const auto place = [&](size_t, size_t at, size_t count) {
      std::fill_n(segments.data() + at, count, ++segment);
      std::iota(positions.data() + at, positions.data() + at + count, 0);
    };
    for_each_piece(width, place, [&](size_t at, size_t count) {
      std::fill_n(segments.data() + at, count, segment = 0);
      std::fill_n(positions.data() + at, count, 0);
    });
  }

 private:
  // Calls place(piece, at, count) for as much of each piece as its row has room for, and then pad(at, count)
  // for the rest of the row. `at` counts steps from the first row's.
  template <class Place, class Pad>
  void for_each_piece(size_t width, Place place, Pad pad) const {
    const WithoutGil released;
    for (size_t row = 0, piece = 0; row < rows_; ++row) {
      size_t at = row * width;
      const size_t end = at + width;
      for (; piece < pieces_.size() && pieces_[piece].row == static_cast<i64>(row); ++piece) {
        const size_t count = std::min(static_cast<size_t>(pieces_[piece].count), end - at);
        place(piece, at, count);
        at += count;
      }
      pad(at, end - at);
    }
  }

  const View<const u8> buffer_;
  std::vector<Bundled> pieces_;
  size_t rows_;
};

auto cut_joined(nb::handle bound_array, i64 width, nb::handle row_array) {
  const View<const i64> bounds(bound_array), rows(row_array);
  require(bounds.size() != 0 && bounds[0] == 0 && width > 0, "there are no bounds");
  const i64 *const first = bounds.data(), *const last = first + bounds.size() - 1;
  for (size_t row = 0; row < rows.size(); ++row)
    require(rows[row] >= 0 && rows[row] <= (*last - 1) / width, "a row lies beyond the records");
  // The rows are searched for side by side, so that their cache misses overlap.
  std::vector<const i64*> found(rows.size(), first);
  for (size_t left = bounds.size(); left > 1; left -= left / 2) {
    for (size_t row = 0; row < rows.size(); ++row)
      found[row] += left / 2 * (found[row][left / 2] <= rows[row] * width);
  }
  std::vector<std::array<i64, 5>> pieces;
  pieces.reserve(8 * rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const i64* bound = found[row];
    for (i64 at = rows[row] * width, end = std::min(at + width, *last); at < end; at = bound[1]) {
      if (bound[1] == at) bound = bound[2] > at ? bound + 1 : std::upper_bound(bound, last, at) - 1;
      pieces.push_back({static_cast<i64>(row), bound - first, at - *bound, std::min(end, bound[1]) - at,
                        bound[1] - *bound});
    }
  }
  return to_columns(pieces);
}

void fit(nb::handle length_array, i64 room, size_t open_rows, nb::handle row_array) {
  const View<const i64> lengths(length_array);
  const View<i64> rows(row_array);
  require(rows.size() == lengths.size(), "arrays differ in length");
  const WithoutGil released;
  fit_lengths(lengths.data(), lengths.size(), room, open_rows, rows.data());
}

}  // namespace

void bind_pieces(nb::module_& module) {
  nb::class_<Measurer>(module, "Measurer")
      .def(nb::init<>())
      .def("add", measure, "buffer"_a, "starts"_a, "sizes"_a, "status"_a)
      .def("finish", give_measures);
  nb::class_<Marks>(module, "Marks")
      .def("__init__", make_marks, "keys"_a, "addresses"_a, "entries"_a, "marks"_a);
  nb::class_<Bundler>(module, "Bundler")
      .def("__init__", make_bundler, "marks"_a, "pieces"_a, nb::keep_alive<1, 2>())
      .def("sizes", [](const Bundler& bundler) { return copy_to_numpy(bundler.sizes); })
      .def("plan_reads", plan_reads, "starts"_a.none())
      .def("write", write_bundles, "read"_a, "read_status"_a, "buffer"_a, "starts"_a, "sizes"_a, "status"_a,
           "seals"_a);
  nb::class_<Bundles>(module, "Bundles")
      .def(nb::init<nb::handle, nb::handle, nb::handle>(), "buffer"_a, "starts"_a, "sizes"_a)
      .def("list_pieces", &Bundles::list_pieces)
      .def("lay", &Bundles::lay, "steps"_a, "firsts"_a, "out"_a, "width"_a, "fill"_a, "repeats_last"_a)
      .def("decode", &Bundles::decode, "key"_a, "dtype"_a, "out"_a, "width"_a, "fill"_a)
      .def("number", &Bundles::number, "segments"_a, "positions"_a, "width"_a);
  module.def("cut_joined", cut_joined, "bounds"_a, "width"_a, "rows"_a);
  module.def("fit_lengths", fit, "lengths"_a, "room"_a, "open_rows"_a, "rows"_a);
}

}  // namespace tfr
