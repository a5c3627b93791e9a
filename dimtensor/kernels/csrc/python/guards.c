/* A model has thousands, and a step of decoding has pushed all their objects out of the caches. */
#include "guards.h"

enum { ENTRY, CLASS, ATTRIBUTE, SPACE };
enum { KIND, OWNER, NAME, EXPECTED, FIELDS };
enum { GUARDS_AHEAD = 12 };

/* What is read, only to be compared. NULL with an exception set on an error. */
static PyObject *found_by(long kind, PyObject *owner, PyObject *name, PyObject *missing) {
    if (kind == CLASS)
        return (PyObject *)Py_TYPE(owner);
    if (kind == ENTRY) {
        PyObject *entry = PyDict_GetItemWithError(owner, name);
        return entry || PyErr_Occurred() ? entry : missing;
    }
    PyObject *value =
        kind == SPACE ? PyObject_GenericGetDict(owner, NULL) : PyObject_GetAttr(owner, name);
    Py_XDECREF(value); /* the expected object is alive, so no other can have had its address */
    return value;
}

PyObject *guards_hold(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *guards, *missing;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &guards, &missing))
        return NULL;
    const Py_ssize_t size = PyTuple_Size(guards);
    for (Py_ssize_t i = 0; i + FIELDS <= size; i += FIELDS) {
        if (i + (GUARDS_AHEAD + 1) * FIELDS <= size)
            __builtin_prefetch(PyTuple_GetItem(guards, i + GUARDS_AHEAD * FIELDS + OWNER));
        PyObject *found = found_by(PyLong_AsLong(PyTuple_GetItem(guards, i + KIND)),
                                   PyTuple_GetItem(guards, i + OWNER),
                                   PyTuple_GetItem(guards, i + NAME), missing);
        if (found != PyTuple_GetItem(guards, i + EXPECTED))
            return found ? Py_NewRef(Py_False) : NULL;
    }
    return Py_NewRef(Py_True);
}
