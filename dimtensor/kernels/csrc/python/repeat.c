/* Between two kernels the caches are cold, and each Python frame costs a microsecond. So the steps
 * that every op shares are here: find the call's key, unwrap the arguments, wrap the result. */
#include "repeat.h"

/* The fields of `Shortcuts`, `Step` and `Output` in core/shortcuts.py. */
enum { STEPS, LEARN, COMPUTE, MEND, FOLLOW, BY_TYPE, TENSOR, WEIGHT, CACHE_KEY, UNWRAP, OP_FIELDS };
enum { LAUNCH, PACKED, NATIVE, BODY, OUTPUTS, STEP_FIELDS };
enum { CLASS, LAYOUT, DTYPE, SHAPE, SCALAR, OUTPUT_FIELDS };
/* Those of `Launch` in kernels/_launch.py, and of a source that is no constant. */
enum { FUNCTION, ALLOCATE, SOURCES, LAUNCH_FIELDS };
enum { PLACE, ATTRIBUTE, COUNT, TRANSPOSED, SOURCE_FIELDS };

enum { MAX_ITEMS = 64 }; /* a call with more holds data, and is not worth a key */
enum { MAX_DEPTH = 64 }; /* lists that nest deeper are no array */

static PyObject *data_name, *spec_name, *scalar_name, *dtype_name, *shape_name, *no_arguments;

bool repeat_init(void) {
    return (data_name = PyUnicode_InternFromString("_data")) &&
           (spec_name = PyUnicode_InternFromString("_spec")) &&
           (scalar_name = PyUnicode_InternFromString("_scalar")) &&
           (dtype_name = PyUnicode_InternFromString("dtype")) &&
           (shape_name = PyUnicode_InternFromString("shape")) && (no_arguments = PyTuple_New(0));
}

/* Borrows the items of a tuple that must have so many. */
static bool unpack(PyObject *tuple, PyObject **fields, Py_ssize_t count) {
    if (PyTuple_Size(tuple) != count) {
        PyErr_SetString(PyExc_TypeError, "repeat: expected a tuple of another length");
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        fields[i] = PyTuple_GetItem(tuple, i);
    return true;
}

static bool is_tensor(PyObject *const *op, PyObject *value) {
    return PyObject_TypeCheck(value, (PyTypeObject *)op[TENSOR]);
}

/* Whether a value stands for itself, in a key and as an argument of the body. */
static bool is_plain(PyObject *value) {
    return value == Py_None || PyLong_CheckExact(value) || PyUnicode_CheckExact(value);
}

/* The items of a tuple that is being made. */
typedef struct {
    PyObject *items[MAX_ITEMS];
    Py_ssize_t count;
} Items;

/* Takes over a new reference. False on an error, or when there is no more room. */
static bool push(Items *items, PyObject *item) {
    if (!item || items->count == MAX_ITEMS) {
        Py_XDECREF(item);
        return false;
    }
    items->items[items->count++] = item;
    return true;
}

/* Gives the items up: to a tuple if `wanted`, and else for NULL. */
static PyObject *as_tuple(Items *items, bool wanted) {
    PyObject *tuple = wanted ? PyTuple_New(items->count) : NULL;
    for (Py_ssize_t i = 0; i < items->count; i++)
        if (tuple)
            PyTuple_SetItem(tuple, i, items->items[i]);
        else
            Py_DECREF(items->items[i]);
    return tuple;
}

static bool push_type(Items *key, PyObject *value) {
    return push(key, Py_NewRef((PyObject *)Py_TYPE(value)));
}

/* A key is flat. It tells apart whatever `cache_key` does, which it asks about rarer types. Those
 * go in with their type: an ndarray is a tensor to a rule, but not to a step. */
static bool push_value(Items *key, PyObject *const *op, PyObject *value) {
    if (is_plain(value))
        return push(key, Py_NewRef(value));
    if (is_tensor(op, value))
        return push(key, PyObject_GetAttr(value, spec_name));
    if (PyFloat_CheckExact(value))
        return push_type(key, value);
    if (PyLong_Check(value)) /* a bool or a dim */
        return push_type(key, value) && push(key, Py_NewRef(value));
    if (!PyTuple_CheckExact(value) && !PyList_CheckExact(value))
        return push_type(key, value) &&
               push(key, PyObject_CallFunctionObjArgs(op[CACHE_KEY], value, NULL));
    Py_ssize_t length = PySequence_Size(value);
    bool ok = push_type(key, value) && push(key, PyLong_FromSsize_t(length));
    for (Py_ssize_t i = 0; ok && i < length; i++) {
        PyObject *item = PySequence_GetItem(value, i);
        ok = item && push_value(key, op, item);
        Py_XDECREF(item);
    }
    return ok;
}

/* NULL if the call has no key, with or without an exception. */
static PyObject *key_of(PyObject *const *op, PyObject *args, PyObject *kwargs) {
    Items key;
    key.count = 0;
    Py_ssize_t count = PyTuple_Size(args), position = 0;
    bool ok = push(&key, PyLong_FromSsize_t(count));
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *value = PyTuple_GetItem(args, i);
        bool by_type = op[BY_TYPE] == Py_True && PyLong_CheckExact(value);
        ok = by_type ? push_type(&key, value) : push_value(&key, op, value);
    }
    for (PyObject *name, *value; ok && PyDict_Next(kwargs, &position, &name, &value);)
        ok = push(&key, Py_NewRef(name)) && push_value(&key, op, value);
    return as_tuple(&key, ok);
}

