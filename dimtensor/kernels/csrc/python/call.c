#include "call.h"

#include <stdlib.h>
#include <string.h>

#include "../interrupts.h"

const char RAISED[] = "a Python exception is set";

static unsigned long main_thread; /* the only one in which Python runs signal handlers */

void set_main_thread(unsigned long ident) { main_thread = ident; }

static bool in_main_thread(void) { return (unsigned long)pthread_self() == main_thread; }

Status run_signal_handlers(void) {
    if (!in_main_thread())
        return DONE;
    PyGILState_STATE state = PyGILState_Ensure();
    Status status = PyErr_CheckSignals() < 0 ? RAISED : DONE;
    PyGILState_Release(state);
    return status;
}

void hear_signals(bool may) { listen_with(may && in_main_thread() ? run_signal_handlers : NULL); }

Status hold_buffer(PyObject *object, Py_buffer *view) {
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) == 0)
        return DONE;
    REQUIRE(PyErr_ExceptionMatches(PyExc_ValueError), RAISED);
    PyErr_Clear(); /* NumPy's answer for a dtype that has no buffer format, as bfloat16 */
    return DECLINED;
}

static bool has_dtype(const Py_buffer *view, DType dtype) {
    static const char *const codes[] = {
        [FLOAT32] = "f", [INT32] = "i", [INT64] = "lq", [BOOL] = "?", [UINT8] = "B", [UINT16] = "H",
    };
    const char *format = view->format ? view->format : "B";
    if (*format == '=' || *format == '<' || *format == '@')
        format++;
    return view->itemsize == item_size(dtype) && format[0] && !format[1] &&
           strchr(codes[dtype], format[0]);
}

Status array_in(const Py_buffer *view, const Param *param, Array *array) {
    REQUIRE(has_dtype(view, param->dtype) && view->ndim <= MAX_RANK, DECLINED);
    REQUIRE(view->ndim == 0 || (view->shape && view->strides), DECLINED);
    REQUIRE(param->role == READ || !view->readonly, "an output is read-only");
    array->data = view->buf;
    array->rank = view->ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        array->shape[axis] = view->shape[axis];
        array->strides[axis] = view->strides[axis];
    }
    return DONE;
}

PyObject *answer_for(Status status, const char *name) {
    if (status == RAISED || PyErr_Occurred()) /* a kernel may decline and be interrupted */
        return NULL;
    if (status == DONE || status == DECLINED)
        return PyBool_FromLong(status == DONE);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    return PyErr_Format(PyExc_ValueError, "%s: %s", name, status);
}

/* One call's arguments, and what must be held until the kernel has finished. */
typedef struct {
    Arguments args;
    Py_buffer views[MAX_PARAMS];
    void *copies[MAX_PARAMS];
    int held;
} Call;

static Status bind_array(Call *call, Array *array, const Param *param, PyObject *object) {
    if (object == Py_None && param->optional) {
        *array = (Array){0};
        return DONE;
    }
    Py_buffer *view = &call->views[call->held];
    Status status = hold_buffer(object, view);
    if (status)
        return status;
    void **copy = &call->copies[call->held++];
    *copy = NULL;
    status = array_in(view, param, array);
    return status ? status : prepare_array(array, param, copy);
}

static Status bind(Call *call, const Param *param, PyObject *object) {
    void *field = (char *)&call->args + param->offset;
    if (param->role == INTEGER)
        *(int64_t *)field = PyLong_AsLongLong(object);
    else if (param->role == REAL)
        *(double *)field = PyFloat_AsDouble(object);
    else
        return bind_array(call, field, param, object);
    return PyErr_Occurred() ? RAISED : DONE;
}

static PyObject *call_kernel(PyObject *capsule, PyObject *const *objects, Py_ssize_t count) {
    const Kernel *kernel = PyCapsule_GetPointer(capsule, NULL);
    int expected = 0;
    bool lasting = false;
    for (; kernel->params[expected].name; expected++)
        lasting |= kernel->params[expected].lasting;
    if (count != expected)
        return PyErr_Format(PyExc_TypeError, "%s takes %d arguments", kernel->name, expected);

    Call call;
    call.held = 0;
    Status status = DONE;
    for (int i = 0; i < expected && status == DONE; i++)
        status = bind(&call, &kernel->params[i], objects[i]);
    if (status == DONE) {
        hear_signals(!lasting);
        PyThreadState *thread = PyEval_SaveThread();
        status = kernel->run(&call.args);
        PyEval_RestoreThread(thread);
    }
    for (int i = 0; i < call.held; i++) {
        free(call.copies[i]);
        PyBuffer_Release(&call.views[i]);
    }
    return answer_for(status, kernel->name);
}

static PyMethodDef method = {"kernel", (PyCFunction)(void (*)(void))call_kernel, METH_FASTCALL,
                             NULL};

PyObject *function_for(const Kernel *kernel) {
    PyObject *capsule = PyCapsule_New((void *)kernel, NULL, NULL);
    PyObject *function = capsule ? PyCFunction_New(&method, capsule) : NULL;
    Py_XDECREF(capsule);
    return function;
}

const Kernel *kernel_of(PyObject *function) {
    if (!PyCFunction_Check(function) || PyCFunction_GetFunction(function) != method.ml_meth)
        return NULL;
    return PyCapsule_GetPointer(PyCFunction_GetSelf(function), NULL);
}
