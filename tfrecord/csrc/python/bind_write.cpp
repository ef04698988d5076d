// Encodes and frames records, and deals them out to shards.
#include <list>
#include <set>

#include "arrays.h"
#include "values.h"

namespace tfr {
namespace {

using namespace nb::literals;

constexpr size_t kLarge = 1 << 16;  // bytes, from which on it pays to let go of the GIL

// Bytes to fill in.
u8* new_bytes(size_t size, nb::object& bytes) {
  bytes = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  if (!bytes.is_valid()) throw nb::python_error();
  return reinterpret_cast<u8*>(PyBytes_AS_STRING(bytes.ptr()));
}

// The arguments of one call of `encode`, on their way into the encoder.
class Stager {
 public:
  nb::list found;

  Stager(Encoder& encoder, nb::handle convert, nb::dict known, nb::handle first_row)
      : encoder_(encoder), reader_(encoder), convert_(convert), first_row_(first_row), known_(known) {}

  void add_column(nb::tuple column) {
    const nb::handle key = column[0], values = column[1], places = column[2], counts = column[3];
    FeatureColumn staged{key_of(key, 0), {}, {}};
    if (!counts.is_none()) {
      const View<const i64> each(counts);
      staged.counts.assign(each.data(), each.data() + each.size());
    }
    if (places.is_none()) {
      const auto numbers = reader_.read_array(values.ptr(), 2);
      require(numbers.has_value(), "a column is no plain array");
      staged.all = *numbers;
    } else {
      const View<const u8>& buffer = buffers_.emplace_back(values);
      const Ranges ranges(buffer.size(), nb::object(places[0]), nb::object(places[1]), 0);
      staged.all = {kBytesList, encoder_.strings.size(), ranges.rows()};
      for (size_t i = 0; i < ranges.rows(); ++i) encoder_.strings.push_back(ranges.of(buffer.data(), i));
    }
    note(key, staged.all, -1);
    encoder_.add_column(std::move(staged));
  }

  void add_context(size_t row, nb::dict context) {
    for_each_value(context, [&](nb::handle key, nb::handle value) {
      const std::string_view name = key_of(key, row);
      Feature feature = feature_of(key, value, row);
      note(key, feature, static_cast<i64>(row));
      encoder_.add_feature(row, name, feature);
    });
  }

  void add_feature_lists(size_t row, nb::dict lists) {
    for_each_value(lists, [&](nb::handle key, nb::handle value) {
      std::vector<Feature> steps;
      for (const nb::handle step : value) steps.push_back(feature_of(key, step, row));
      encoder_.add_feature_list(row, key_of(key, row), steps);
      reader_.traits = 0;  // only specs store feature lists, and they check their own values
    });
  }

 private:
  // Converting runs Python code, during which another thread may change the dict.
  template <class Visit>
  static void for_each_value(nb::dict values, Visit visit) {
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(values.ptr(), &position, &key, &value);) {
      if (value != Py_None) visit(nb::borrow(key), nb::borrow(value));
    }
  }

  nb::object converted(nb::handle key, nb::handle value, size_t row) {
    PyObject* const result = call_python(convert_.ptr(), nb::make_tuple(key, value, first_row_, row).ptr());
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }

  std::string_view key_of(nb::handle key, size_t row) {
    const auto text = PyUnicode_Check(key.ptr()) ? reader_.hold(key.ptr()) : std::nullopt;
    if (!text) converted(key, nb::int_(0), row);  // which says what is wrong with it
    return text.value();
  }

  __attribute__((always_inline)) Feature feature_of(nb::handle key, nb::handle value, size_t row) {
    auto feature = reader_.read(value.ptr());
    if (!feature) feature = reader_.read(converted(key, value, row).ptr());
    return feature.value();
  }

  // Reports the feature's traits if any is new. Integers become floats if the key is known to hold floats.
  __attribute__((always_inline)) void note(nb::handle key, Feature& feature, i64 row) {
    PyObject* const stored = PyDict_GetItemWithError(known_.ptr(), key.ptr());
    if (!stored && PyErr_Occurred()) throw nb::python_error();
    const long known = stored ? PyLong_AsLong(stored) : 0;
    if (feature.kind == kInt64List && known & 1 << kFloatList) feature = reader_.as_floats(feature);
    const long traits = std::exchange(reader_.traits, 0) | (feature.kind == kNoKind ? 0 : 1 << feature.kind);
    if (traits & ~known) report(key, traits, row);
  }