static PyObject *unwrapped(PyObject *const *op, PyObject *value) {
    if (is_tensor(op, value))
        return PyObject_GetAttr(value, data_name);
    bool plain = is_plain(value) || PyFloat_CheckExact(value) || PyBool_Check(value);
    if (PyTuple_CheckExact(value)) {
        plain = true;
        for (Py_ssize_t i = PyTuple_Size(value); plain && i--;)
            plain = is_plain(PyTuple_GetItem(value, i));
    }
    return plain ? Py_NewRef(value) : PyObject_CallFunctionObjArgs(op[UNWRAP], value, NULL);
}

/* What the native function gives for the unwrapped arguments, or else the body. */
static PyObject *on_arrays(PyObject *const *op, PyObject *const *step, PyObject *args,
                           PyObject *kwargs) {
    Py_ssize_t count = PyTuple_Size(args), position = 0;
    PyObject *arrays = PyTuple_New(count), *named = NULL, *data = NULL;
    bool ok = arrays && (PyDict_Size(kwargs) == 0 || (named = PyDict_New()));
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *item = unwrapped(op, PyTuple_GetItem(args, i));
        ok = item && PyTuple_SetItem(arrays, i, item) == 0;
    }
    for (PyObject *name, *value; ok && named && PyDict_Next(kwargs, &position, &name, &value);) {
        PyObject *item = unwrapped(op, value);
        ok = item && PyDict_SetItem(named, name, item) == 0;
        Py_XDECREF(item);
    }
    if (ok)
        data = step[NATIVE] == Py_None ? Py_NewRef(Py_None)
                                       : PyObject_Call(step[NATIVE], arrays, named);
    if (data == Py_None) {
        Py_DECREF(data);
        data = PyObject_Call(step[BODY], arrays, named);
    }
    Py_XDECREF(arrays);
    Py_XDECREF(named);
    return data;
}

/* What a stand-in stands for in this call. */
static PyObject *fetched(PyObject *fields, PyObject *args, PyObject *kwargs) {
    PyObject *source[SOURCE_FIELDS];
    if (!unpack(fields, source, SOURCE_FIELDS))
        return NULL;
    PyObject *value = PyObject_GetItem(PyLong_Check(source[PLACE]) ? args : kwargs, source[PLACE]);
    if (!value || source[ATTRIBUTE] == Py_None)
        return value;
    PyObject *held = PyObject_GetAttr(value, source[ATTRIBUTE]);
    Py_DECREF(value);
    return held;
}

