/* Repeats a call of an op that has been checked before. core/shortcuts.py says how. */
#ifndef DIMTENSOR_REPEAT_H
#define DIMTENSOR_REPEAT_H

#include "call.h"

bool repeat_init(void);

/* repeat(shortcuts, args, kwargs) */
PyObject *repeat(PyObject *module, PyObject *const *objects, Py_ssize_t count);

#endif
