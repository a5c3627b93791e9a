/* Makes it cheap to write over memory that other cores have read.
 *
 * A result usually lands where an earlier one was, which every thread has read. Between the dies of
 * an AMD processor, taking each such line back stalls the writer for some 30 ns, one after another:
 * several times the work of a norm. Stores that bypass the cache take lines back all at once, but
 * are a loss where cores are close. Threads move between dies, so the pool keeps measuring. */
#ifndef DIMTENSOR_SHARING_H
#define DIMTENSOR_SHARING_H

#include "kernel.h"

/* The pool's owner calls the first before each job, and each worker the second as it joins. */
void sharing_measure(void);
void sharing_read_probe(void);

/* For tests: makes `reclaim` act whatever is measured. */
void sharing_force(bool always);

/* For floats of `out` that are about to be written in full, from `first` on. It may zero them. */
void reclaim(const Array *out, isize first, isize length);

#endif
