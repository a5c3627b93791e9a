/* Runs many kernels in one call. kernels/_program.py writes what is read here. */
#ifndef DIMTENSOR_PROGRAM_H
#define DIMTENSOR_PROGRAM_H

#include "call.h"

/* parameters(function): the role and the dtype of each of a kernel's, or None if it is no kernel
 * that a program may run. */
PyObject *parameters(PyObject *module, PyObject *function);

/* run_program(kernels, words, sources, slots, values): True, or False if it does not apply. */
PyObject *run_program(PyObject *module, PyObject *args);

#endif
