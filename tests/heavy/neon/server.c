/* Runs the NEON kernels for plugin.py, which has the protocol, in place of csrc/python/. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"
#include "pool.h"
#include "sets.h"

static void receive(void *data, size_t bytes) {
    if (fread(data, 1, bytes, stdin) != bytes)
        exit(0);
}

static int64_t receive_integer(void) {
    int64_t value;
    receive(&value, sizeof value);
    return value;
}

static void send_bytes(const void *data, int64_t bytes) {
    fwrite(&bytes, sizeof bytes, 1, stdout);
    fwrite(data, 1, (size_t)bytes, stdout);
}

typedef struct {
    char *block, *span;
    int64_t bytes;
    void *copy;
} Memory;

static Status receive_array(Array *array, const Param *param, Memory *memory) {
    int64_t rank = receive_integer();
    *array = (Array){.rank = rank < 0 ? 0 : (int)rank};
    if (rank < 0)
        return DONE;
    int64_t dtype = receive_integer(), misalignment = receive_integer(), first = receive_integer();
    memory->bytes = receive_integer();
    receive(array->shape, (size_t)rank * sizeof(isize));
    receive(array->strides, (size_t)rank * sizeof(isize));
    memory->block = malloc((size_t)(misalignment + memory->bytes + 1));
    memory->span = memory->block + misalignment;
    receive(memory->span, (size_t)memory->bytes);
    array->data = memory->span + first;
    return dtype == param->dtype ? prepare_array(array, param, &memory->copy) : DECLINED;
}

static void serve(const Kernel *kernel) {
    Arguments args;
    Memory memory[MAX_PARAMS] = {0};
    Status status = DONE;
    for (int i = 0; kernel->params[i].name; i++) {
        const Param *param = &kernel->params[i];
        void *field = (char *)&args + param->offset;
        Status received = DONE;
        if (param->role == INTEGER || param->role == REAL)
            receive(field, 8);
        else
            received = receive_array(field, param, &memory[i]);
        status = status ? status : received;
    }
    status = status ? status : kernel->run(&args);
    send_bytes(status ? status : "", status ? (int64_t)strlen(status) : 0);
    for (int i = 0; kernel->params[i].name; i++) {
        if (kernel->params[i].role == WRITE && memory[i].block)
            send_bytes(memory[i].span, memory[i].bytes);
        free(memory[i].block);
        free(memory[i].copy);
    }
}

enum { MAX_KERNELS = 256 };
static const Kernel *kernels[MAX_KERNELS];

/* Lists a set's kernels after its base's, from number `count` on. Returns the next number. */
static int list_kernels(const InstructionSet *set, int count) {
    if (set->base)
        count = list_kernels(set->base, count);
    for (const Kernel *const *kernel = set->kernels; *kernel; kernel++) {
        printf(" %s:%d:", (*kernel)->name, count);
        for (const Param *param = (*kernel)->params; param->name; param++)
            putchar("rwqd"[param->role]);
        kernels[count++] = *kernel;
    }
    return count;
}

int main(void) {
    pool_init();
    pool_set_threads(2);
    const InstructionSet *sets[MAX_SETS];
    for (int i = 0, count = 0, found = supported_sets(sets); i < found; i++) {
        printf("%s%s %d", i ? "," : "", sets[i]->name, sets[i]->panel);
        count = list_kernels(sets[i], count);
    }
    putchar('\n');
    for (;;) {
        fflush(stdout);
        serve(kernels[receive_integer()]);
    }
}
