#include "sharing.h"

#include <stdatomic.h>

#include "pool.h"

#if defined(__x86_64__)
#include <emmintrin.h>

enum {
    PROBE_LINES = 64,
    JOBS_PER_PROBE = 64,
    SLOW_NANOSECONDS_PER_LINE = 17,
    MOST_FLOATS = 1 << 17, /* in a result; larger ones showed no gain */
};

enum { RESTING, WRITTEN, READ_BY_A_WORKER };

static struct {
    _Alignas(CACHE_LINE) atomic_int value;
} probe[PROBE_LINES];
static _Alignas(CACHE_LINE) atomic_int stage;
static _Alignas(CACHE_LINE) atomic_bool slow, forced;
static _Alignas(CACHE_LINE) unsigned jobs;

static void write_probe(void) {
    for (int i = 0; i < PROBE_LINES; i++)
        atomic_store_explicit(&probe[i].value, (int)jobs, memory_order_relaxed);
}

void sharing_measure(void) {
    _mm_sfence(); /* the zeros of `reclaim` must not land after a worker's results */
    if (++jobs % JOBS_PER_PROBE == 0) {
        write_probe();
        atomic_store(&stage, WRITTEN);
    } else if (atomic_load(&stage) == READ_BY_A_WORKER) {
        atomic_store(&stage, RESTING);
        int64_t start = pool_nanoseconds();
        write_probe();
        atomic_fetch_add(&probe[0].value, 1); /* waits for the stores */
        atomic_store(&slow, pool_nanoseconds() - start > PROBE_LINES * SLOW_NANOSECONDS_PER_LINE);
    }
}

void sharing_read_probe(void) {
    if (atomic_load(&stage) != WRITTEN)
        return;
    for (int i = 0; i < PROBE_LINES; i++)
        atomic_load_explicit(&probe[i].value, memory_order_relaxed);
    atomic_store(&stage, READ_BY_A_WORKER);
}

void sharing_force(bool always) { atomic_store(&forced, always); }

void reclaim(const Array *out, isize first, isize length) {
    if (!(atomic_load(&slow) || atomic_load(&forced)) || size_of(out) > MOST_FLOATS ||
        pool_threads() == 1)
        return;
    uintptr_t start = (uintptr_t)((float *)out->data + first);
    uintptr_t end = (start + (uintptr_t)length * sizeof(float)) / CACHE_LINE * CACHE_LINE;
    for (uintptr_t at = start + -start % CACHE_LINE; at < end; at += sizeof(__m128))
        _mm_stream_ps((float *)at, _mm_setzero_ps());
}

#else /* nothing was measured on other processors */

void sharing_measure(void) {}
void sharing_read_probe(void) {}
void sharing_force(bool always) { (void)always; }
void reclaim(const Array *out, isize first, isize length) { (void)out, (void)first, (void)length; }

#endif
