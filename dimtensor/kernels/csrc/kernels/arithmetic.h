/* out = a + b, a - b, a * b or a / b. The operands broadcast, and `number` stands for an absent one.
 *
 * It stands in for NumPy's, and so declines where that would differ: at results that NumPy warns
 * of, and, unless `any_order`, at operands that are not dense, whose order NumPy keeps. */

typedef enum { PLUS, MINUS, TIMES, OVER, OPERATIONS } Operation;

enum { SHARED_FLOATS = 1 << 15 }; /* fewer are done sooner than a worker wakes */
enum { WARNED_OF = FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO };

typedef struct {
    Array out, a, b;
    double number;
    int64_t operation, any_order;
    bool flat; /* whether each operand is one number, or lies as `out` does */
    isize rows_per_task;
    atomic_bool *warns;
} ArithmeticArgs;

/* Floats that are `step` apart. */
typedef struct {
    const float *data;
    isize step;
} Line;

static bool is_dense(const Array *array) {
    isize stride = 1;
    for (int axis = array->rank - 1; axis >= 0; stride *= array->shape[axis--])
        if (array->shape[axis] > 1 && array->strides[axis] != stride)
            return size_of(array) == 0;
    return true;
}

/* Lanes past the end hold 1, which raises no flag. */
INLINE vec load_line(Line line, isize i, isize n) {
    if (line.step == 1)
        return v_load_or(line.data + i, n, 1.0f);
    if (line.step == 0)
        return v_set(*line.data);
    vec lanes = v_set(1.0f);
    for (isize lane = 0; lane < n; lane++)
        lanes[lane] = line.data[(i + lane) * line.step];
    return lanes;
}

INLINE void combine(float *out, Line a, Line b, isize length, const Operation operation) {
    EACH_VECTOR(i, n, length, {
        vec x = load_line(a, i, n), y = load_line(b, i, n);
        v_store_n(out + i, n,
                  operation == PLUS    ? x + y
                  : operation == MINUS ? x - y
                  : operation == TIMES ? x * y
                                       : x / y);
    });
}

static void combine_lines(float *out, Line a, Line b, isize length, int64_t operation) {
    switch (operation) {
    case PLUS: combine(out, a, b, length, PLUS); break;
    case MINUS: combine(out, a, b, length, MINUS); break;
    case TIMES: combine(out, a, b, length, TIMES); break;
    default: combine(out, a, b, length, OVER);
    }
}

INLINE Line piece_line(const Array *x, isize piece) {
    return size_of(x) == 1 ? (Line){x->data, 0} : (Line){piece_of(x, piece), 1};
}

INLINE Line row_line(const Array *x, const Array *out, isize row) {
    const float *first = (float *)x->data + offset_of(x, out->shape, out->rank - 1, row);
    return (Line){first, x->strides[out->rank - 1]};
}

static void arithmetic_task(const void *args, isize task, void *scratch) {
    (void)scratch;
    const ArithmeticArgs *p = args;
    const Array *out = &p->out;
    if (fetestexcept(WARNED_OF)) /* testing is quick, and clearing is not */
        feclearexcept(WARNED_OF);
    if (p->flat) {
        reclaim(out, task * FLOATS_PER_TASK, piece_length(out, task));
        combine_lines(piece_of(out, task), piece_line(&p->a, task), piece_line(&p->b, task),
                      piece_length(out, task), p->operation);
    }
    const isize end = p->flat ? 0 : min((task + 1) * p->rows_per_task, out->rows);
    for (isize row = task * p->rows_per_task; row < end; row++)
        combine_lines(row_of(out, row), row_line(&p->a, out, row), row_line(&p->b, out, row),
                      out->cols, p->operation);
    if (fetestexcept(WARNED_OF))
        atomic_store(p->warns, true);
}

static Status arithmetic(void *args) {
    ArithmeticArgs *p = args;
    const Array *out = &p->out;
    REQUIRE(p->operation >= 0 && p->operation < OPERATIONS, "unknown operation");
    REQUIRE(!(isfinite(p->number) && fabs(p->number) > FLT_MAX), DECLINED);
    float number = (float)p->number;
    p->flat = true;
    for (int i = 0; i < 2; i++) {
        Array *x = i ? &p->b : &p->a;
        if (!x->data)
            *x = (Array){.data = &number, .rows = 1, .cols = 1};
        raise_rank(x, out->rank);
        REQUIRE(stretches_to(x, out->rank, out->shape), "a and b must broadcast to out");
        REQUIRE(p->any_order || is_dense(x), DECLINED);
        p->flat &= size_of(x) == 1 || (same_shape(x, out) && is_dense(x));
    }
    if (size_of(out) == 0)
        return DONE;
    atomic_bool warns = false;
    p->warns = &warns;
    p->rows_per_task = ceil_div(FLOATS_PER_TASK, out->cols);
    isize tasks = p->flat ? ceil_div(size_of(out), FLOATS_PER_TASK)
                          : ceil_div(out->rows, p->rows_per_task);
    double cycles = size_of(out) < SHARED_FLOATS ? 0 : (double)size_of(out) * CYCLES_PER_FLOAT;
    Status status = pool_run(arithmetic_task, p, tasks, cycles, 0);
    return warns ? DECLINED : status;
}

KERNEL(arithmetic, ArithmeticArgs,
       OUT(ArithmeticArgs, out, FLOAT32, DENSE),
       MAYBE_IN(ArithmeticArgs, a, FLOAT32, STRIDED),
       MAYBE_IN(ArithmeticArgs, b, FLOAT32, STRIDED),
       NUMBER(ArithmeticArgs, number),
       INT(ArithmeticArgs, operation),
       INT(ArithmeticArgs, any_order));
