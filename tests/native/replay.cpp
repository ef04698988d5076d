// replay TARGET FILE...: runs a fuzz target on saved inputs, with no need of libFuzzer.
#include <string_view>

#include "fuzz.h"

int main(int count, char** arguments) {
  CHECK(count >= 2);
  const std::string_view name = arguments[1];
  CHECK(name == "example" || name == "framing" || name == "pieces" || name == "recovery" || name == "string");
  const auto target = name == "example"   ? tfr::fuzz_example
                      : name == "framing" ? tfr::fuzz_framing
                      : name == "pieces"  ? tfr::fuzz_pieces
                      : name == "string"  ? tfr::fuzz_string
                                          : tfr::fuzz_recovery;
  for (int at = 2; at < count; ++at) {
    std::FILE* const file = std::fopen(arguments[at], "rb");
    CHECK(file);
    tfr::Bytes input;
    for (int byte; (byte = std::fgetc(file)) != EOF;) input.push_back(static_cast<tfr::u8>(byte));
    std::fclose(file);
    std::puts(arguments[at]);  // so that the last line names the input that failed
    std::fflush(stdout);
    target({input.data(), input.size()});
  }
}
