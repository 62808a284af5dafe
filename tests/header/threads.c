/* First calls, scratch memory and its eviction, from many threads at once. Built with ThreadSanitizer. */
#include <pthread.h>

#define FIRST_IMPLEMENTATION
#include "first.h"

enum { THREADS = 8, CALLS = 40 };

static void *work(void *shared) {
  float *x;
  hipStream_t stream;
  if (hipMalloc((void **)&x, 4096)) abort();
  for (int call = 0; call < CALLS; call++) {
    if (hipStreamCreateWithFlags(&stream, hipStreamNonBlocking)) abort();
    for (int each = 0; each < 2; each++) {
      tilekernel_status status =
          first_shift(each ? stream : shared, x, NULL, 2, x + 1, NULL, 16 * call + 9, 16 * call + 1);
      if (status.code) puts(status.message), abort();
    }
  }
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  hipStream_t shared;
  if (hipStreamCreateWithFlags(&shared, hipStreamNonBlocking)) abort();
  for (int each = 0; each < THREADS; each++) pthread_create(&threads[each], NULL, work, shared);
  for (int each = 0; each < THREADS; each++) pthread_join(threads[each], NULL);
  return tilekernel_release_first().code;
}
