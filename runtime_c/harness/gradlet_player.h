/* SPDX-License-Identifier: MIT */
/* What a player of scripts needs of a model. */
#include <stdint.h>

typedef union {
    void *pointer;
    uint32_t word;
    float real;
} gradlet_value;

/* Calls the public function that comes at this place in the model's header. */
gradlet_value gradlet_call(uint32_t function, const gradlet_value *arguments);
