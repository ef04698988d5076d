#include "backend.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tfr {
namespace {

#if defined(__x86_64__)
// Older compilers' __builtin_cpu_supports does not know these.
bool has_extensions(unsigned bits) {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bits) == bits;
}

bool has_lzcnt() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & bit_LZCNT;
}
#endif

std::vector<Backend> detect() {
  std::vector<Backend> found;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("sse4.2")) {
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && has_lzcnt()) {
      // Some older processors have a very slow PEXT, but none that has VPCLMULQDQ.
      const auto add = [&](const char* name, VarintFunction* decode_varints) {
        found.push_back({name, crc32c_vpclmul, read_hashes_sse42, decode_varints, read_integers_pext,
                         stream_with_crc_vpclmul});
      };
      if (__builtin_cpu_supports("avx512bw") &&
          has_extensions(bit_VPCLMULQDQ | bit_AVX512VBMI | bit_AVX512VBMI2))
        add("avx512", decode_varints_avx512);
      if (has_extensions(bit_VPCLMULQDQ)) add("vpclmul", decode_varints_avx2);
      found.push_back({"avx2", crc32c_sse42, read_hashes_sse42, decode_varints_avx2});
    }
    found.push_back({"sse4.2", crc32c_sse42, read_hashes_sse42});
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_CRC32) found.push_back({"armv8", crc32c_armv8, read_hashes_armv8});
#endif
  found.push_back({"portable", crc32c_portable, read_hashes_portable});
  return found;
}

}  // namespace

const std::vector<Backend>& backends() {
  static const std::vector<Backend> found = detect();
  return found;
}

Backend backend = backends().front();

u32 copy_with_crc(u32 crc, u8* out, const u8* data, size_t size) {
  constexpr size_t kPieceSize = 64 << 10;  // is checksummed while it is still in the cache
  for (size_t done = 0; done < size; done += kPieceSize) {
    const size_t count = std::min(kPieceSize, size - done);
    std::memcpy(out + done, data + done, count);
    crc = crc32c(out + done, count, crc);
  }
  return crc;
}

bool select_backend(std::string_view name) {
  for (const Backend& candidate : backends()) {
    if (name == candidate.name) {
      backend = candidate;
      return true;
    }
  }
  return false;
}

}  // namespace tfr