  __attribute__((noinline, cold)) void report(nb::handle key, long traits, i64 row) {
    if (reported_.emplace(key.ptr(), traits).second) found.append(nb::make_tuple(key, traits, row));
  }

  Encoder& encoder_;
  ValueReader reader_;
  nb::handle convert_, first_row_;
  nb::dict known_;
  std::set<std::pair<PyObject*, long>> reported_;  // the reader holds each key, so no address is used again
  std::list<View<const u8>> buffers_;
};

nb::tuple encode(size_t rows, nb::handle columns, nb::list contexts, nb::list feature_lists,
                 nb::handle convert, nb::dict known, nb::handle first_row) {
  require(contexts.size() <= rows && feature_lists.size() <= rows, "there are more dicts than rows");
  Encoder encoder(rows);
  Stager stager(encoder, convert, known, first_row);
  for (const nb::handle column : columns) stager.add_column(nb::cast<nb::tuple>(column));
  if (contexts.size() != 0)
    encoder.reserve(contexts.size() * std::min<size_t>(nb::cast<nb::dict>(contexts[0]).size(), 64));
  for (size_t row = 0; row < contexts.size(); ++row)
    stager.add_context(row, nb::cast<nb::dict>(contexts[row]));
  for (size_t row = 0; row < feature_lists.size(); ++row) {
    stager.add_feature_lists(row, nb::cast<nb::dict>(feature_lists[row]));
  }
  ByteVector out;
  std::optional<WithoutGil> released;
  if (rows >= 64) released.emplace();
  const i64 too_large = encoder.encode(out);
  released.reset();
  // A copy of a few bytes costs less than an array does.
  const nb::object framed = out.size() < kLarge ? nb::bytes(out.data(), out.size()) : nb::cast(to_numpy(out));
  return nb::make_tuple(framed, too_large, stager.found);
}

nb::object frame(nb::list payloads) {
  std::list<View<const u8>> views;
  size_t size = 0;
  for (const nb::handle payload : payloads) size += views.emplace_back(payload).size() + kFramingSize;
  nb::object framed;
  u8* out = new_bytes(size, framed);
  std::optional<WithoutGil> released;
  if (size >= kLarge) released.emplace();
  for (const View<const u8>& view : views) {
    write_framed(out, view.data(), view.size());
    out += view.size() + kFramingSize;
  }
  released.reset();
  return framed;
}

nb::tuple deal(nb::handle framed, size_t shards) {
  require(shards != 0, "there are no shards");
  const View<const u8> data(framed);
  std::vector<size_t> sizes, totals;
  for (size_t at = 0; at != data.size(); at += sizes.back()) {
    const size_t left = data.size() - at;
    const u64 length = left < kFramingSize ? 0 : load<u64>(data.data() + at);
    require(left >= kFramingSize && length <= left - kFramingSize, "the last record is not whole");
    if (totals.size() < shards) totals.push_back(0);
    totals[sizes.size() % shards] += length + kFramingSize;
    sizes.push_back(length + kFramingSize);
  }
  nb::list shares;
  std::vector<u8*> ends;
  for (const size_t total : totals) {
    nb::object share;
    ends.push_back(new_bytes(total, share));
    shares.append(share);
  }
  {
    const WithoutGil released;
    const u8* record = data.data();
    for (size_t i = 0; i < sizes.size(); record += sizes[i++]) {
      u8*& end = ends[i % shards];
      end = std::copy_n(record, sizes[i], end);
    }
  }
  return nb::make_tuple(sizes.size(), shares);
}

}  // namespace

void bind_write(nb::module_& module) {
  module.def("encode", encode, "rows"_a, "columns"_a, "contexts"_a, "feature_lists"_a, "convert"_a, "known"_a,
             "first_row"_a.none());
  module.def("frame", frame, "payloads"_a);
  module.def("deal", deal, "framed"_a, "shards"_a);
}

}  // namespace tfr
