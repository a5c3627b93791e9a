/* Brings an array into the layout that a kernel asks for. */
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

const char DECLINED[] = "declined";
const char NO_MEMORY[] = "out of memory";

isize item_size(DType dtype) {
    static const isize sizes[] = {
        [FLOAT32] = 4, [INT32] = 4, [INT64] = 8, [BOOL] = 1, [UINT8] = 1, [UINT16] = 2,
    };
    return sizes[dtype];
}

static bool is_aligned(const Array *array, isize item) {
    uintptr_t bits = (uintptr_t)array->data;
    for (int axis = 0; axis < array->rank; axis++)
        bits |= (uintptr_t)array->strides[axis];
    return bits % (uintptr_t)item == 0;
}

/* The stride of the leading axes folded into one, if they do fold. */
static bool fold_rows(const Array *array, isize *row_stride) {
    isize folded = 1;
    for (int axis = array->rank - 2; axis >= 0; axis--) {
        if (array->shape[axis] == 1)
            continue;
        if (folded == 1)
            *row_stride = array->strides[axis];
        else if (array->strides[axis] != *row_stride * folded)
            return false;
        folded *= array->shape[axis];
    }
    return true;
}

static bool has_layout(Array *array, Layout layout, isize item) {
    array->row_stride = array->cols * item;
    if (!is_aligned(array, item))
        return false;
    bool contiguous_rows = layout == VECTORS || layout >= ROWS;
    if (contiguous_rows && array->cols > 1 && array->strides[array->rank - 1] != item)
        return false;
    if (layout >= MATRIX && !fold_rows(array, &array->row_stride))
        return false;
    return layout < DENSE || array->row_stride == array->cols * item;
}

static void copy_rows(char *to, const Array *from, isize item) {
    isize step = from->rank ? from->strides[from->rank - 1] : 0;
    for (isize i = 0; i < from->rows; i++, to += from->cols * item) {
        const char *row = (char *)from->data + offset_of(from, from->shape, from->rank - 1, i);
        if (step == item)
            memcpy(to, row, (size_t)(from->cols * item));
        else if (item == sizeof(float)) /* a constant size makes the copy one instruction */
            for (isize j = 0; j < from->cols; j++)
                memcpy(to + j * item, row + j * step, sizeof(float));
        else
            for (isize j = 0; j < from->cols; j++)
                memcpy(to + j * item, row + j * step, (size_t)item);
    }
}

static void point_at_dense(Array *array, void *data) {
    isize stride = 1;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        array->strides[axis] = array->shape[axis] == 1 ? 0 : stride;
        stride *= array->shape[axis];
    }
    array->data = data;
    array->row_stride = array->cols;
}

Status prepare_array(Array *array, const Param *param, void **copy) {
    isize item = item_size(param->dtype);
    array->rows = array->cols = 1;
    for (int axis = 0; axis < array->rank; axis++) {
        array->rows *= array->cols;
        array->cols = array->shape[axis];
        if (array->shape[axis] == 1)
            array->strides[axis] = 0;
    }
    if (size_of(array) == 0) {
        static int64_t nothing;
        array->data = &nothing;
        array->row_stride = 0;
        memset(array->strides, 0, sizeof array->strides);
        return DONE;
    }
    if (has_layout(array, param->layout, item)) {
        array->row_stride /= item;
        for (int axis = 0; axis < array->rank; axis++)
            array->strides[axis] /= item;
        return DONE;
    }
    REQUIRE(param->role == READ, DECLINED);
    *copy = malloc((size_t)(size_of(array) * item));
    REQUIRE(*copy, NO_MEMORY);
    copy_rows(*copy, array, item);
    point_at_dense(array, *copy);
    return DONE;
}
