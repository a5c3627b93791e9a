#include "lookahead.h"

#include <stdatomic.h>

enum {
    SLOT_BITS = 12,
    LIMIT_BYTES = 512 << 10, /* what a core's own cache can keep */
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

bool lookahead_step(Lookahead *cursor, int thread, int threads) {
    Slot *slot = LOAD(expected);
    if (!slot)
        return false;
    uintptr_t start = LOAD(slot->start);
    if (start != cursor->matrix) { /* the pool deals out the panels in this way */
        uintptr_t panels = (uintptr_t)LOAD(slot->panels);
        uintptr_t bytes = (uintptr_t)LOAD(slot->panel_bytes);
        uintptr_t first = start + panels * thread / threads * bytes;
        uintptr_t end = start + panels * (thread + 1) / threads * bytes;
        *cursor = (Lookahead){start, first, end - first < LIMIT_BYTES ? end : first + LIMIT_BYTES};
    }
    if (cursor->next >= cursor->end)
        return false;
    for (int line = 0; line < STEP_BYTES; line += CACHE_LINE)
        prefetch(cursor->next + line);
    cursor->next += STEP_BYTES;
    return true;
}
