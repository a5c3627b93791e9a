#include "lookahead.h"

#include <stdatomic.h>

enum {
    SLOT_BITS = 12,
    LIMIT_BYTES = 4 << 20, /* most of it spills from the core's own cache into the shared one */
    STEP_BYTES = 8 * CACHE_LINE,
};

/* A matrix, in the slot that its address hashes to. Matrices that collide only guess worse. */
typedef struct Slot {
    _Atomic uintptr_t start;
    _Atomic isize panels, panel_bytes;
    struct Slot *_Atomic successor;
} Slot;

static Slot slots[1 << SLOT_BITS];
static Slot *_Atomic latest = slots;
static _Alignas(CACHE_LINE) Slot *_Atomic expected;

#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

void lookahead_record(const void *start, isize panels, isize panel_bytes) {
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    Slot *slot = &slots[(uintptr_t)start * golden_ratio >> (64 - SLOT_BITS)];
    STORE(slot->start, (uintptr_t)start);
    STORE(slot->panels, panels);
    STORE(slot->panel_bytes, panel_bytes);
    Slot *previous = LOAD(latest);
    STORE(previous->successor, slot);
    STORE(latest, slot);
    STORE(expected, LOAD(slot->successor));
}

/* The pool deals out the panels in this way. */
static isize first_panel(isize panels, isize thread, isize threads) {
    return panels * thread / threads;
}

static uintptr_t share_start(Slot *slot, isize thread, isize threads) {
    uintptr_t panel = (uintptr_t)first_panel(LOAD(slot->panels), thread, threads);
    return LOAD(slot->start) + panel * (uintptr_t)LOAD(slot->panel_bytes);
}

uintptr_t lookahead_after(isize panel, isize panels, int threads) {
    isize thread = ceil_div((panel + 1) * threads, panels) - 1;
    Slot *slot = first_panel(panels, thread + 1, threads) == panel + 1 ? LOAD(expected) : NULL;
    return slot ? share_start(slot, thread, threads) : 0;
}

bool lookahead_step(Lookahead *cursor, int thread, int threads) {
    Slot *slot = LOAD(expected);
    if (!slot)
        return false;
    uintptr_t start = LOAD(slot->start);
    if (start != cursor->matrix) {
        uintptr_t first = share_start(slot, thread, threads);
        uintptr_t end = share_start(slot, thread + 1, threads);
        *cursor = (Lookahead){start, first, end - first < LIMIT_BYTES ? end : first + LIMIT_BYTES};
    }
    if (cursor->next >= cursor->end)
        return false;
    for (int line = 0; line < STEP_BYTES; line += CACHE_LINE)
        prefetch(cursor->next + line);
    cursor->next += STEP_BYTES;
    return true;
}
