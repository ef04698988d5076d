#include "inflate.h"

#include <algorithm>
#include <memory>
#include <new>
#include <stdexcept>

namespace tfr {
namespace {

void check(int result) {
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  if (result != Z_OK) throw std::runtime_error("zlib failed with code " + std::to_string(result));
}

// zlib counts a call's input and output in 32 bits.
u32 capped(u64 size) { return static_cast<u32>(std::min<u64>(size, 0xffffffff)); }

}  // namespace

Inflate::Inflate(Wrapper wrapper) { check(inflateInit2(&stream_, wrapper)); }

Inflate::Inflate(const Inflate& other) { check(inflateCopy(&stream_, &other.stream_)); }

Inflate::~Inflate() { inflateEnd(&stream_); }

void Inflate::reset(Wrapper wrapper) { check(inflateReset2(&stream_, wrapper)); }

void Inflate::resume(u32 bits, u8 last_byte, Span window) {
  reset(kRaw);
  if (bits != 0) check(inflatePrime(&stream_, static_cast<int>(bits), last_byte >> (8 - bits)));
  if (window.size() != 0) check(inflateSetDictionary(&stream_, window.begin, capped(window.size())));
}

Inflate::Step Inflate::run(Span input, u8* out, size_t room, bool stop_between_blocks) {
  u8 nowhere;  // zlib refuses a null pointer even for no bytes
  const u32 given = stream_.avail_in = capped(input.size());
  const u32 offered = stream_.avail_out = capped(room);
  stream_.next_in = input.begin;
  stream_.next_out = room ? out : &nowhere;
  const int result = inflate(&stream_, stop_between_blocks ? Z_BLOCK : Z_NO_FLUSH);
  stream_.next_out = nullptr;
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  constexpr int kLastBlock = 64, kBlockEnded = 128;
  const bool between = stop_between_blocks && (stream_.data_type & (kLastBlock | kBlockEnded)) == kBlockEnded;
  const State state = result == Z_STREAM_END                    ? kFinished
                      : result != Z_OK && result != Z_BUF_ERROR ? kCorrupt
                      : between && result == Z_OK               ? kBetween
                                                                : kGoing;
  return {state, given - stream_.avail_in, offered - stream_.avail_out};
}

std::string Inflate::window() const {
  std::string bytes(kWindowSize, 0);
  u32 size = 0;
  check(inflateGetDictionary(&stream_, reinterpret_cast<u8*>(bytes.data()), &size));
  bytes.resize(size);
  return bytes;
}

std::string deflate_all(Span content, Inflate::Wrapper wrapper, Span window) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  check(deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, wrapper, kDefaultMemoryLevel,
                     Z_DEFAULT_STRATEGY));
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> end(&stream, deflateEnd);
  if (window.size() != 0) check(deflateSetDictionary(&stream, window.begin, capped(window.size())));

  const int last_flush = wrapper == Inflate::kRaw ? Z_SYNC_FLUSH : Z_FINISH;
  std::string deflated;
  u8 scratch[32 << 10];
  stream.next_in = content.begin;
  do {
    const u64 left = static_cast<u64>(content.end - stream.next_in);
    stream.avail_in = capped(left);
    stream.next_out = scratch;
    stream.avail_out = sizeof scratch;
    // Its only complaint about a sound stream is that a call had nothing left to do.
    deflate(&stream, stream.avail_in == left ? last_flush : Z_NO_FLUSH);
    deflated.append(reinterpret_cast<const char*>(scratch), sizeof scratch - stream.avail_out);
  } while (stream.next_in != content.end || stream.avail_out == 0);
  return deflated;
}

}  // namespace tfr
