// Copies Python's numbers and strings, flat lists of them, and numpy's arrays into an Encoder.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "../encoder.h"
#include "view.h"

namespace tfr {

// What a value is like, besides the bit `1 << kind`. Mirrors `Trait` in format/encoding.py.
constexpr u32 kUint8Array = 1 << 4, kRounded = 1 << 5;

// A function that gives nothing has met something unusual, which Python then converts or refuses. None of
// them runs Python code, so a list cannot change while it is read.
class ValueReader {
 public:
  u32 traits = 0;  // of all that was read since the caller last cleared them

  explicit ValueReader(Encoder& encoder) : encoder_(encoder) { held_.reserve(64); }

  __attribute__((always_inline)) std::optional<Feature> read(PyObject* value) {
    if (PyList_Check(value) || PyTuple_Check(value)) {
      return read_items(PySequence_Fast_ITEMS(value), static_cast<size_t>(PySequence_Fast_GET_SIZE(value)));
    }
    if (PyLong_Check(value) || PyFloat_Check(value)) {
      const Kind kind = append_item(value);
      if (kind == kNoKind) return std::nullopt;
      return Feature{kind, (kind == kInt64List ? encoder_.integers.size() : encoder_.floats.size()) - 1, 1};
    }
    return has_type(value, "numpy.ndarray") ? read_array(value, 1) : read_items(&value, 1);
  }

  // Takes an array for a string that was read as uint8 if it has at least `min_string_rank` axes.
  std::optional<Feature> read_array(PyObject* array, int min_string_rank) {
    const Start start = this->start();
    const Kind kind = append_buffer(array, min_string_rank, false);
    if (kind == kNoKind) return std::nullopt;
    return since(start, kind);
  }

  // The same integers as a float list, or the integers themselves if any would change.
  __attribute__((noinline)) Feature as_floats(Feature integers) {
    const i64* const begin = encoder_.integers.data() + integers.first;
    if (!std::all_of(begin, begin + integers.count, is_exact_float)) return integers;
    const Start start = this->start();
    encoder_.floats.insert(encoder_.floats.end(), begin, begin + integers.count);
    return since(start, kFloatList);
  }

  // The bytes of a str or a bytes object, which then lives as long as this does.
  std::optional<std::string_view> hold(PyObject* string) {
    const bool is_bytes = PyBytes_Check(string);
    if (!is_bytes && !PyUnicode_Check(string)) return std::nullopt;
    Py_ssize_t size = is_bytes ? PyBytes_GET_SIZE(string) : 0;
    const char* const data = is_bytes ? PyBytes_AS_STRING(string) : PyUnicode_AsUTF8AndSize(string, &size);
    if (!data) {
      PyErr_Clear();
      return std::nullopt;
    }
    held_.push_back(nb::borrow(string));
    return std::string_view(data, static_cast<size_t>(size));
  }

 private:
  struct Start {
    size_t integers, floats, strings;
  };

  Start start() const { return {encoder_.integers.size(), encoder_.floats.size(), encoder_.strings.size()}; }

  Feature since(Start start, Kind kind) const {
    const auto member = kind == kInt64List   ? &Start::integers
                        : kind == kFloatList ? &Start::floats
                                             : &Start::strings;
    return {kind, start.*member, this->start().*member - start.*member};
  }

  // By name, so that this module needs no numpy to load.
  static bool has_type(PyObject* value, std::string_view prefix) {
    return std::strncmp(Py_TYPE(value)->tp_name, prefix.data(), prefix.size()) == 0;
  }

  std::optional<Feature> read_items(PyObject* const* items, size_t count) {
    const Start start = this->start();
    Kind kind = kNoKind;
    for (size_t i = 0; i < count; ++i) {
      const Kind own = append_item(items[i]);
      if (own == kNoKind || (kind != kNoKind && (own == kBytesList) != (kind == kBytesList))) {
        return std::nullopt;
      }
      kind = kind == kNoKind || kind == own ? own : kFloatList;
      // One float makes floats of the integers before it and after it.
      if (kind == kFloatList && encoder_.integers.size() != start.integers) {
        const size_t mixed = encoder_.integers.size() - start.integers;
        for (size_t n = 0; n < mixed; ++n) {
          encoder_.floats.push_back(narrowed(encoder_.integers[start.integers + n]));
        }
        encoder_.integers.resize(start.integers);
        if (own == kFloatList) {
          const auto first = encoder_.floats.begin() + static_cast<std::ptrdiff_t>(start.floats);
          std::rotate(first, first + 1, encoder_.floats.end());
        }
      }
    }
    return since(start, kind);
  }

