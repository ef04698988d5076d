#include <algorithm>
#include <array>
#include <numeric>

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

void make_marks(Marks* self, nb::list keys, bool common, nb::handle addresses, nb::handle entries,
                nb::handle marks) {
  std::vector<WantedKey> wanted;
  for (nb::handle key : keys) {
    const nb::bytes name = nb::cast<nb::bytes>(key[0]);
    wanted.push_back({{name.c_str(), name.size()},
                      static_cast<Form>(nb::cast<u32>(key[1])),
                      nb::cast<u64>(key[2]),
                      nb::cast<u64>(key[3])});
  }
  new (self) Marks(std::move(wanted), common, copy_from_numpy<i64>(addresses),
                   copy_from_numpy<Entry>(entries), copy_from_numpy<Mark>(marks));
}

void make_bundler(Bundler* self, const Marks& marks, nb::handle piece_array) {
  std::vector<Piece> pieces = copy_from_numpy<Piece>(piece_array);
  for (const Piece& each : pieces) {
    require(each.start >= 0 && each.count > 0 && each.count <= each.steps - each.start &&
                each.size >= static_cast<i64>(kFramingSize),
            "a piece lies outside its record");
  }
  new (self) Bundler(marks, std::move(pieces));
}

void write_bundles(const Bundler& bundler, nb::handle byte_array, nb::handle read_status_array,
                   nb::handle out_array, nb::handle starts, nb::handle sizes, nb::handle status_array) {
  const View<const u8> bytes(byte_array);
  const View<const u32> read_status(read_status_array);
  const View<u8> out(out_array);
  const View<u32> status(status_array);
  const Ranges ranges(out.size(), starts, sizes, kFramingSize);
  size_t total = 0;
  for (const Stretch& read : bundler.reads) total += static_cast<size_t>(read.size);
  require(bytes.size() == total && read_status.size() == bundler.reads.size() &&
              status.size() == ranges.rows() &&
              std::equal(bundler.sizes.begin(), bundler.sizes.end(), ranges.sizes.data(),
                         ranges.sizes.data() + ranges.rows()),
          "the arrays do not fit the bundles");
  const WithoutGil released;
  bundler.write(bytes.data(), read_status.data(), out.data(), ranges.starts.data(), status.data());
}

auto open_bundles(nb::handle buffer_array, nb::handle starts, nb::handle sizes) {
  const View<const u8> buffer(buffer_array);
  const Ranges ranges(buffer.size(), starts, sizes, kFramingSize);
  std::vector<Piece> pieces;
  for (size_t row = 0; row < ranges.rows(); ++row) {
    require(open_bundle(buffer.data(), ranges.starts[row], ranges.sizes[row], static_cast<i64>(row), pieces),
            "a row is no bundle of pieces");
  }
  return copy_to_numpy(pieces);
}

// Calls place(piece, at) for each piece, and then pad(at, end) for its row. Both count steps from the first
// row's.
template <class Place, class Pad>
void for_each_piece(const View<const i64>& rows, const View<const i64>& counts, size_t width, size_t steps,
                    Place place, Pad pad) {
  require(rows.size() == counts.size(), "arrays differ in length");
  const WithoutGil released;
  size_t piece = 0;
  for (size_t end = width; end <= steps; end += width) {
    size_t at = end - width;
    for (const size_t first = piece; piece < rows.size() && rows[piece] == rows[first]; ++piece) {
      require(static_cast<size_t>(counts[piece]) <= end - at, "the pieces do not fit their row");
      place(piece, at);
      at += static_cast<size_t>(counts[piece]);
    }
    pad(at, end);
  }
}

