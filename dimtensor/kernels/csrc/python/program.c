/* A program holds no address. Each call finds its arrays and numbers anew, and puts them in slots:
 *
 *     source        (place, attribute, count): `values[place]`, or that attribute of it. With a
 *                   count above 1 it is a tuple, whose items get a slot each
 *
 * The words are 64-bit integers: the number of expectations, those, and then instructions.
 *
 *     expectation   slot, geometry             the parts below were worked out for such an array
 *     instruction   index in `kernels`, and an operand for each of that kernel's parameters
 *     operand       ABSENT
 *                   CONSTANT, value            a double as its bits
 *                   WHOLE, slot
 *                   PART, slot, offset, geometry
 *     geometry      rank, shape, strides       offsets and strides are in bytes
 *
 * Every kernel checks its arguments as it does when it is called alone. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

#include "../pool.h"

enum { ABSENT, CONSTANT, WHOLE, PART };
enum { SIGNAL_NANOSECONDS = 100000000, AHEAD_BYTES = 512, SLOTS_AHEAD = 2 };

typedef struct {
    Py_buffer view; /* `obj` is NULL in a slot that holds an integer */
    int64_t integer;
    char format[4];           /* copies of what `view` points to, which lies all over memory */
    isize axes[2 * MAX_RANK]; /* the shape, and the strides */
} Slot;

typedef struct {
    PyObject *kernels;
    const Kernel **table;
    const int64_t *next, *end; /* words */
    Slot *slots;
    isize filled, room;
} Program;

PyObject *parameters(PyObject *Py_UNUSED(module), PyObject *function) {
    const Kernel *kernel = kernel_of(function);
    int count = 0;
    for (; kernel && kernel->params[count].name; count++)
        if (kernel->params[count].lasting) /* it cannot be run again, if a later one declines */
            return Py_NewRef(Py_None);
    PyObject *found = kernel ? PyTuple_New(count) : Py_NewRef(Py_None);
    for (int i = 0; found && i < count; i++) {
        PyObject *pair = Py_BuildValue("ii", kernel->params[i].role, kernel->params[i].dtype);
        if (!pair || PyTuple_SetItem(found, i, pair) < 0)
            Py_CLEAR(found);
    }
    return found;
}

static Status gather_details(Slot *slot) {
    const Py_buffer *view = &slot->view;
    REQUIRE(view->ndim <= MAX_RANK && view->format && strlen(view->format) < sizeof slot->format &&
                (view->ndim == 0 || (view->shape && view->strides)),
            DECLINED);
    strcpy(slot->format, view->format);
    for (int axis = 0; axis < view->ndim; axis++) {
        slot->axes[axis] = view->shape[axis];
        slot->axes[view->ndim + axis] = view->strides[axis];
    }
    return DONE;
}

static Py_buffer view_in(Slot *slot) {
    Py_buffer view = slot->view;
    view.format = slot->format, view.shape = slot->axes, view.strides = slot->axes + view.ndim;
    return view;
}

static Status fill_slot(Program *program, PyObject *value) {
    REQUIRE(program->filled < program->room, "too many sources");
    Slot *slot = &program->slots[program->filled];
    slot->view.obj = NULL;
    if (PyLong_Check(value)) {
        slot->integer = PyLong_AsLongLong(value);
        REQUIRE(!PyErr_Occurred(), RAISED);
    } else {
        REQUIRE(PyObject_CheckBuffer(value), DECLINED); /* as a weight that has another form now */
        Status status = hold_buffer(value, &slot->view);
        if (status)
            return status;
        program->filled++;
        return gather_details(slot);
    }
    program->filled++;
    return DONE;
}

static Status fill_slots(Program *program, PyObject *source, PyObject *values) {
    REQUIRE(PyTuple_Check(source) && PyTuple_Size(source) == 3, "a source has three fields");
    PyObject *given = PyTuple_GetItem(values, PyLong_AsSsize_t(PyTuple_GetItem(source, 0)));
    PyObject *attribute = PyTuple_GetItem(source, 1);
    isize count = PyLong_AsSsize_t(PyTuple_GetItem(source, 2));
    REQUIRE(given && count >= 0, RAISED);
    PyObject *value = attribute == Py_None ? Py_NewRef(given) : PyObject_GetAttr(given, attribute);
    REQUIRE(value, RAISED);
    Status status = count == 1 ? fill_slot(program, value) : DECLINED;
    if (count > 1 && PyTuple_Check(value) && PyTuple_Size(value) == count) {
        status = DONE;
        for (isize i = 0; i < count && !status; i++)
            status = fill_slot(program, PyTuple_GetItem(value, i));
    }
    Py_DECREF(value);
    return status;
}

/* Strides do not matter on an axis of size 1. */
static Status check_expectations(Program *program) {
    for (int64_t left = *program->next++; left > 0; left--) {
        const Py_buffer *view = &program->slots[*program->next++].view;
        const int64_t rank = *program->next++, *shape = program->next, *strides = shape + rank;
        program->next += 2 * rank;
        REQUIRE(view->obj && view->ndim == rank, DECLINED);
        for (int axis = 0; axis < rank; axis++)
            REQUIRE(view->shape[axis] == shape[axis] &&
                        (shape[axis] == 1 || view->strides[axis] == strides[axis]),
                    DECLINED);
    }
    return DONE;
}

