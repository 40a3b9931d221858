/* SPDX-License-Identifier: MIT */
/* The operations on quads that gradlet_smooth.h needs beyond those of gradlet_quad.h. */
#ifndef GRADLET_SMOOTH_STEPS_H
#define GRADLET_SMOOTH_STEPS_H

#include "gradlet_quad.h"

/* From here to twice as much the floats are the whole numbers, so a sum with this is rounded into its low bits. */
#define GRADLET_ROUNDER 12582912.0f

typedef union {
    gradlet_quad quad;
    float lane[4];
} gradlet_lanes;

GRADLET_INLINE float gradlet_lane(gradlet_quad q, int lane) {
    gradlet_lanes pun;
    pun.quad = q;
    return pun.lane[lane];
}

#if GRADLET_QUAD_IS_HELIUM
/* q + x */
GRADLET_INLINE gradlet_quad gradlet_offset(gradlet_quad q, float x, int lanes) {
    (void)lanes;
    __asm__ volatile("vadd.f32 %q0, %q1, %2" : "=w"(q) : "w"(q), "r"(gradlet_bits(x)));
    return q;
}

/* sum * q + coefficient */
GRADLET_INLINE gradlet_quad gradlet_horner(gradlet_quad sum, gradlet_quad q, float coefficient, int lanes) {
    (void)lanes;
    return gradlet_mul_plus(sum, q, coefficient);
}

GRADLET_INLINE gradlet_quad gradlet_abs_lanes(gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vbic.i32 %q0, #0x80000000" : "+w"(q));
    return q;
}

/* Each lane of `negative` where q has its sign bit, and of `positive` elsewhere. */
GRADLET_INLINE gradlet_quad gradlet_by_sign(gradlet_quad q, gradlet_quad negative, gradlet_quad positive, int lanes) {
    (void)lanes;
    __asm__ volatile("vcmp.s32 lt, %q1, zr\n\tvpsel %q0, %q2, %q3"
        : "=w"(q) : "w"(q), "w"(negative), "w"(positive) : GRADLET_PREDICATE);
    return q;
}

/* p / q for q from 1 to 2. The guess at 1 / q is good to 5 %; one step cubes that error, and another squares it. */
GRADLET_INLINE gradlet_quad gradlet_quotient(gradlet_quad p, gradlet_quad q, int lanes) {
    const gradlet_quad negated = (gradlet_quad)((gradlet_words)q ^ 0x80000000u);
    gradlet_quad inverse = (gradlet_quad)(0x7EF311C7u - (gradlet_words)q);
    gradlet_quad error = gradlet_mul_plus(negated, inverse, 1.0f);
    inverse = gradlet_mac_lanes(inverse, inverse, gradlet_mac_lanes(error, error, error, lanes), lanes);
    error = gradlet_mul_plus(negated, inverse, 1.0f);
    return gradlet_mul(p, gradlet_mac_lanes(inverse, inverse, error, lanes), lanes);
}

/* Sets `twos` to the whole number nearest to -q, and returns the float whose exponent field is that plus `bias`. */
GRADLET_INLINE gradlet_quad gradlet_nearest_power(gradlet_quad q, float bias, gradlet_quad *twos, int lanes) {
    const gradlet_quad rounded = gradlet_sub(gradlet_splat(GRADLET_ROUNDER + bias), q, lanes);
    *twos = gradlet_offset(rounded, -GRADLET_ROUNDER - bias, lanes);
    return (gradlet_quad)((gradlet_words)rounded << 23);
}
#else
/* Does a statement for each lane that matters, whose number is `n`. */
#define GRADLET_EACH_LANE(lanes, statement) \
    { const int n = 0; statement; } \
    if ((lanes) > 1) { const int n = 1; statement; } \
    if ((lanes) > 2) { const int n = 2; statement; } \
    if ((lanes) > 3) { const int n = 3; statement; }

GRADLET_INLINE gradlet_quad gradlet_offset(gradlet_quad q, float x, int lanes) {
    return gradlet_add(q, gradlet_splat(x), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_horner(gradlet_quad sum, gradlet_quad q, float coefficient, int lanes) {
    return gradlet_offset(gradlet_mul(sum, q, lanes), coefficient, lanes);
}

GRADLET_INLINE gradlet_quad gradlet_abs_lanes(gradlet_quad q, int lanes) {
    gradlet_lanes y = {q};
    GRADLET_EACH_LANE(lanes, y.lane[n] = gradlet_abs(y.lane[n]))
    return y.quad;
}

GRADLET_INLINE gradlet_quad gradlet_by_sign(gradlet_quad q, gradlet_quad negative, gradlet_quad positive, int lanes) {
    gradlet_lanes y = {positive};
    GRADLET_EACH_LANE(lanes, if (gradlet_bits(gradlet_lane(q, n)) >> 31) y.lane[n] = gradlet_lane(negative, n))
    return y.quad;
}

GRADLET_INLINE gradlet_quad gradlet_quotient(gradlet_quad p, gradlet_quad q, int lanes) {
    gradlet_lanes y = {p};
    GRADLET_EACH_LANE(lanes, y.lane[n] /= gradlet_lane(q, n))
    return y.quad;
}

/* `twos` comes from the bits, since -ffast-math would cancel a sum and a difference of floats. */
GRADLET_INLINE float gradlet_one_power(float x, float bias, float *twos) {
    const uint32_t rounded = gradlet_bits(GRADLET_ROUNDER + bias - x);
    *twos = (float)(int32_t)(rounded - gradlet_bits(GRADLET_ROUNDER + bias));
    return gradlet_from_bits(rounded << 23);
}

GRADLET_INLINE gradlet_quad gradlet_nearest_power(gradlet_quad q, float bias, gradlet_quad *twos, int lanes) {
    gradlet_lanes power = {q}, whole = {q};
    GRADLET_EACH_LANE(lanes, power.lane[n] = gradlet_one_power(power.lane[n], bias, &whole.lane[n]))
    *twos = whole.quad;
    return power.quad;
}
#endif

#endif
