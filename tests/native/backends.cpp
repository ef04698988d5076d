// Checks every back end that this processor can run, and prints their names.
#include <algorithm>
#include <random>

#include "fuzz.h"
#include "numbers.h"

namespace tfr {
namespace {

std::mt19937_64 random_bits(1);

u32 crc_bit_by_bit(const Bytes& bytes) {
  u32 crc = ~0u;
  for (const u8 byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? kCrcPolynomial : 0);
  }
  return ~crc;
}

void check_known_crcs() {
  Bytes rising(32), falling(32);
  for (u8 at = 0; at < 32; ++at) rising[at] = falling[31 - at] = at;
  const auto crc_of = [](const Bytes& bytes) { return crc32c(bytes.data(), bytes.size()); };
  CHECK(crc_of({}) == 0);
  CHECK(crc_of({'1', '2', '3', '4', '5', '6', '7', '8', '9'}) == 0xe3069283);
  CHECK(mask_crc(0xe3069283) == 0xc78ab0e5);
  // The iSCSI test vectors.
  CHECK(crc_of(Bytes(32, 0)) == 0x8a9136aa);
  CHECK(crc_of(Bytes(32, 0xff)) == 0x62a8ab43);
  CHECK(crc_of(rising) == 0x46dd794e);
  CHECK(crc_of(falling) == 0x113fdb5c);
}

// At every alignment, whole and in two parts.
void check_crc_of_size(size_t size) {
  Bytes bytes(size);
  for (u8& byte : bytes) byte = static_cast<u8>(random_bits());
  const u32 expected = crc_bit_by_bit(bytes);
  for (size_t shift = 0; shift < 8; ++shift) {
    Bytes shifted(shift + size);
    u8* const data = shifted.data() + shift;
    std::copy(bytes.begin(), bytes.end(), data);
    const size_t cut = random_bits() % (size + 1);
    CHECK(crc32c(data, size) == expected);
    CHECK(crc32c(data + cut, size - cut, crc32c(data, cut)) == expected);
    Bytes copy(9 * shift + size - cut);
    CHECK(backend.stream_with_crc(crc32c(data, cut), copy.data() + 9 * shift, data + cut, size - cut) ==
          expected);
    CHECK(std::equal(data + cut, data + size, copy.data() + 9 * shift));
  }
}

// Values of `min_size` to `max_size` bytes, and then `tail`, which holds no varint at its start.
void check_varints(size_t min_size, size_t max_size, const Bytes& tail) {
  std::vector<i64> values(random_bits() % 300);
  std::vector<size_t> ends{0};
  Bytes bytes;
  // Most values keep to so many bits, so that a narrow dtype gets far before one is too large for it.
  constexpr int kWidths[] = {1, 7, 8, 15, 16, 31, 32, 64, 64};
  const u64 usual_bits = ~0ull >> (64 - kWidths[random_bits() % std::size(kWidths)]);
  for (i64& value : values) {
    const size_t size = min_size + random_bits() % (max_size - min_size + 1);
    const u64 allowed = random_bits() % 200 == 0 ? ~0ull : usual_bits;
    u64 bits = 0;
    for (size_t at = 0; at < size; ++at) {
      // A zero on top pads, and a tenth byte has bits to spare.
      const u64 group = random_bits() & 0x7f & (at == 9 && allowed == ~0ull ? 0x7f : allowed >> 7 * at);
      bytes.push_back(static_cast<u8>(group | (at + 1 < size) << 7));
      bits |= group << 7 * at;
    }
    value = static_cast<i64>(bits);
    ends.push_back(bytes.size());
  }
  bytes.insert(bytes.end(), tail.begin(), tail.end());
  const Bytes packed = bytes;  // with no spare capacity to hide a read beyond it
  for (const Dtype dtype : {Dtype::kI64, static_cast<Dtype>(random_bits() % 9)}) {
    const Limits limits = limits_of(dtype);
    const size_t size = item_size(dtype);
    size_t sound = 0;
    while (sound < values.size() && values[sound] >= limits.min && values[sound] <= limits.max) ++sound;
    for (const size_t room : {values.size(), values.size() + 40, random_bits() % (values.size() + 1)}) {
      Bytes out(room * size);
      const u8* p = packed.data();
      const size_t count = backend.decode_varints(p, packed.data() + packed.size(), out.data(), room, dtype);
      CHECK(count == std::min(room, sound) && p == packed.data() + ends[count]);
      for (size_t at = 0; at < count; ++at) CHECK(std::memcmp(&out[at * size], &values[at], size) == 0);
    }
  }
}

void check_backend() {
  check_known_crcs();
  for (size_t size = 0; size <= 1000; ++size) check_crc_of_size(size);
  for (const size_t streams : {3 * 4096, 2 * 3 * 4096 + 3 * 256 + 3 * 64}) {
    for (size_t size = streams - 9; size <= streams + 9; ++size) check_crc_of_size(size);
  }
  for (size_t size = 1000; size < 100'000; size += size / 8) check_crc_of_size(size);

  Bytes too_long(80, 1);
  std::fill_n(too_long.begin(), 10, 0x80);
  for (size_t max_size = 1; max_size <= 10; ++max_size) {
    for (size_t min_size = 1; min_size <= max_size; ++min_size) {
      for (int round = 0; round < 20; ++round) {
        for (const Bytes& tail : {Bytes(), Bytes(1 + round, 0xff), too_long})
          check_varints(min_size, max_size, tail);
      }
    }
  }
}

}  // namespace
}  // namespace tfr

int main() {
  for (const tfr::Backend& each : tfr::tested_backends()) {
    std::puts(each.name);
    std::fflush(stdout);
    tfr::backend = each;
    tfr::check_backend();
  }
  for (const tfr::Backend& each : tfr::backends())
    CHECK(tfr::select_backend(each.name) && tfr::backend.name == each.name);
  CHECK(!tfr::select_backend("abacus"));
}
