#include "interrupts.h"

#include <stdatomic.h>
#include <unistd.h>

#include "pool.h"

enum { QUESTION_NANOSECONDS = 100000000 }; /* each question may wait 5 ms for the GIL */

static _Thread_local Listener *own_listener;
static _Thread_local Watch *followed;

void listen_with(Listener *listener) { own_listener = listener; }

Watch *start_watch(Watch *watch) {
    *watch = (Watch){own_listener, pthread_self(), pool_nanoseconds() + QUESTION_NANOSECONDS, DONE};
    return own_listener ? watch : NULL;
}

void follow_watch(Watch *watch) { followed = watch; }

static Status ask(Watch *watch) {
    const pid_t process = getpid();
    followed = NULL;
    Status verdict = watch->listener();
    followed = watch;
    watch->next_question = pool_nanoseconds() + QUESTION_NANOSECONDS;
    REQUIRE(verdict || getpid() == process,
            "a signal handler forked, and the child lacks the threads that were computing this");
    return verdict;
}

bool interrupted(void) {
    Watch *watch = followed;
    if (!watch)
        return false;
    if (!atomic_load(&watch->verdict) && pthread_equal(watch->caller, pthread_self()) &&
        pool_nanoseconds() > watch->next_question)
        atomic_store(&watch->verdict, ask(watch));
    return atomic_load(&watch->verdict) != DONE;
}
