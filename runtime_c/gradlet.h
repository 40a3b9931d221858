/* SPDX-License-Identifier: MIT */
/* Types that every model compiled by gradlet shares. Each output folder has a copy; the first one included wins. */
#ifndef GRADLET_H
#define GRADLET_H

#include <stddef.h>
#include <stdint.h>

/* Changes only if a type or value below does, and not for a new one. Each model's header checks it. */
#define GRADLET_ABI 1

typedef int gradlet_status;
enum {
    GRADLET_OK = 0,
    GRADLET_AGAIN = 1,         /* a sliced step is not finished: call train_resume again */
    GRADLET_BUSY = 2,          /* a sliced step is under way on this state */
    GRADLET_BAD_ARGUMENT = 3,  /* a NULL pointer, a range or index out of bounds, an impossible flash geometry */
    GRADLET_BAD_LABEL = 4,     /* a label is not one of the classes; nothing changed */
    GRADLET_NOT_FINITE = 5,    /* an input, target or loss is NaN, infinite or too large; nothing changed */
    GRADLET_DIVERGED = 6,      /* the state holds NaN or infinity: load a checkpoint, or init */
    GRADLET_FLASH_ERROR = 7,
    GRADLET_NO_SPACE = 8,
    GRADLET_NO_CHECKPOINT = 9,
    GRADLET_WRONG_MODEL = 10,  /* every checkpoint is of another model, or of other trained parameters */
    GRADLET_WEIGHTS_ONLY = 11, /* the weights were loaded; the optimizer starts afresh */
    GRADLET_NO_FIT = 12        /* too few samples so far, or all alike; what was learned before stays */
};

/* A region of flash. Callbacks return 0 on success, and offsets count from the region's start.
 *
 * - `read` gives what the cells hold now, so `program` and `erase` invalidate every cache over their range, even when
 *   they fail. It also gets erased and torn cells. It may fail on those, as on an ECC error, but must return.
 * - `program` and `erase` return only once the cells have changed. Erased bytes may have any value.
 * - `program_size` is at least the word that ECC covers, so that a torn write spoils no other unit.
 * - A unit is programmed once between erases. The exception is a marker whose programming was cut without a trace: it
 *   gets the same bytes again, which `program` may refuse or spoil. */
typedef struct {
    void *context;
    int (*read)(void *context, uint32_t offset, void *data, uint32_t size);
    int (*program)(void *context, uint32_t offset, const void *data, uint32_t size);
    int (*erase)(void *context, uint32_t offset); /* one erase unit */
    uint32_t size, erase_size, program_size;
} gradlet_flash;

#endif
