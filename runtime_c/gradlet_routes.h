/* SPDX-License-Identifier: MIT */
/* Where the tensors of an earlier firmware's checkpoint go in this one's state. gradlet.artifact.routes is the twin. */
#ifndef GRADLET_ROUTES_H
#define GRADLET_ROUTES_H

#include "gradlet_tensors.h"

/* A key's flags, as docs/checkpoint-format.md has them. Its types are numbered as gradlet_tensor's. */
enum { GRADLET_KEY_ORDINAL = 0x10, GRADLET_KEY_SLICE = 0x20, GRADLET_KEY_FRESH = 0x40, GRADLET_KEY_TIED = 0x80 };
enum { GRADLET_KEY_ROLE = 3, GRADLET_ROLE_VARIANCE = 3, GRADLET_KEY_WIDE = 0xFF };

typedef struct {
    uint32_t axis, start, stop; /* all 0 for a whole tensor */
} gradlet_cut;

typedef struct {
    uint32_t op, ordinal, size;
    gradlet_cut cut;
    uint8_t flags, type; /* the flags are the role, and whether it is fresh or tied */
} gradlet_key;

enum {
    GRADLET_ROUTE_COPY,
    GRADLET_ROUTE_ROWS,   /* of a fresh head, which may have had fewer classes */
    GRADLET_ROUTE_WEIGHT, /* these three fold the file's own classifier into one with spare classes */
    GRADLET_ROUTE_BIAS,
    GRADLET_ROUTE_GAIN
};
enum {
    GRADLET_ROUTE_NEEDED = 1,   /* nothing else means the same without it */
    GRADLET_ROUTE_UNTIED = 2,   /* it was tied, and no longer is */
    GRADLET_ROUTE_DOUBTFUL = 4  /* its ordinal depends on what is tied */
};

/* A model's table of these has those of one key together, and ends with no volumes. */
typedef struct {
    const uint32_t *volumes; /* the file's tensor's elements from each axis inwards, then 1 and 0 */
    const uint32_t *axes;    /* of a weight to fold: as a gradlet_tensor's */
    const float *terms;      /* of a fold: for each class, a factor and an offset */
    gradlet_cut cut;         /* the part that the state holds */
    uint32_t op, ordinal, tensor;
    uint16_t share, uses; /* it serves that many of the tensor's uses */
    int32_t zero_point;
    uint8_t flags, type, kind, marks;
} gradlet_route;

GRADLET_INLINE uint32_t gradlet_type_size(uint32_t type) {
    return type >= GRADLET_INT16 ? 2 : type == GRADLET_INT8 || type == GRADLET_UINT8 ? 1 : 4;
}

GRADLET_INLINE int gradlet_route_is_for(const gradlet_route *route, const gradlet_key *key) {
    return route->volumes && route->op == key->op && route->ordinal == key->ordinal && route->flags == key->flags &&
           route->type == key->type;
}

/* Whether the key's size and slice are possible for the tensor. That keeps every write inside it. */
GRADLET_INLINE int gradlet_route_fits(const gradlet_route *route, const gradlet_key *key) {
    const uint32_t *volume = route->volumes, size = *volume;
    if (route->kind == GRADLET_ROUTE_ROWS) return !key->cut.stop && key->size <= size && key->size % volume[1] == 0;
    if (!key->cut.stop) return key->size == size;
    for (uint32_t axis = key->cut.axis; axis && volume[1]; axis--) volume++;
    return volume[1] && key->cut.start < key->cut.stop && key->cut.stop <= volume[0] / volume[1] &&
           key->size == size / volume[0] * volume[1] * (key->cut.stop - key->cut.start);
}

/* From an element's index in the key's slice to that in the route's, or to UINT32_MAX if it lies outside. */
GRADLET_ONCE uint32_t gradlet_route_index(const gradlet_route *route, const gradlet_key *key, uint32_t index) {
    if (key->cut.stop) {
        const uint32_t *volume = route->volumes + key->cut.axis, run = (key->cut.stop - key->cut.start) * volume[1];
        index = index / run * volume[0] + key->cut.start * volume[1] + index % run;
    }
    if (!route->cut.stop) return index;
    const uint32_t *volume = route->volumes + route->cut.axis, run = (route->cut.stop - route->cut.start) * volume[1];
    const uint32_t inside = index % volume[0] - route->cut.start * volume[1];
    return inside < run ? index / volume[0] * run + inside : UINT32_MAX;
}

/* Stores an element, given as the record has it. In the table, a classifier's bias follows its weight. */
GRADLET_ONCE void gradlet_route_put(const gradlet_route *route, const gradlet_tensor *tensor, void *state,
                                    uint32_t index, uint32_t stored) {
    void *const values = gradlet_member(state, tensor->values);
    if (route->kind < GRADLET_ROUTE_WEIGHT) {
        index = gradlet_position(tensor, index);
        if (gradlet_type_size(route->type) == 4) ((gradlet_word *)values)[index] = stored;
        else if (gradlet_type_size(route->type) == 2) ((uint16_t *)values)[index] = (uint16_t)stored;
        else ((uint8_t *)values)[index] = (uint8_t)stored;
        return;
    }
    const uint32_t type = route->type, width = tensor->count / tensor[1].count;
    const uint32_t sign = type == GRADLET_INT8 ? 0x80u : type == GRADLET_INT16 ? 0x8000u : 0;
    const int32_t whole = (int32_t)((stored ^ sign) - sign);
    float *const weight = (float *)values, *const bias = (float *)gradlet_member(state, tensor[1].values);
    float real = type == GRADLET_FLOAT32 ? gradlet_from_bits(stored) : (float)whole - (float)route->zero_point;
    if (route->kind == GRADLET_ROUTE_WEIGHT) {
        const uint32_t position = gradlet_arranged(route->axes, index);
        weight[position] = real * route->terms[position / width * 2];
        return;
    }
    const float offset = route->terms[2 * index + 1];
    real *= route->terms[2 * index];
    if (route->kind == GRADLET_ROUTE_BIAS) {
        bias[index] = (bias[index] - offset) + real;
        return;
    }
    bias[index] = (bias[index] - offset) * real + offset;
    GRADLET_AS_WRITTEN for (uint32_t j = 0; j < width; j++) weight[index * width + j] *= real;
}

#endif
