/* What play_files.c needs of a model. templates/harness/player.c.j2 writes it for each. */
#include "gradlet.h"

typedef union {
    void *pointer;
    uint32_t word;
    float real;
} gradlet_value;

extern const uint32_t gradlet_weight_count;

/* Calls the public function that comes at this place in the model's header. */
gradlet_value gradlet_call(uint32_t function, const gradlet_value *arguments);