/* Pushes a value, or each item of a tuple. */
static bool push_all(Items *items, PyObject *value) {
    if (!PyTuple_CheckExact(value))
        return push(items, Py_NewRef(value));
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(value); i++)
        ok = push(items, Py_NewRef(PyTuple_GetItem(value, i)));
    return ok;
}

/* The kernel's result; or None if it declines, or if a stand-in's attribute is None. */
static PyObject *launched(PyObject *fields, PyObject *args, PyObject *kwargs) {
    PyObject *launch[LAUNCH_FIELDS];
    if (!unpack(fields, launch, LAUNCH_FIELDS))
        return NULL;
    Items items;
    items.count = 0;
    PyObject *out = PyObject_CallNoArgs(launch[ALLOCATE]);
    bool ok = out && push_all(&items, out);
    for (Py_ssize_t i = 0, count = PyTuple_Size(launch[SOURCES]); ok && i < count; i++) {
        PyObject *source = PyTuple_GetItem(launch[SOURCES], i);
        bool constant = !PyTuple_CheckExact(source);
        PyObject *value = constant ? Py_NewRef(source) : fetched(source, args, kwargs);
        ok = value && (constant || value != Py_None) && push_all(&items, value);
        Py_XDECREF(value);
    }
    PyObject *arguments = as_tuple(&items, ok && !PyErr_Occurred());
    PyObject *done = arguments ? PyObject_Call(launch[FUNCTION], arguments, NULL) : NULL;
    if (done != Py_True)
        Py_CLEAR(out);
    Py_XDECREF(done);
    Py_XDECREF(arguments);
    return out || PyErr_Occurred() ? out : Py_NewRef(Py_None);
}

static bool has(PyObject *data, PyObject *name, PyObject *expected) {
    PyObject *found = PyObject_GetAttr(data, name);
    bool same = found && PyObject_RichCompareBool(found, expected, Py_EQ) == 1;
    Py_XDECREF(found);
    return same;
}

/* A tensor of the data. NULL with no exception if that is not what the first call gave. */
static PyObject *wrapped(PyObject *data, PyObject *fields) {
    PyObject *output[OUTPUT_FIELDS];
    if (!unpack(fields, output, OUTPUT_FIELDS) || !has(data, dtype_name, output[DTYPE]) ||
        !has(data, shape_name, output[SHAPE]) || !PyType_Check(output[CLASS]))
        return NULL;
    PyTypeObject *type = (PyTypeObject *)output[CLASS];
    newfunc make = (newfunc)PyType_GetSlot(type, Py_tp_new);
    PyObject *tensor = make ? make(type, no_arguments, NULL) : NULL;
    if (tensor && (PyObject_SetAttr(tensor, data_name, data) < 0 ||
                   PyObject_SetAttr(tensor, spec_name, output[LAYOUT]) < 0))
        Py_CLEAR(tensor);
    if (tensor && output[SCALAR] != Py_None &&
        PyObject_SetAttr(tensor, scalar_name, output[SCALAR]) < 0)
        Py_CLEAR(tensor);
    return tensor;
}

static PyObject *each_wrapped(PyObject *data, PyObject *outputs) {
    Py_ssize_t count = PyTuple_Size(outputs);
    bool fits = PyTuple_CheckExact(data) && PyTuple_Size(data) == count;
    PyObject *tensors = fits ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; tensors && i < count; i++) {
        PyObject *tensor = wrapped(PyTuple_GetItem(data, i), PyTuple_GetItem(outputs, i));
        if (!tensor || PyTuple_SetItem(tensors, i, tensor) < 0)
            Py_CLEAR(tensors);
    }
    return tensors;
}

