/* What a kernel is: a function of one struct of arguments, and a table that says how to fill it.
 *
 * python/call.c fills the struct from Python objects, and guarantees each array's type and layout.
 * The kernel checks how their shapes relate. Only python/ knows about Python. */
#ifndef DIMTENSOR_KERNEL_H
#define DIMTENSOR_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t isize;

enum { MAX_RANK = 8, MAX_PARAMS = 16, CACHE_LINE = 64 };

typedef enum { FLOAT32, INT32, INT64, BOOL, UINT8, UINT16 } DType;

typedef enum {
    STRIDED, /* any strides */
    VECTORS, /* the last axis is contiguous */
    MATRIX,  /* the other axes fold into one, so that there is a `row_stride` */
    ROWS,    /* both */
    DENSE,   /* C-contiguous */
} Layout;

typedef struct {
    void *data; /* aligned to its type; NULL for an optional argument that was left out */
    int rank;
    isize rows, cols; /* as a matrix: the product of the leading axes, and the last axis */
    isize row_stride;
    isize shape[MAX_RANK];
    isize strides[MAX_RANK]; /* in elements; 0 on an axis of size 1, which so broadcasts */
} Array;

/* DONE, one of the two constants below, or a message that says what is wrong with the arguments. */
typedef const char *Status;
#define DONE ((Status)NULL)
extern const char DECLINED[]; /* a valid call that the caller has to compute some other way */
extern const char NO_MEMORY[];

#define REQUIRE(condition, message) \
    do {                            \
        if (!(condition))           \
            return message;         \
    } while (0)

typedef enum { READ, WRITE, INTEGER, REAL } Role;

typedef struct {
    const char *name;
    size_t offset; /* of an Array, an int64_t or a double in the kernel's struct */
    Role role;
    DType dtype;
    Layout layout; /* an input that lacks it is copied; an output that lacks it is declined */
    bool optional;
    bool lasting; /* an output that outlives a failed call, so that the call is never interrupted */
} Param;

#define PARAM(Args, field, ...) {.name = #field, .offset = offsetof(Args, field), __VA_ARGS__}
#define ARRAY(Args, field, access, type, order, may_be_none) \
    PARAM(Args, field, .role = access, .dtype = type, .layout = order, .optional = may_be_none)
#define IN(Args, field, type, order) ARRAY(Args, field, READ, type, order, false)
#define OUT(Args, field, type, order) ARRAY(Args, field, WRITE, type, order, false)
#define MAYBE_IN(Args, field, type, order) ARRAY(Args, field, READ, type, order, true)
#define MAYBE_OUT(Args, field, type, order) ARRAY(Args, field, WRITE, type, order, true)
#define UPDATED(Args, field, type, order) \
    PARAM(Args, field, .role = WRITE, .dtype = type, .layout = order, .lasting = true)
#define INT(Args, field) PARAM(Args, field, .role = INTEGER)
#define NUMBER(Args, field) PARAM(Args, field, .role = REAL)

typedef struct {
    const char *name;
    Status (*run)(void *args);
    Param params[MAX_PARAMS + 1]; /* ends at the first without a name */
} Kernel;

/* Room for any kernel's struct, which may end in fields that the kernel works out for itself. */
typedef struct {
    Array room[MAX_PARAMS];
} Arguments;

#define KERNEL(function, Args, ...)                                          \
    _Static_assert(sizeof(Args) <= sizeof(Arguments), "too many arguments"); \
    static const Kernel function##_kernel = {#function, function, {__VA_ARGS__}}

/* Checks the layout of `array`, whose data, rank, shape and strides (in bytes) are set, and fills
 * in the rest. An input may be replaced by a dense copy, which the caller frees through `*copy`. */
Status prepare_array(Array *array, const Param *param, void **copy);
isize item_size(DType dtype);

static inline isize min(isize a, isize b) { return a < b ? a : b; }
static inline isize max(isize a, isize b) { return a > b ? a : b; }
static inline isize ceil_div(isize a, isize b) { return a / b + (a % b > 0); }
static inline isize round_up(isize a, isize b) { return ceil_div(a, b) * b; }

/* Fetches into the second-level cache. The address is an integer, as it may lie in no array. */
static inline __attribute__((always_inline)) void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}

/* Into the first-level cache, for what is needed within a few kilobytes. */
static inline __attribute__((always_inline)) void prefetch_near(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 3);
}

/* Takes a line from the cores that have read it, so that a store need not wait for them. */
static inline __attribute__((always_inline)) void prefetch_to_write(uintptr_t address) {
#if defined(__x86_64__) /* compilers want a flag for this, but any such CPU runs or skips it */
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch((const void *)address, 1);
#endif
}

static inline isize size_of(const Array *array) { return array->rows * array->cols; }

/* Row `i` of a float32 array laid out as ROWS or DENSE. */
static inline float *row_of(const Array *array, isize i) {
    return (float *)array->data + i * array->row_stride;
}

/* Where item `i` of the first `axes` axes of `shape`, counted in C order, starts in `array`. */
static inline isize offset_of(const Array *array, const isize *shape, int axes, isize i) {
    isize offset = 0;
    for (int axis = axes - 1; axis >= 0; axis--) {
        offset += i % shape[axis] * array->strides[axis];
        i /= shape[axis];
    }
    return offset;
}

static inline bool same_axes(const Array *a, const Array *b, int axes) {
    for (int axis = 0; axis < axes; axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    return true;
}

static inline bool same_shape(const Array *a, const Array *b) {
    return a->rank == b->rank && same_axes(a, b, a->rank);
}

static inline bool absent_or_vector(const Array *array, isize length) {
    return !array->data || (array->rank == 1 && array->cols == length);
}

/* Puts axes of size 1 in front, up to `rank`. */
static inline void raise_rank(Array *array, int rank) {
    int added = rank - array->rank;
    for (int axis = rank - 1; added > 0 && axis >= 0; axis--) {
        array->shape[axis] = axis < added ? 1 : array->shape[axis - added];
        array->strides[axis] = axis < added ? 0 : array->strides[axis - added];
    }
    array->rank = (int)max(rank, array->rank);
}

/* Whether `array` has the given rank, and on each axis the given size or 1. */
static inline bool stretches_to(const Array *array, int rank, const isize *shape) {
    for (int axis = 0; axis < array->rank && axis < rank; axis++)
        if (array->shape[axis] != shape[axis] && array->shape[axis] != 1)
            return false;
    return array->rank == rank;
}

#endif
