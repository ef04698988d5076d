// Turns SIGBUS, which a mapped file gives where it has shrunk or failed, into a return value.
#pragma once

#include <setjmp.h>

#include <atomic>

namespace tfr {

// Lets `guarded` work on this thread for as long as it lives. Make one for each batch.
//
// It puts our handler in place, since others, such as Python's faulthandler and PyTorch's workers, put theirs
// over it at any time. A signal that is not ours goes on to theirs. It also unblocks SIGBUS, since the kernel
// ends a process whose faulting thread has the signal blocked.
class BusErrorScope {
 public:
  BusErrorScope();
  BusErrorScope(const BusErrorScope&) = delete;
  ~BusErrorScope();

 private:
  bool was_blocked_;
};

// Where this thread goes on a bus error, or null.
sigjmp_buf*& bus_error_target();

// Returns false if `read` met a bus error. It is then abandoned without unwinding, so it must own nothing.
// What it has written is reliable only up to its last `checkpoint()`.
template <class Read>
__attribute__((noinline)) bool guarded(Read&& read) {
  sigjmp_buf target;
  struct Armed {
    sigjmp_buf*& slot;
    ~Armed() { slot = nullptr; }
  } armed{bus_error_target()};
  if (sigsetjmp(target, 0) != 0) return false;
  armed.slot = &target;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  [&]() __attribute__((noinline)) { read(); }();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return true;
}

inline void checkpoint() { std::atomic_signal_fence(std::memory_order_seq_cst); }

}  // namespace tfr
