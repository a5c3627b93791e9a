/* Lets Ctrl-C end a long job. Between tasks, the job's caller now and then asks a listener whether
 * to go on. The listener may run any code, other kernels included. */
#ifndef DIMTENSOR_INTERRUPTS_H
#define DIMTENSOR_INTERRUPTS_H

#include <pthread.h>

#include "kernel.h"

/* DONE to go on, or the status that the job is to end with. */
typedef Status Listener(void);

/* What the threads of one long job share. */
typedef struct {
    Listener *listener;
    pthread_t caller;
    int64_t next_question; /* in nanoseconds */
    _Atomic(Status) verdict;
} Watch;

/* Sets the listener of the jobs that this thread starts. With NULL they run to their end. */
void listen_with(Listener *listener);

/* Fills in `watch` for a job that this thread starts, and returns it; NULL if nobody listens. */
Watch *start_watch(Watch *watch);

/* Says which job this thread works on from now: NULL for one that has no watch. */
void follow_watch(Watch *watch);

/* Whether this thread's job was given up. A task that may take long asks too, and returns. */
bool interrupted(void);

#endif
