/* SPDX-License-Identifier: MIT */
/* A state's parameters, seen as one flat vector of real values in the source file's layout. */
#ifndef GRADLET_TENSORS_H
#define GRADLET_TENSORS_H

#include "gradlet.h"
#include "gradlet_math.h"

enum { GRADLET_FLOAT32, GRADLET_INT8, GRADLET_UINT8, GRADLET_INT32, GRADLET_INT16, GRADLET_UINT16 };

/* Only a model with parameters of 16 bits defines this, and gets the code for them. */
#ifdef GRADLET_SHORT_PARAMETERS
#define GRADLET_IS_SHORT(tensor) ((tensor)->type >= GRADLET_INT16)
typedef int32_t gradlet_zero_point;
#else
#define GRADLET_IS_SHORT(tensor) 0
typedef int16_t gradlet_zero_point;
#endif

/* A model's table of these ends with a count of zero. */
typedef struct {
    uint32_t count;
    uint32_t values, moments[2], gradient; /* byte offsets in the state; 0 where there is none */
    const void *initial;                   /* NULL for zeros */
    const uint32_t *axes; /* (extent, stride) from the innermost source axis out, then zeros; NULL if the same */
    const float *scales;  /* for an integer type, one per channel */
    uint32_t channels, channel_stride;
    gradlet_zero_point zero_point;
    uint8_t type;
} gradlet_tensor;

GRADLET_INLINE uint32_t gradlet_element_size(const gradlet_tensor *tensor) {
    return tensor->type == GRADLET_INT8 || tensor->type == GRADLET_UINT8 ? 1 : GRADLET_IS_SHORT(tensor) ? 2 : 4;
}

GRADLET_INLINE void *gradlet_member(void *state, uint32_t offset) { return (char *)state + offset; }
GRADLET_INLINE const void *gradlet_const_member(const void *state, uint32_t offset) {
    return (const char *)state + offset;
}

GRADLET_INLINE uint32_t gradlet_arranged(const uint32_t *axis, uint32_t index) {
    uint32_t position = 0;
    if (!axis) return index;
    for (; axis[0]; index /= axis[0], axis += 2) position += index % axis[0] * axis[1];
    return position;
}

/* Where the state keeps the element that the source file has at `index`. */
GRADLET_HELPER uint32_t gradlet_position(const gradlet_tensor *tensor, uint32_t index) {
    return gradlet_arranged(tensor->axes, index);
}

/* The stores are volatile, or they would become the only call of memcpy in a small model, and bring its 300 B along. */
GRADLET_HELPER void gradlet_init_tensors(const gradlet_tensor *tensor, void *state) {
    for (; tensor->count; tensor++) {
        volatile void *const to = gradlet_member(state, tensor->values);
        const void *const from = tensor->initial;
        const int is_wide = gradlet_element_size(tensor) == 4;
        for (uint32_t i = 0; from && i < tensor->count; i++) {
            if (is_wide) ((volatile gradlet_word *)to)[i] = ((const gradlet_word *)from)[i];
            else if (GRADLET_IS_SHORT(tensor)) ((volatile uint16_t *)to)[i] = ((const uint16_t *)from)[i];
            else ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
        }
    }
}

/* Whether the weights and the optimizer's moments are all finite. */
GRADLET_HELPER int gradlet_tensors_finite(const gradlet_tensor *tensor, const void *state) {
    for (; tensor->count; tensor++) {
        const uint32_t members[3] = {tensor->type == GRADLET_FLOAT32 ? tensor->values : 0, tensor->moments[0],
                                     tensor->moments[1]};
        for (int i = 0; i < 3; i++) {
            const float *values = gradlet_const_member(state, members[i]);
            if (members[i] && gradlet_largest_bits(values, tensor->count) >= GRADLET_INFINITY_BITS) return 0;
        }
    }
    return 1;
}

/* Whether some second moment, or else some float weight, has this magnitude. */
GRADLET_HELPER int gradlet_tensors_reach(const gradlet_tensor *tensor, const void *state, int by_moments, float size) {
    for (; tensor->count; tensor++) {
        const uint32_t member = by_moments ? tensor->moments[1] : tensor->type == GRADLET_FLOAT32 ? tensor->values : 0;
        const float *values = gradlet_const_member(state, member);
        if (member && gradlet_largest_bits(values, tensor->count) >= gradlet_bits(size)) return 1;
    }
    return 0;
}

GRADLET_INLINE float gradlet_scale_at(const gradlet_tensor *tensor, uint32_t position) {
    return tensor->scales[position / tensor->channel_stride % tensor->channels];
}

GRADLET_HELPER float gradlet_decode(const gradlet_tensor *tensor, const void *values, uint32_t position) {
    if (tensor->type == GRADLET_FLOAT32) return ((const float *)values)[position];
    if (GRADLET_IS_SHORT(tensor)) {
        const int32_t whole =
            tensor->type == GRADLET_INT16 ? ((const int16_t *)values)[position] : ((const uint16_t *)values)[position];
        return (float)(whole - tensor->zero_point) * gradlet_scale_at(tensor, position);
    }
    const int32_t stored = tensor->type == GRADLET_INT32  ? ((const int32_t *)values)[position]
                           : tensor->type == GRADLET_INT8 ? ((const int8_t *)values)[position]
                                                          : ((const uint8_t *)values)[position];
    return (float)(stored - tensor->zero_point) * gradlet_scale_at(tensor, position);
}

