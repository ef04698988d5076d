// Preloaded into CPython, this adds up the CPU time for which threads hold the GIL.
//
// A thread locks the GIL's mutex once to take the GIL, and once to drop it. Waiting unlocks the mutex inside
// libc, which does not come through here.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

PER_THREAD pthread_mutex_t* last_unlocked;
PER_THREAD long long taken_at;  // 0 unless this thread holds the GIL
PER_THREAD int is_dropping;
static pthread_mutex_t* gil_mutex;
static long long held;  // guarded by that mutex

// Call these through ctypes, which drops the GIL just before. No other thread may run Python at the start.
void start_gil_clock(void) { gil_mutex = last_unlocked; }
double read_gil_clock(void) { return held / 1e9; }

static long long thread_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static int (*lock)(pthread_mutex_t*);
  if (!lock) lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  if (mutex != gil_mutex || !taken_at) return lock(mutex);
  const long long spent = thread_time() - taken_at;
  const int result = lock(mutex);
  held += spent;
  is_dropping = 1;
  return result;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static int (*unlock)(pthread_mutex_t*);
  if (!unlock) unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
  const int result = unlock(last_unlocked = mutex);
  if (mutex == gil_mutex) {
    taken_at = is_dropping ? 0 : thread_time();
    is_dropping = 0;
  }
  return result;
}
