/* The Python module: the kernels of each instruction set, and the settings of the pool. */
#include "program.h" /* first, as it brings in Python.h */
#include "guards.h"
#include "repeat.h"

#include "../kernel.h"
#include "../pool.h"
#include "../sets.h"
#include "../sharing.h"

static int add_kernel(PyObject *namespace, const Kernel *kernel) {
    PyObject *function = function_for(kernel);
    int result = PyModule_AddObjectRef(namespace, kernel->name, function);
    Py_XDECREF(function);
    return result;
}

static bool add_kernels(PyObject *namespace, const InstructionSet *set) {
    bool ok = !set->base || add_kernels(namespace, set->base);
    for (const Kernel *const *kernel = set->kernels; ok && *kernel; kernel++)
        ok = add_kernel(namespace, *kernel) == 0;
    return ok;
}

/* Adds to the dict `sets` a namespace of the instruction set's kernels, under its name. */
static bool offer(PyObject *sets, const InstructionSet *set) {
    PyObject *namespace = PyModule_New(set->name);
    bool ok = namespace && PyModule_AddStringConstant(namespace, "name", set->name) == 0 &&
              PyModule_AddIntConstant(namespace, "panel", set->panel) == 0 &&
              add_kernels(namespace, set) && PyDict_SetItemString(sets, set->name, namespace) == 0;
    Py_XDECREF(namespace);
    return ok;
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const InstructionSet *supported[MAX_SETS];
    PyObject *sets = PyDict_New();
    for (int i = 0, count = supported_sets(supported); sets && i < count; i++)
        if (!offer(sets, supported[i]))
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

static PyObject *name_main_thread(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long ident;
    if (!PyArg_ParseTuple(args, "k", &ident))
        return NULL;
    set_main_thread(ident);
    return Py_NewRef(Py_None);
}

static PyObject *force_reclaim(PyObject *Py_UNUSED(module), PyObject *always) {
    sharing_force(always == Py_True);
    return Py_NewRef(Py_None);
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef methods[] = {
        {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
        {"set_threads", set_threads, METH_VARARGS, NULL},
        {"set_main_thread", name_main_thread, METH_VARARGS, NULL},
        {"force_reclaim", force_reclaim, METH_O, NULL},
        {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL, NULL},
        {"guards_hold", guards_hold, METH_VARARGS, NULL},
        {"parameters", parameters, METH_O, NULL},
        {"run_program", run_program, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                     .m_methods = methods};
    return pool_init() && repeat_init() ? PyModule_Create(&definition) : PyErr_NoMemory();
}
