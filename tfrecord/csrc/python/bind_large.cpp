// Reads records with each large string in a `bytes` of its own, which spares the string a copy.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <system_error>

#include "../backend.h"
#include "../source.h"
#include "../wire.h"
#include "view.h"

namespace tfr {
namespace {

using namespace nb::literals;

// The tags of the fields around a string: in an Example, and in a SequenceExample's feature lists.
constexpr std::string_view kRoutes[] = {"\x0a\x0a\x12\x0a\x0a", "\x12\x0a\x12\x0a\x0a\x0a"};

struct FileEnded {};

// Its places count from `offset` in the file, and from the start of `data`, which never gets the strings.
struct SparseReader {
  int fd;
  u64 offset;
  const View<u8>& data;
  u64 min_string, peek;
  nb::dict strings{};
  u64 filled = 0, summed = 0;
  u32 crc = 0;

  // Its end, or 0 if it is not sound or does not fit.
  u64 read_record(u64 start) {
    fill(summed = start + kHeaderSize);
    const u64 length = load<u64>(&data[start]), footer = summed + length;
    if (!header_is_sound(&data[start]) || length > data.size() || footer + kFooterSize > data.size())
      return 0;
    crc = 0;
    read_strings(summed, footer, "");
    fill(footer + kFooterSize);
    crc = crc32c(&data[summed], footer - summed, crc);
    return mask_crc(crc) == load<u32>(&data[footer]) ? footer + kFooterSize : 0;
  }

  // Among the fields of one message, up to the first that is not a tag of one byte and a length.
  void read_strings(u64 at, u64 end, const std::string& route) {
    for (u32 size; end - at >= min_string; at += size) {
      const u64 header_end = std::min(at + 6, end);
      fill(header_end);
      const u8 tag = data[at], *next = &data[at] + 1, *last = data.data() + header_end;
      if ((tag & 0x87) != kDelimited || !read_varint32(next, last, size)) return;
      at = static_cast<u64>(next - data.data());
      if (size > end - at) return;
      if (size < min_string) continue;
      const std::string inner = route + static_cast<char>(tag);
      for (const std::string_view whole : kRoutes) {
        if (whole.substr(0, inner.size()) != inner) continue;
        whole == inner ? read_string(at, size) : read_strings(at, at + size, inner);
      }
    }
  }

  void read_string(u64 at, u64 size) {
    const nb::object string = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
    if (!string) throw nb::python_error();
    u8* const out = reinterpret_cast<u8*>(PyBytes_AS_STRING(string.ptr()));
    strings[nb::int_(at)] = string;
    const WithoutGil released;
    crc = crc32c(&data[summed], at - summed, crc);
    for (u64 done = 0, count; done < size; done += count) {
      count = std::min<u64>(size - done, BlockReader::kMaxBlockSize);
      if (read_fully(fd, offset + at + done, out + done, count) < count) throw FileEnded{};
      crc = crc32c(out + done, count, crc);
    }
    filled = std::max(filled, summed = at + size);
  }

  void fill(u64 end) {
    if (end <= filled) return;
    const WithoutGil released;
    filled += read_fully(fd, offset + filled, data.data() + filled,
                         std::min<u64>(end + peek, data.size()) - filled);
    if (end > filled) throw FileEnded{};
  }
};

nb::tuple read_sparse(int fd, u64 offset, nb::handle buffer, u64 min_string, u64 peek) {
  require(min_string != 0, "min_string must be positive");
  const View<u8> data(buffer);
  SparseReader reader{fd, offset, data, min_string, peek};
  std::vector<u64> bounds{0};
  try {
    while (const u64 end = reader.read_record(bounds.back())) bounds.push_back(end);
  } catch (const FileEnded&) {
  } catch (const std::system_error&) {  // the reader that takes over meets it in its turn
  }
  return nb::make_tuple(bounds, reader.strings);
}

}  // namespace

void bind_large(nb::module_& module) {
  module.def("read_sparse", read_sparse, "fd"_a, "offset"_a, "buffer"_a, "min_string"_a, "peek"_a);
}

}  // namespace tfr