GRADLET_HELPER void gradlet_encode(const gradlet_tensor *tensor, void *values, uint32_t position, float real) {
    if (tensor->type == GRADLET_FLOAT32) {
        ((float *)values)[position] = real;
        return;
    }
    /* A float cannot tell large integers apart, so writing back what was read must be seen to change nothing. */
    if (gradlet_decode(tensor, values, position) == real) return;
    const float steps = real / gradlet_scale_at(tensor, position);
    if (tensor->type == GRADLET_INT32) {
        ((int32_t *)values)[position] = gradlet_abs(steps) < 2147483648.0f ? gradlet_nearest(steps)
                                        : steps > 0.0f                     ? INT32_MAX
                                                                           : -INT32_MAX;
    } else if (GRADLET_IS_SHORT(tensor)) {
        const int32_t high = tensor->type == GRADLET_INT16 ? 32767 : 65535;
        const int32_t low = tensor->type == GRADLET_INT16 && !tensor->zero_point ? -high : high - 65535;
        ((uint16_t *)values)[position] = (uint16_t)gradlet_quantize(steps, tensor->zero_point, low, high);
    } else if (tensor->type == GRADLET_INT8) {
        ((int8_t *)values)[position] =
            (int8_t)gradlet_quantize(steps, tensor->zero_point, tensor->zero_point ? -128 : -127, 127);
    } else {
        ((uint8_t *)values)[position] = (uint8_t)gradlet_quantize(steps, tensor->zero_point, 0, 255);
    }
}

GRADLET_INLINE int gradlet_is_range(const void *state, uint32_t offset, uint32_t count, uint32_t total,
                                    const float *data) {
    return state && (data || !count) && offset <= total && count <= total - offset;
}

/* With `samples` of 0 these two move weights. Otherwise they move gradients, held as sums over that many samples. */
GRADLET_HELPER void gradlet_read_vector(const gradlet_tensor *tensor, const void *state, uint32_t samples,
                                        uint32_t offset, uint32_t count, float *data) {
    for (; count; count--, offset++) {
        for (; offset >= tensor->count; tensor++) offset -= tensor->count;
        const uint32_t position = gradlet_position(tensor, offset);
        *data++ = samples ? ((const float *)gradlet_const_member(state, tensor->gradient))[position] / (float)samples
                          : gradlet_decode(tensor, gradlet_const_member(state, tensor->values), position);
    }
}

GRADLET_HELPER gradlet_status gradlet_write_vector(const gradlet_tensor *tensor, void *state, uint32_t samples,
                                                   uint32_t offset, uint32_t count, const float *data) {
    if (!gradlet_all_finite(data, count)) return GRADLET_NOT_FINITE;
    for (; count; count--, offset++, data++) {
        for (; offset >= tensor->count; tensor++) offset -= tensor->count;
        const uint32_t position = gradlet_position(tensor, offset);
        if (samples) ((float *)gradlet_member(state, tensor->gradient))[position] = *data * (float)samples;
        else gradlet_encode(tensor, gradlet_member(state, tensor->values), position, *data);
    }
    return GRADLET_OK;
}

/* `gradlet verify` builds with GRADLET_TRACING to see the gradients of the very kernels that ship. */
#ifdef GRADLET_TRACING
enum { GRADLET_TRACE_gradient = 1, GRADLET_TRACE_sum, GRADLET_TRACE_weights, GRADLET_TRACE_stored };
void gradlet_trace(uint32_t index, int kind, float value);

GRADLET_HELPER void gradlet_trace_tensor(const gradlet_tensor *table, uint32_t number, int kind, const void *values) {
    uint32_t offset = 0;
    for (; number; number--) offset += table++->count;
    for (uint32_t i = 0; i < table->count; i++) {
        const uint32_t position = gradlet_position(table, i);
        gradlet_trace(offset + i, kind,
                      kind == GRADLET_TRACE_weights ? gradlet_decode(table, values, position)
                                                    : ((const float *)values)[position]);
    }
}

/* The harness on a board stops tracing while it times. */
#ifndef GRADLET_IS_TRACING
#define GRADLET_IS_TRACING 1
#endif
#define GRADLET_TRACE(table, number, kind, values)                                                                     \
    (GRADLET_IS_TRACING ? gradlet_trace_tensor(table, number, GRADLET_TRACE_##kind, values) : (void)0)

/* From inside a kernel that never stores its gradient, in the order in which the state holds the weights. */
#define GRADLET_TRACE_ELEMENT(index, value) gradlet_trace(index, GRADLET_TRACE_stored, value)
GRADLET_HELPER void gradlet_trace_zeros(uint32_t index, uint32_t count) {
    for (; count; count--) GRADLET_TRACE_ELEMENT(index++, 0.0f);
}
#define GRADLET_TRACE_ZEROS(index, count) gradlet_trace_zeros(index, count)
#else
#define GRADLET_TRACE_ELEMENT(index, value) ((void)0)
#define GRADLET_TRACE_ZEROS(index, count) ((void)0)
#define GRADLET_TRACE(table, number, kind, values) ((void)0)
#endif

#endif
