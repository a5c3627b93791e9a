/* The caller of a job owns the pool until the job ends, and works too. A caller who finds the pool
 * owned runs its job alone.
 *
 * The tasks are dealt into one run of consecutive indices for each thread. A thread claims tasks
 * one at a time from its own run, and then from the others'. Each worker has a state:
 *
 *     IDLE --caller--> INVITED --worker--> WORKING --worker--> IDLE
 *
 * When no task is left the caller withdraws every invitation that still stands, so it never waits
 * for a worker that is asleep or has lost its core. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "interrupts.h"
#include "lookahead.h"
#include "sharing.h"

enum {
    SPIN_NANOSECONDS = 300000, /* spans the Python between two kernels; then a worker sleeps */
    SPINS_PER_YIELD = 256,
    CYCLES_PER_THREAD = 4000, /* less work than this is done before another core hears of it */
    LONG_JOB_CYCLES = 30000000, /* a shorter job never looks at the clock */
    KEPT_SCRATCH_BYTES = 4 << 20,
    ISOLATED = 128, /* an alignment that keeps two variables out of one pair of cache lines */
};

enum { IDLE, INVITED, WORKING };

typedef struct {
    _Alignas(ISOLATED) atomic_int state;
    atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} Worker;

typedef struct {
    _Alignas(ISOLATED) _Atomic isize next;
    isize end;
} Run;

static struct {
    atomic_bool owned;
    int started; /* workers 1 to `started` exist; the caller is thread 0 */
    struct {
        _Alignas(ISOLATED) Task *task;
        const void *args;
        size_t scratch_bytes;
        Watch *watch;
        int threads;
    } job;
    Run runs[MAX_THREADS];
    Worker workers[MAX_THREADS];
} pool;

static atomic_int thread_limit = 1;

/* A thread's scratch memory is one block, whose first cache line holds its size. */
static pthread_key_t scratch_key;

static void drop_scratch(void) {
    free(pthread_getspecific(scratch_key));
    pthread_setspecific(scratch_key, NULL);
}

static void *take_scratch(size_t bytes) {
    void *block = pthread_getspecific(scratch_key);
    if (!block || *(size_t *)block < bytes) {
        drop_scratch();
        if (posix_memalign(&block, CACHE_LINE, CACHE_LINE + bytes))
            return NULL;
        if (pthread_setspecific(scratch_key, block)) {
            free(block);
            return NULL;
        }
        *(size_t *)block = bytes;
    }
    return (char *)block + CACHE_LINE;
}

static void return_scratch(size_t bytes) {
    if (bytes > KEPT_SCRATCH_BYTES)
        drop_scratch();
}

/* One turn of a waiting loop. True when it offered the core to another thread. */
static bool relax(unsigned spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (spins % SPINS_PER_YIELD)
        return false;
    sched_yield();
    return true;
}

int64_t pool_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void claim_tasks(int thread, void *scratch) {
    const bool watched = pool.job.watch;
    for (int i = 0; i < pool.job.threads; i++) {
        Run *run = &pool.runs[(thread + i) % pool.job.threads];
        isize index;
        while (!(watched && interrupted()) &&
               (index = atomic_fetch_add_explicit(&run->next, 1, memory_order_relaxed)) < run->end)
            pool.job.task(pool.job.args, index, scratch);
    }
}

static bool change_state(Worker *worker, int from, int to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

static bool spin_until_invited(Worker *worker, Lookahead *cursor) {
    int64_t deadline = pool_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 0; atomic_load(&worker->state) != INVITED;) {
        if (lookahead_step(cursor, (int)(worker - pool.workers), pool_threads()))
            continue;
        if (relax(++spins) && pool_nanoseconds() > deadline)
            return false;
    }
    return true;
}

/* Returns on any signal, even for an invitation since withdrawn: more are likely to follow. */
static void sleep_until_signalled(Worker *worker) {
    pthread_mutex_lock(&worker->mutex);
    atomic_store(&worker->asleep, true);
    if (atomic_load(&worker->state) != INVITED)
        pthread_cond_wait(&worker->wake, &worker->mutex);
    atomic_store(&worker->asleep, false);
    pthread_mutex_unlock(&worker->mutex);
}

