/* The Python module: turns buffers and numbers into a kernel's arguments, and runs it without the
 * GIL. A kernel returns True, or False when it declines; wrong shapes raise ValueError. */
#include "repeat.h" /* first, as it brings in Python.h */

#include <stdlib.h>
#include <string.h>

#include "../interrupts.h"
#include "../kernel.h"
#include "../pool.h"
#include "../sharing.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static const char RAISED[] = "a Python exception is set";

static unsigned long main_thread; /* the only one in which Python runs signal handlers */

static Status run_signal_handlers(void) {
    PyGILState_STATE state = PyGILState_Ensure();
    Status status = PyErr_CheckSignals() < 0 ? RAISED : DONE;
    PyGILState_Release(state);
    return status;
}

/* One call's arguments, and what must be held until the kernel has finished. */
typedef struct {
    Arguments args;
    Py_buffer views[MAX_PARAMS];
    void *copies[MAX_PARAMS];
    int held;
} Call;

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

static Status bind_array(Call *call, Array *array, const Param *param, PyObject *object) {
    if (object == Py_None && param->optional) {
        *array = (Array){0};
        return DONE;
    }
    Py_buffer *view = &call->views[call->held];
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0) {
        REQUIRE(PyErr_ExceptionMatches(PyExc_ValueError), RAISED);
        PyErr_Clear(); /* NumPy's answer for a dtype that has no buffer format, as bfloat16 */
        return DECLINED;
    }
    void **copy = &call->copies[call->held++];
    *copy = NULL;
    REQUIRE(has_dtype(view, param->dtype) && view->ndim <= MAX_RANK, DECLINED);
    REQUIRE(view->ndim == 0 || (view->shape && view->strides), DECLINED);
    REQUIRE(param->role == READ || !view->readonly, "an output is read-only");
    array->data = view->buf;
    array->rank = view->ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        array->shape[axis] = view->shape[axis];
        array->strides[axis] = view->strides[axis];
    }
    return prepare_array(array, param, copy);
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
        bool listens = !lasting && (unsigned long)pthread_self() == main_thread;
        listen_with(listens ? run_signal_handlers : NULL);
        PyThreadState *thread = PyEval_SaveThread();
        status = kernel->run(&call.args);
        PyEval_RestoreThread(thread);
        if (status == DECLINED && PyErr_Occurred()) /* it was interrupted as well */
            status = RAISED;
    }
    for (int i = 0; i < call.held; i++) {
        free(call.copies[i]);
        PyBuffer_Release(&call.views[i]);
    }

    if (status == DONE || status == DECLINED)
        return PyBool_FromLong(status == DONE);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    return status == RAISED ? NULL : PyErr_Format(PyExc_ValueError, "%s: %s", kernel->name, status);
}

static int add_kernel(PyObject *namespace, const Kernel *kernel) {
    static PyMethodDef method = {"kernel", (PyCFunction)(void (*)(void))call_kernel, METH_FASTCALL,
                                 NULL};
    PyObject *capsule = PyCapsule_New((void *)kernel, NULL, NULL);
    PyObject *function = capsule ? PyCFunction_New(&method, capsule) : NULL;
    int result = PyModule_AddObjectRef(namespace, kernel->name, function);
    Py_XDECREF(function);
    Py_XDECREF(capsule);
    return result;
}

/* Adds to the dict `sets` a namespace of the instruction set's kernels, under its name. */
static inline bool offer(PyObject *sets, const InstructionSet *set) {
    PyObject *namespace = PyModule_New(set->name);
    bool ok = namespace && PyModule_AddStringConstant(namespace, "name", set->name) == 0 &&
              PyModule_AddIntConstant(namespace, "panel", set->panel) == 0;
    for (const Kernel *const *kernel = set->kernels; ok && *kernel; kernel++)
        ok = add_kernel(namespace, *kernel) == 0;
    ok = ok && PyDict_SetItemString(sets, set->name, namespace) == 0;
    Py_XDECREF(namespace);
    return ok;
}

/* Offers what this CPU and its operating system can run, the fastest first. */
static bool offer_supported(PyObject *sets) {
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx; /* older compilers cannot ask for F16C by name */
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
    return (!avx512 || offer(sets, &avx512_set)) && (!avx2 || offer(sets, &avx2_set));
#elif defined(__AARCH64EL__)
    return offer(sets, &neon_set);
#else
    (void)sets;
    return true;
#endif
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *sets = PyDict_New();
    if (sets && !offer_supported(sets))
        Py_CLEAR(sets);
    return sets;
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *args) {
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads))
        return NULL;
    pool_set_threads(threads);
    return Py_NewRef(Py_None); /* Py_RETURN_NONE of later headers is wrong on Python 3.11 */
}

static PyObject *set_main_thread(PyObject *Py_UNUSED(module), PyObject *args) {
    return PyArg_ParseTuple(args, "k", &main_thread) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *force_reclaim(PyObject *Py_UNUSED(module), PyObject *always) {
    sharing_force(always == Py_True);
    return Py_NewRef(Py_None);
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef methods[] = {
        {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
        {"set_threads", set_threads, METH_VARARGS, NULL},
        {"set_main_thread", set_main_thread, METH_VARARGS, NULL},
        {"force_reclaim", force_reclaim, METH_O, NULL},
        {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                     .m_methods = methods};
    return pool_init() && repeat_init() ? PyModule_Create(&definition) : PyErr_NoMemory();
}
