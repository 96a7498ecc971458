#include <stddef.h>

enum { MOST_THREADS = 256 };

/* Gives nonzero to have the remaining tasks dropped. The caller of `share` is thread 0. */
typedef int (*Task)(void *context, ptrdiff_t index, int thread);

/* Runs tasks 0 to `count` - 1 on up to `threads` threads. Gives what a failing one gave, or 0. */
int share(Task task, void *context, ptrdiff_t count, int threads);

double seconds_now(void);
