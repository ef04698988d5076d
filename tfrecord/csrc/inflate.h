// Inflating and deflating, through zlib's interface. zlib.cmake says which library is behind it.
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include <string>

#include "bytes.h"

namespace tfr {

class Inflate {
 public:
  enum Wrapper : int { kRaw = -15, kZlib = 15, kGzip = 31 };
  enum State {
    kGoing,     // it needs more input or more room
    kBetween,   // after the wrapper's header, or after a block that is not the last; only if asked for
    kFinished,  // after the trailer, if there is one
    kCorrupt,
  };
  struct Step {
    State state;
    size_t consumed, produced;
  };

  static constexpr size_t kWindowSize = 32 << 10;

  explicit Inflate(Wrapper wrapper);
  Inflate(const Inflate& other);
  Inflate& operator=(const Inflate&) = delete;
  ~Inflate();

  void reset(Wrapper wrapper);

  // Starts between two blocks: `bits` of the byte before the input are still unread, and `window` came
  // before.
  void resume(u32 bits, u8 last_byte, Span window);

  Step run(Span input, u8* out, size_t room, bool stop_between_blocks = false);

  u32 unread_bits() const { return static_cast<u32>(stream_.data_type) & 7; }  // after kBetween
  std::string window() const;
  const char* error() const { return stream_.msg ? stream_.msg : "it needs a dictionary"; }

 private:
  mutable z_stream stream_{};  // zlib's functions take no pointer to const
};

// Compresses at zlib's default level. With kRaw, the blocks continue a stream whose last bytes were `window`,
// and end at a whole byte, so that more can follow. Any other wrapper gives one whole stream.
std::string deflate_all(Span content, Inflate::Wrapper wrapper, Span window);

}  // namespace tfr
