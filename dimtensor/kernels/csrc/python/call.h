/* Turns buffers and numbers into a kernel's arguments, and runs it without the GIL. */
#ifndef DIMTENSOR_CALL_H
#define DIMTENSOR_CALL_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../kernel.h"

extern const char RAISED[]; /* the status when a Python exception is set */

/* The kernel as a Python function. It returns True, or False when it declines; wrong shapes raise
 * ValueError. */
PyObject *function_for(const Kernel *kernel);

/* The kernel behind such a function. NULL for any other object. */
const Kernel *kernel_of(PyObject *function);

/* Takes hold of an array's memory. Unless that fails, the caller releases `view`. */
Status hold_buffer(PyObject *object, Py_buffer *view);

/* Fills in `array` as `prepare_array` takes it, if the buffer suits `param`. It needs no GIL. */
Status array_in(const Py_buffer *view, const Param *param, Array *array);

void set_main_thread(unsigned long ident);

/* Lets Ctrl-C end the jobs that this thread starts, if it may and this is the main thread. */
void hear_signals(bool may);

/* Runs Python's signal handlers, if this thread hears signals. It takes the GIL for that. */
Status run_signal_handlers(void);

/* True for DONE and False for DECLINED. Any other status is raised, as an error of `name`. */
PyObject *answer_for(Status status, const char *name);

#endif