static Status read_array(Program *program, int64_t kind, const Param *param, Array *array) {
    Slot *slot = &program->slots[*program->next++];
    REQUIRE(slot->view.obj, DECLINED);
    if (slot + SLOTS_AHEAD < program->slots + program->filled) /* they are in the order of use */
        for (size_t line = 0; line < sizeof(Slot); line += CACHE_LINE)
            prefetch((uintptr_t)(slot + SLOTS_AHEAD) + line);
    const Py_buffer view = view_in(slot);
    Status status = array_in(&view, param, array);
    if (status || kind == WHOLE)
        return status;
    array->data = (char *)array->data + *program->next++;
    array->rank = (int)*program->next++;
    for (int axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = program->next[axis];
        array->strides[axis] = program->next[array->rank + axis];
    }
    program->next += 2 * array->rank;
    return DONE;
}

static Status read_operand(Program *program, const Param *param, void *field, void **copy) {
    const int64_t kind = *program->next++;
    if (kind == ABSENT) {
        REQUIRE(param->optional, DECLINED);
        *(Array *)field = (Array){0};
    } else if (kind == CONSTANT) {
        memcpy(field, program->next++, sizeof(int64_t));
    } else if (param->role == INTEGER) {
        const Slot *slot = &program->slots[*program->next++];
        REQUIRE(!slot->view.obj, DECLINED);
        *(int64_t *)field = slot->integer;
    } else {
        Status status = read_array(program, kind, param, field);
        return status ? status : prepare_array(field, param, copy);
    }
    return DONE;
}

static Status run_instruction(Program *program) {
    for (int line = 0; line < AHEAD_BYTES; line += CACHE_LINE) /* the weights have pushed it out */
        prefetch((uintptr_t)program->next + AHEAD_BYTES + line);
    const Kernel *kernel = program->table[*program->next++];
    Arguments args;
    void *copies[MAX_PARAMS];
    int count = 0;
    Status status = DONE;
    for (const Param *param = kernel->params; param->name && !status; param++, count++) {
        copies[count] = NULL;
        status = read_operand(program, param, (char *)&args + param->offset, &copies[count]);
    }
    hear_signals(true); /* a handler may have run other kernels */
    status = status ? status : kernel->run(&args);
    while (count--)
        if (copies[count])
            free(copies[count]);
    return status;
}

static Status run_instructions(Program *program) {
    int64_t deadline = pool_nanoseconds() + SIGNAL_NANOSECONDS;
    Status status = DONE;
    while (program->next < program->end && !(status = run_instruction(program)))
        if (pool_nanoseconds() > deadline) { /* a short job does not listen by itself */
            if ((status = run_signal_handlers()))
                break;
            deadline = pool_nanoseconds() + SIGNAL_NANOSECONDS;
        }
    /* Run one by one, the ops will say what is wrong in their own words. */
    return status == DONE || status == RAISED || status == NO_MEMORY ? status : DECLINED;
}

static Status prepare(Program *program, PyObject *sources, PyObject *values) {
    REQUIRE(program->slots && program->table, NO_MEMORY);
    for (isize i = 0; i < PyTuple_Size(program->kernels); i++)
        REQUIRE((program->table[i] = kernel_of(PyTuple_GetItem(program->kernels, i))), "no kernel");
    Status status = DONE;
    for (isize i = 0, count = PyTuple_Size(sources); i < count && !status; i++)
        status = fill_slots(program, PyTuple_GetItem(sources, i), values);
    return status ? status : check_expectations(program);
}

PyObject *run_program(PyObject *Py_UNUSED(module), PyObject *args) {
    Program program = {0};
    PyObject *sources, *values;
    const char *words;
    Py_ssize_t bytes, slots;
    if (!PyArg_ParseTuple(args, "O!y#O!nO!", &PyTuple_Type, &program.kernels, &words, &bytes,
                          &PyTuple_Type, &sources, &slots, &PyTuple_Type, &values))
        return NULL;
    program.next = (const int64_t *)(const void *)words; /* the data of bytes is so aligned */
    program.end = program.next + bytes / (isize)sizeof(int64_t);
    program.room = slots;
    program.slots = malloc((size_t)(slots + 1) * sizeof(Slot));
    program.table = malloc((size_t)(PyTuple_Size(program.kernels) + 1) * sizeof(Kernel *));
    Status status = prepare(&program, sources, values);
    if (status == DONE) {
        PyThreadState *thread = PyEval_SaveThread();
        status = run_instructions(&program);
        PyEval_RestoreThread(thread);
    }
    for (isize i = 0; i < program.filled; i++)
        PyBuffer_Release(&program.slots[i].view);
    free(program.slots);
    free(program.table);
    return answer_for(status, "run_program");
}
