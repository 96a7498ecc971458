/* One pool of threads for the process. A caller that finds it busy does its tasks alone, and never
   waits for a worker that has not begun one, so a crowded machine only makes it slower. */
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

/* Kernels follow each other within microseconds, and waking a thread takes longer than that. */
#define SPIN_SECONDS 500e-6

/* Each thread starts on a range of its own, which keeps neighbouring tasks in one cache. */
typedef struct {
    _Alignas(128) atomic_ptrdiff_t next;
    ptrdiff_t stop;
} Range;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int workers;
    atomic_int busy, sleeping;
    _Alignas(128) atomic_uint job; /* how many there have been */
    atomic_int open, failure;
    Task task;
    void *context;
    int threads;
    _Alignas(128) atomic_int inside;
    Range ranges[MOST_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void relax(unsigned turn) {
    if (turn % 256 == 255) sched_yield();
#if defined __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("yield");
#endif
}

static void work(int thread) {
    for (int i = 0; i < pool.threads; i++) {
        Range *range = &pool.ranges[(thread + i) % pool.threads];
        for (ptrdiff_t index; !pool.failure && (index = range->next++) < range->stop;) {
            int failure = pool.task(pool.context, index, thread);
            if (failure) pool.failure = failure;
        }
    }
}

static void await_job_after(unsigned seen) {
    double patience = seconds_now() + SPIN_SECONDS;
    for (unsigned turn = 0; pool.job == seen; turn++) {
        relax(turn);
        if (turn % 64 == 0 && seconds_now() > patience) {
            pthread_mutex_lock(&pool.lock);
            pool.sleeping++;
            while (pool.job == seen) pthread_cond_wait(&pool.wake, &pool.lock);
            pool.sleeping--;
            pthread_mutex_unlock(&pool.lock);
        }
    }
}

static void *serve(void *number) {
    for (int thread = (int)(intptr_t)number;;) {
        unsigned seen = pool.job;
        /* It enters and then looks; the caller closes and then looks. So one sees the other. */
        pool.inside++;
        if (pool.open && thread < pool.threads) work(thread);
        pool.inside--;
        await_job_after(seen);
    }
    return NULL;
}

/* A forked process has none of the workers. */
static void start_afresh(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, start_afresh);
}

static void hire(int workers) {
    sigset_t all, before; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t worker; pool.workers < workers; pool.workers++) {
        if (pthread_create(&worker, NULL, serve, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(worker);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int share(Task task, void *context, ptrdiff_t count, int threads) {
    int failure = 0;
    if (threads > count) threads = (int)count;
    if (threads < 2 || atomic_exchange(&pool.busy, 1)) {
        for (ptrdiff_t index = 0; index < count && !failure; index++)
            failure = task(context, index, 0);
        return failure;
    }
    if (pool.workers < threads - 1) hire(threads - 1);
    pool.task = task, pool.context = context, pool.threads = threads, pool.failure = 0;
    for (int i = 0; i < threads; i++) {
        pool.ranges[i].next = count * i / threads;
        pool.ranges[i].stop = count * (i + 1) / threads;
    }
    pool.open = 1;
    pool.job++;
    if (pool.sleeping) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    work(0);
    pool.open = 0;
    for (unsigned turn = 0; pool.inside; turn++) relax(turn);
    failure = pool.failure;
    pool.busy = 0;
    return failure;
}
