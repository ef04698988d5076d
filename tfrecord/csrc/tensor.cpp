#include "tensor.h"

#include <algorithm>

#include "wire.h"

namespace tfr {
namespace {

constexpr u32 kDtypeField = 1, kShapeField = 2, kContentField = 4;
constexpr u32 kDimField = 2, kUnknownRankField = 3, kDimSizeField = 1;
constexpr i64 kBool = 10;

// Where a dtype's values are listed, and how.
struct Listing {
  i64 dtype;
  u32 field;
  WireType type;
  u32 size;   // of a listed number, as it is written out
  u32 parts;  // listed numbers for each value
};

constexpr Listing kListings[] = {
    {1, 5, kFixed32, 4, 1},      // float32
    {2, 6, kFixed64, 8, 1},      // float64
    {3, 7, kVarint, 4, 1},       // int32
    {4, 7, kVarint, 1, 1},       // uint8
    {5, 7, kVarint, 2, 1},       // int16
    {6, 7, kVarint, 1, 1},       // int8
    {8, 9, kFixed32, 4, 2},      // complex64
    {9, 10, kVarint, 8, 1},      // int64
    {kBool, 11, kVarint, 1, 1},  // bool
    {14, 13, kVarint, 2, 1},     // bfloat16, as its bits
    {17, 7, kVarint, 2, 1},      // uint16
    {18, 12, kFixed64, 8, 2},    // complex128
    {19, 13, kVarint, 2, 1},     // float16, as its bits
    {22, 16, kVarint, 4, 1},     // uint32
    {23, 17, kVarint, 8, 1},     // uint64
};

// Of a field that for_each_field has already checked.
i64 varint_of(Span bytes) {
  u64 value;
  read_varint(bytes.begin, bytes.end, value);
  return static_cast<i64>(value);
}

bool read_shape(Span message, std::vector<i64>& shape) {
  return for_each_field(message, [&](u32 tag, Span value) {
    if (tag == make_tag(kUnknownRankField, kVarint)) return varint_of(value) == 0;
    if (tag != make_tag(kDimField)) return true;
    i64 size = 0;
    const bool sound = for_each_field(value, [&](u32 inner, Span number) {
      if (inner == make_tag(kDimSizeField, kVarint)) size = varint_of(number);
      return true;
    });
    shape.push_back(size);
    return sound && size >= 0 && shape.size() <= kMaxRank;
  });
}

// Appends what has room of one packed run, or of one unpacked number.
bool append_run(Span run, const Listing& listing, u8* out, u64 size, u64& written) {
  if (listing.type != kVarint) {
    const u64 kept = std::min(run.size(), size - written);
    std::copy_n(run.begin, kept, out + written);
    written += kept;
    return run.size() % listing.size == 0;
  }
  for (const u8* p = run.begin; p != run.end;) {
    u64 value;
    if (!read_varint(p, run.end, value)) return false;
    if (listing.dtype == kBool) value = value != 0;
    if (size - written < listing.size) continue;
    std::memcpy(out + written, &value, listing.size);
    written += listing.size;
  }
  return true;
}

}  // namespace

bool read_tensor_header(Span proto, TensorHeader& header) {
  header.dtype = 0;
  header.shape.clear();
  return for_each_field(proto, [&](u32 tag, Span value) {
    if (tag == make_tag(kDtypeField, kVarint)) header.dtype = static_cast<int>(varint_of(value));
    return tag != make_tag(kShapeField) || read_shape(value, header.shape);
  });
}

bool read_tensor_values(Span proto, i64 dtype, u8* out, u64 size) {
  const Listing* const listing = std::find_if(std::begin(kListings), std::end(kListings),
                                              [&](const Listing& each) { return each.dtype == dtype; });
  if (listing == std::end(kListings) || size % (listing->size * listing->parts) != 0) return false;
  if (size == 0) return true;

  Span content{};
  const bool sound = for_each_child(proto, kContentField, [&](Span last) {
    content = last;
    return true;
  });
  if (!sound) return false;
  if (content.size() != 0) {
    if (content.size() != size) return false;
    std::memcpy(out, content.begin, size);
    return dtype != kBool || std::all_of(out, out + size, [](u8 byte) { return byte <= 1; });
  }

  u64 written = 0;
  const bool listed = for_each_field(proto, [&](u32 tag, Span run) {
    const bool holds_values =
        tag == make_tag(listing->field) || tag == make_tag(listing->field, listing->type);
    return !holds_values || append_run(run, *listing, out, size, written);
  });
  const u64 value_size = listing->size * listing->parts;
  written -= written % value_size;
  if (written == 0) {
    std::memset(out, 0, size);
    return listed;
  }
  // Each copy doubles the run of the last value.
  for (const u64 last = written - value_size; written < size;) {
    const u64 more = std::min(written - last, size - written);
    std::memcpy(out + written, out + last, more);
    written += more;
  }
  return listed;
}

}  // namespace tfr
