/* The one thread pool that every kernel runs on. */
#ifndef DIMTENSOR_POOL_H
#define DIMTENSOR_POOL_H

#include "kernel.h"

enum { MAX_THREADS = 256 };

/* `scratch` belongs to the running thread, is aligned to a cache line, and holds anything. */
typedef void Task(const void *args, isize index, void *scratch);

/* Runs `task` for every index below `count`, and returns when all have finished. A thread tends to
 * get consecutive indices, so a task may prefetch for the next. `cycles` is a rough cost of the
 * whole job, which decides how many threads are worth their while. A long job may be interrupted:
 * its status then says so, and its results hold anything. */
Status pool_run(Task *task, const void *args, isize count, double cycles, size_t scratch_bytes);

bool pool_init(void);
void pool_set_threads(int threads);
int pool_threads(void);
int64_t pool_nanoseconds(void);

#endif
