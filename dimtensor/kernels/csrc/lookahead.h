/* Lets idle workers fetch the weights that will be needed next.
 *
 * Decoding is bound by memory, which stands idle while Python runs between two kernels. But a model
 * uses its matrices in the same order for every token. So we remember which followed which, and a
 * waiting worker prefetches the start of its share of the next. Only addresses are kept, and only
 * prefetched: a wrong guess, a freed matrix or a race between threads costs nothing but time. */
#ifndef DIMTENSOR_LOOKAHEAD_H
#define DIMTENSOR_LOOKAHEAD_H

#include "kernel.h"

/* Says that a product is about to read this packed matrix. */
void lookahead_record(const void *start, isize panels, isize panel_bytes);

/* Where the thread that has read `panel` is likely to read next, if that ends its share. Else 0. */
uintptr_t lookahead_after(isize panel, isize panels, int threads);

/* How far one worker has got. It starts as zeros. */
typedef struct {
    uintptr_t matrix, next, end;
} Lookahead;

/* Prefetches a few cache lines for worker `thread` of `threads`. False if none were left. */
bool lookahead_step(Lookahead *cursor, int thread, int threads);

#endif
