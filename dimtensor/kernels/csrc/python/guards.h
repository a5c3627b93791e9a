/* Checks the commonest guards of a compiled function: see compiler/proof/guards.py. */
#ifndef DIMTENSOR_GUARDS_H
#define DIMTENSOR_GUARDS_H

#include "call.h"

/* guards_hold(guards, missing): `guards` is a flat tuple of kind, owner, name and expected object. */
PyObject *guards_hold(PyObject *module, PyObject *args);

#endif