void lay_pieces(nb::handle step_array, nb::handle first_array, nb::handle row_array, nb::handle count_array,
                nb::handle out_array, size_t width, nb::handle fill_array, bool repeats_last) {
  const View<const u8> steps(step_array), fill(fill_array);
  const View<const i64> firsts(first_array), rows(row_array), counts(count_array);
  const View<u8> out(out_array);
  const size_t size = fill.size();
  require(size != 0 && width != 0 && firsts.size() == rows.size(), "arrays differ in length");
  const auto place = [&](size_t piece, size_t at) {
    require(firsts[piece] >= 0 && static_cast<size_t>(firsts[piece] + counts[piece]) <= steps.size() / size,
            "a piece lies outside its record");
    std::copy_n(steps.data() + firsts[piece] * size, counts[piece] * size, out.data() + at * size);
  };
  const auto pad = [&](size_t at, size_t end) {
    if (at == end) return;
    u8* const first = out.data() + at * size;
    std::copy_n(repeats_last && at % width != 0 ? first - size : fill.data(), size, first);
    for (size_t done = size, total = (end - at) * size; done < total; done *= 2)
      std::copy_n(first, std::min(done, total - done), first + done);
  };
  for_each_piece(rows, counts, width, out.size() / size, place, pad);
}

void number_pieces(nb::handle row_array, nb::handle count_array, nb::handle segment_array,
                   nb::handle position_array, size_t width) {
  const View<const i64> rows(row_array), counts(count_array);
  const View<int> segments(segment_array), positions(position_array);
  require(width != 0 && segments.size() == positions.size(), "arrays differ in length");
  int segment = 0;
  const auto place = [&](size_t piece, size_t at) {
    std::fill_n(segments.data() + at, counts[piece], ++segment);
    std::iota(positions.data() + at, positions.data() + at + counts[piece], 0);
  };
  const auto pad = [&](size_t at, size_t end) {
    std::fill(segments.data() + at, segments.data() + end, segment = 0);
    std::fill(positions.data() + at, positions.data() + end, 0);
  };
  for_each_piece(rows, counts, width, segments.size(), place, pad);
}

auto cut_joined(nb::handle bound_array, i64 width, nb::handle row_array) {
  const View<const i64> bounds(bound_array), rows(row_array);
  require(bounds.size() != 0 && bounds[0] == 0 && width > 0, "there are no bounds");
  const i64 *const first = bounds.data(), *const last = first + bounds.size() - 1;
  std::vector<std::array<i64, 5>> pieces;
  for (size_t row = 0; row < rows.size(); ++row) {
    require(rows[row] >= 0 && rows[row] <= (*last - 1) / width, "a row lies beyond the records");
    const i64* bound = first;
    for (i64 at = rows[row] * width, end = std::min(at + width, *last); at < end; at = bound[1]) {
      bound = bound[1] == at && bound[2] > at ? bound + 1 : std::upper_bound(bound, last, at) - 1;
      pieces.push_back({static_cast<i64>(row), bound - first, at - *bound, std::min(end, bound[1]) - at,
                        bound[1] - *bound});
    }
  }
  return copy_to_numpy(pieces);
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
      .def("__init__", make_marks, "keys"_a, "common"_a, "addresses"_a, "entries"_a, "marks"_a);
  nb::class_<Bundler>(module, "Bundler")
      .def("__init__", make_bundler, "marks"_a, "pieces"_a, nb::keep_alive<1, 2>())
      .def("sizes", [](const Bundler& bundler) { return copy_to_numpy(bundler.sizes); })
      .def("reads", [](const Bundler& bundler) { return copy_to_numpy(bundler.reads); })
      .def("write", write_bundles, "read"_a, "read_status"_a, "buffer"_a, "starts"_a, "sizes"_a, "status"_a);
  module.def("open_bundles", open_bundles, "buffer"_a, "starts"_a, "sizes"_a);
  module.def("lay_pieces", lay_pieces, "steps"_a, "firsts"_a, "rows"_a, "counts"_a, "out"_a, "width"_a,
             "fill"_a, "repeats_last"_a);
  module.def("number_pieces", number_pieces, "rows"_a, "counts"_a, "segments"_a, "positions"_a, "width"_a);
  module.def("cut_joined", cut_joined, "bounds"_a, "width"_a, "rows"_a);
  module.def("fit_lengths", fit, "lengths"_a, "room"_a, "open_rows"_a, "rows"_a);
}

}  // namespace tfr