  Kind append_item(PyObject* item) {
    if (PyLong_Check(item)) {
      int overflow;
      encoder_.integers.push_back(PyLong_AsLongLongAndOverflow(item, &overflow));
      return overflow ? kNoKind : kInt64List;
    }
    if (PyFloat_Check(item)) {
      encoder_.floats.push_back(narrowed(PyFloat_AS_DOUBLE(item)));
      return kFloatList;
    }
    if (const auto string = hold(item)) {
      const u8* const begin = reinterpret_cast<const u8*>(string->data());
      encoder_.strings.push_back({begin, begin + string->size()});
      return kBytesList;
    }
    return has_type(item, "numpy.") ? append_buffer(item, 1, true) : kNoKind;
  }

  Kind append_buffer(PyObject* object, int min_string_rank, bool only_scalar) {
    struct Buffer : Py_buffer {
      ~Buffer() { PyBuffer_Release(this); }
    } buffer{};
    if (PyObject_GetBuffer(object, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return kNoKind;
    }
    if (only_scalar && buffer.ndim != 0) return kNoKind;
    if (buffer.len == 0 && std::strcmp(buffer.format, "1s") == 0) return kBytesList;
    if (std::strlen(buffer.format) != 1) return kNoKind;
    const Span data{static_cast<const u8*>(buffer.buf), static_cast<const u8*>(buffer.buf) + buffer.len};
    if (buffer.format[0] == 'B' && buffer.ndim >= min_string_rank) traits |= kUint8Array;
    static_assert(sizeof(long) == 8);
    // clang-format off
    switch (buffer.format[0]) {
      case '?': return append<u8>(data, encoder_.integers, [](u8 value) { return value != 0; });
      case 'b': return append_integers<signed char>(data);
      case 'B': return append_integers<u8>(data);
      case 'h': return append_integers<short>(data);
      case 'H': return append_integers<u16>(data);
      case 'i': return append_integers<int>(data);
      case 'I': return append_integers<u32>(data);
      case 'l': case 'q': return append_integers<i64>(data);
      case 'L': case 'Q': return append_unsigned(data);
      case 'f': return append<float>(data, encoder_.floats, [](float value) { return value; });
      case 'd': return append_doubles(data);
      default: return kNoKind;
    }
    // clang-format on
  }

  template <class From, class To, class Convert>
  static Kind append(Span data, std::vector<To>& values, Convert convert) {
    const size_t first = values.size(), count = data.size() / sizeof(From);
    values.resize(first + count);
    To* const out = values.data() + first;
    for (size_t i = 0; i < count; ++i) out[i] = convert(load<From>(data.begin + i * sizeof(From)));
    return std::is_same_v<To, float> ? kFloatList : kInt64List;
  }

  template <class From>
  Kind append_integers(Span data) {
    return append<From>(data, encoder_.integers, [](From value) { return value; });
  }

  Kind append_unsigned(Span data) {
    i64 bits = 0;
    append<i64>(data, encoder_.integers, [&bits](i64 value) { return bits |= value, value; });
    return bits < 0 ? kNoKind : kInt64List;
  }

  // Only a tiny or a large value can round too far. The high half of its bits tells, and that vectorizes.
  Kind append_doubles(Span data) {
    constexpr u32 kTiny = (1023 - 149) << 20, kLarge = (1023 + 24) << 20;  // 2**-149 and 2**24
    u32 has_extreme = 0;
    append<u64>(data, encoder_.floats, [&has_extreme](u64 bits) {
      const u32 size = (static_cast<u32>(bits >> 32) & 0x7fffffff) | (static_cast<u32>(bits) != 0);
      has_extreme |= (size - 1 < kTiny) | (size >= kLarge);
      return static_cast<float>(load<double>(reinterpret_cast<const u8*>(&bits)));
    });
    for (const u8* p = data.begin; has_extreme && p != data.end; p += sizeof(double))
      narrowed(load<double>(p));
    return kFloatList;
  }

  float narrowed(double value) {
    static_assert(std::numeric_limits<float>::is_iec559, "a value that is too large must become infinite");
    const float narrow = static_cast<float>(value);
    if (std::fabs(narrow - value) >= 1 || (narrow == 0 && value != 0)) traits |= kRounded;
    return narrow;
  }

  float narrowed(i64 value) {
    if (!is_exact_float(value)) traits |= kRounded;
    return static_cast<float>(value);
  }

  static bool is_exact_float(i64 value) {
    const float narrow = static_cast<float>(value);
    return narrow < 0x1p63f && static_cast<i64>(narrow) == value;
  }

  Encoder& encoder_;
  std::vector<nb::object> held_;
};

}  // namespace tfr