static PyObject *take_step(PyObject *const *op, PyObject *fields, PyObject *args,
                           PyObject *kwargs) {
    PyObject *step[STEP_FIELDS];
    if (!unpack(fields, step, STEP_FIELDS))
        return NULL;
    PyObject *data =
        step[LAUNCH] == Py_None ? Py_NewRef(Py_None) : launched(step[LAUNCH], args, kwargs);
    if (data == Py_None && step[PACKED] != Py_None) {
        Py_DECREF(data);
        data = PyObject_Call(step[PACKED], args, kwargs);
    }
    if (data == Py_None) {
        Py_DECREF(data);
        data = on_arrays(op, step, args, kwargs);
    }
    if (!data)
        return NULL;
    bool several = PyTuple_CheckExact(step[OUTPUTS]); /* one `Output` is of a subclass */
    PyObject *result = (several ? each_wrapped : wrapped)(data, step[OUTPUTS]);
    if (!result && !PyErr_Occurred())
        result = PyObject_CallFunctionObjArgs(op[MEND], data, args, kwargs, NULL);
    Py_DECREF(data);
    return result;
}

/* Adds the weights in an argument to `count`. False at the first tensor that is no weight. */
static bool count_weights(PyObject *const *op, PyObject *value, int depth, Py_ssize_t *count) {
    if (is_tensor(op, value))
        return PyObject_TypeCheck(value, (PyTypeObject *)op[WEIGHT]) && ++*count;
    bool is_tuple = PyTuple_CheckExact(value), ok = true;
    if (!is_tuple && !PyList_CheckExact(value))
        return true;
    if (depth == MAX_DEPTH)
        return false;
    for (Py_ssize_t i = 0, length = Py_SIZE(value); ok && i < length; i++) {
        PyObject *item = is_tuple ? PyTuple_GetItem(value, i) : PyList_GetItem(value, i);
        ok = count_weights(op, item, depth + 1, count);
    }
    return ok;
}

/* `only_weights` of core/weights/derived.py. */
static bool only_weights(PyObject *const *op, PyObject *args, PyObject *kwargs) {
    Py_ssize_t count = 0, position = 0;
    bool ok = count_weights(op, args, 0, &count);
    for (PyObject *name, *value; ok && PyDict_Next(kwargs, &position, &name, &value);)
        ok = count_weights(op, value, 0, &count);
    return ok && count;
}

PyObject *repeat(PyObject *Py_UNUSED(module), PyObject *const *objects, Py_ssize_t count) {
    PyObject *op[OP_FIELDS];
    if (count != 3 || !PyTuple_Check(objects[1]) || !PyDict_Check(objects[2]) ||
        !unpack(objects[0], op, OP_FIELDS) || !PyDict_Check(op[STEPS]) ||
        !PyType_Check(op[TENSOR]) || !PyType_Check(op[WEIGHT]))
        return PyErr_Format(PyExc_TypeError, "repeat takes shortcuts, a tuple and a dict");
    PyObject *args = objects[1], *kwargs = objects[2], *result = NULL;
    PyObject *key = key_of(op, args, kwargs);
    PyObject *step = key ? Py_XNewRef(PyDict_GetItemWithError(op[STEPS], key)) : NULL;
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError)) { /* it cannot be hashed */
        PyErr_Clear();
        Py_CLEAR(key);
    }
    if (step && step != Py_None)
        result = take_step(op, step, args, kwargs);
    else if (!PyErr_Occurred())
        result = step || !key ? PyObject_CallFunctionObjArgs(op[COMPUTE], args, kwargs, NULL)
                              : PyObject_CallFunctionObjArgs(op[LEARN], key, args, kwargs, NULL);
    Py_XDECREF(step);
    Py_XDECREF(key);
    if (result && only_weights(op, args, kwargs)) {
        PyObject *linked = PyObject_CallFunctionObjArgs(op[FOLLOW], args, kwargs, result, NULL);
        Py_DECREF(result);
        return linked;
    }
    return result;
}
