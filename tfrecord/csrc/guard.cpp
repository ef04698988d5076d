#include "guard.h"

#include <signal.h>

#include <algorithm>
#include <array>

namespace tfr {
namespace {

// Ours goes over each handler that another library puts over it. That library later hands signals back to
// the handler that it found, or restores it. So each handler that we replace gets one of ours to itself, and
// the chain never comes round to where it began.
constexpr size_t kLinks = 8;
struct sigaction replaced[kLinks];
std::atomic<size_t> links_used{0};

void forward(const struct sigaction& theirs, int number, siginfo_t* info, void* context) {
  if (theirs.sa_handler == SIG_IGN && info->si_code <= 0) return;
  if (theirs.sa_handler == SIG_DFL || theirs.sa_handler == SIG_IGN) {
    signal(SIGBUS, SIG_DFL);
    raise(SIGBUS);
  } else if (theirs.sa_flags & SA_SIGINFO) {
    theirs.sa_sigaction(number, info, context);
  } else {
    theirs.sa_handler(number);
  }
}

template <size_t Link>
void on_bus_error(int number, siginfo_t* info, void* context) {
  if (sigjmp_buf* const target = bus_error_target(); target && info->si_code > 0) siglongjmp(*target, 1);
  forward(replaced[Link], number, info, context);
}

constexpr std::array<void (*)(int, siginfo_t*, void*), kLinks> kHandlers = {
    on_bus_error<0>, on_bus_error<1>, on_bus_error<2>, on_bus_error<3>,
    on_bus_error<4>, on_bus_error<5>, on_bus_error<6>, on_bus_error<7>};

size_t link_for(const struct sigaction& theirs) {
  for (size_t link = 0; link < std::min(links_used.load(), kLinks); ++link) {
    if (replaced[link].sa_handler == theirs.sa_handler) return link;
  }
  const size_t link = std::min(links_used++, kLinks - 1);
  replaced[link] = theirs;
  return link;
}

void install_handler() {
  struct sigaction current;
  if (sigaction(SIGBUS, nullptr, &current) != 0) return;
  if (std::find(kHandlers.begin(), kHandlers.end(), current.sa_sigaction) != kHandlers.end()) return;
  struct sigaction ours{};
  ours.sa_sigaction = kHandlers[link_for(current)];
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;  // so that the jump has no signal mask to restore
  sigaction(SIGBUS, &ours, nullptr);
}

// Returns whether SIGBUS was blocked before.
bool change_mask(int how) {
  sigset_t bus, before;
  sigemptyset(&bus);
  sigaddset(&bus, SIGBUS);
  return pthread_sigmask(how, &bus, &before) == 0 && sigismember(&before, SIGBUS) == 1;
}

}  // namespace

BusErrorScope::BusErrorScope() {
  install_handler();
  was_blocked_ = change_mask(SIG_UNBLOCK);
}

BusErrorScope::~BusErrorScope() {
  if (was_blocked_) change_mask(SIG_BLOCK);
}

sigjmp_buf*& bus_error_target() {
  static thread_local sigjmp_buf* target = nullptr;
  return target;
}

}  // namespace tfr