static void invite(Worker *worker) {
    atomic_store(&worker->state, INVITED);
    if (atomic_load(&worker->asleep)) {
        pthread_mutex_lock(&worker->mutex);
        pthread_mutex_unlock(&worker->mutex); /* it is now waiting, or has seen the invitation */
        pthread_cond_signal(&worker->wake);
    }
}

static void dismiss(Worker *worker) {
    if (!change_state(worker, INVITED, IDLE))
        for (unsigned spins = 1; atomic_load(&worker->state) != IDLE; spins++)
            if (relax(spins))
                interrupted(); /* the worker's task may be long, and only the caller listens */
}

static void *work(void *self) {
    Worker *worker = self;
    Lookahead cursor = {0};
    for (;;) {
        if (!spin_until_invited(worker, &cursor)) {
            sleep_until_signalled(worker);
        } else if (change_state(worker, INVITED, WORKING)) {
            sharing_read_probe();
            follow_watch(pool.job.watch);
            void *scratch = take_scratch(pool.job.scratch_bytes);
            if (scratch) /* or else the others take its tasks */
                claim_tasks((int)(worker - pool.workers), scratch);
            return_scratch(pool.job.scratch_bytes);
            atomic_store(&worker->state, IDLE);
        }
    }
    return NULL;
}

static bool start_worker(Worker *worker) {
    *worker = (Worker){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    sigset_t all, previous; /* the worker inherits a mask that leaves signals to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, work, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void share_job(isize count, int threads, void *scratch) {
    while (pool.started + 1 < threads && start_worker(&pool.workers[pool.started + 1]))
        pool.started++;
    sharing_measure();
    pool.job.threads = threads = (int)min(threads, pool.started + 1);
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&pool.runs[i].next, count * i / threads, memory_order_relaxed);
        pool.runs[i].end = count * (i + 1) / threads;
    }
    for (int i = 1; i < threads; i++)
        invite(&pool.workers[i]);
    claim_tasks(0, scratch);
    for (int i = 1; i < threads; i++)
        dismiss(&pool.workers[i]);
}

/* Sets the caller's scratch memory aside, as the listener may run other kernels in mid-task. */
static void *begin_watching(Watch *watch) {
    void *block = pthread_getspecific(scratch_key);
    pthread_setspecific(scratch_key, NULL);
    follow_watch(watch);
    return block;
}

static Status end_watching(Watch *watch, void *block) {
    follow_watch(NULL);
    drop_scratch();
    pthread_setspecific(scratch_key, block);
    return atomic_load(&watch->verdict);
}

Status pool_run(Task *task, const void *args, isize count, double cycles, size_t scratch_bytes) {
    void *scratch = take_scratch(scratch_bytes);
    REQUIRE(scratch, NO_MEMORY);
    Watch room, *watch = cycles > LONG_JOB_CYCLES ? start_watch(&room) : NULL;
    void *block = watch ? begin_watching(watch) : NULL;
    int threads = (int)min(pool_threads(), count);
    if (cycles < (double)threads * CYCLES_PER_THREAD)
        threads = (int)(cycles / CYCLES_PER_THREAD);
    if (threads > 1 && !atomic_exchange(&pool.owned, true)) {
        pool.job.task = task;
        pool.job.args = args;
        pool.job.scratch_bytes = scratch_bytes;
        pool.job.watch = watch;
        share_job(count, threads, scratch);
        atomic_store(&pool.owned, false);
    } else {
        for (isize index = 0; index < count && !(watch && interrupted()); index++)
            task(args, index, scratch);
    }
    Status status = watch ? end_watching(watch, block) : DONE;
    return_scratch(scratch_bytes);
    return status;
}

/* A forked child has none of the workers, and none of the thread that may have owned the pool. */
static void forget_workers(void) {
    for (; pool.started > 0; pool.started--)
        atomic_store(&pool.workers[pool.started].state, IDLE);
    atomic_store(&pool.owned, false);
}

bool pool_init(void) {
    static bool ready;
    ready = ready || (pthread_key_create(&scratch_key, free) == 0 &&
                      pthread_atfork(NULL, NULL, forget_workers) == 0);
    return ready;
}

void pool_set_threads(int threads) {
    atomic_store(&thread_limit, (int)max(1, min(threads, MAX_THREADS)));
}

int pool_threads(void) { return atomic_load(&thread_limit); }
