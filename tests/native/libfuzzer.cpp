#include "fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const tfr::u8* data, size_t size) {
  tfr::TARGET({data, size});
  return 0;
}
