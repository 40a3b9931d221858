/* SPDX-License-Identifier: MIT */
/* The operations on quads that the smooth functions need beyond those of gradlet_quad.h, in the same three versions. */
#ifndef GRADLET_SMOOTH_STEPS_H
#define GRADLET_SMOOTH_STEPS_H

#include "gradlet_quad.h"

/* From here to twice as much the floats are the whole numbers, so a sum with this is rounded into its low bits. */
#define GRADLET_ROUNDER 12582912.0f

#if GRADLET_QUAD_IS_HELIUM || GRADLET_QUAD_IS_PC
GRADLET_INLINE float gradlet_lane(gradlet_quad q, int lane) { return q[lane]; }

/* gradlet_lower, for lanes that are not negative and seldom reach the limit. */
GRADLET_INLINE gradlet_quad gradlet_limited(gradlet_quad q, float limit, int lanes) {
    return gradlet_lower(q, limit, lanes);
}
#endif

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

/* The lanes of `ramp` where q lies strictly between -limit and limit, or is NaN. Below that 0, and above it 1. */
GRADLET_INLINE gradlet_quad gradlet_stepped(gradlet_quad ramp, gradlet_quad q, float limit, int lanes) {
    (void)lanes;
    __asm__ volatile("vpt.f32 ge, %q1, %2\n\tvdupt.32 %q0, %3\n\tvpt.f32 ge, %q4, %q1\n\tvdupt.32 %q0, %5"
        : "+&w"(ramp) : "w"(q), "r"(limit), "r"(1.0f), "w"(gradlet_splat(-limit)), "r"(0) : GRADLET_PREDICATE);
    return ramp;
}
#else
GRADLET_INLINE gradlet_quad gradlet_offset(gradlet_quad q, float x, int lanes) {
    return gradlet_add(q, gradlet_splat(x), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_horner(gradlet_quad sum, gradlet_quad q, float coefficient, int lanes) {
    return gradlet_offset(gradlet_mul(sum, q, lanes), coefficient, lanes);
}
#endif

#if GRADLET_QUAD_IS_PC
GRADLET_INLINE gradlet_quad gradlet_abs_lanes(gradlet_quad q, int lanes) {
    (void)lanes;
    return (gradlet_quad)((gradlet_words)q & 0x7FFFFFFF);
}

GRADLET_INLINE gradlet_quad gradlet_by_sign(gradlet_quad q, gradlet_quad negative, gradlet_quad positive, int lanes) {
    (void)lanes;
    return gradlet_where((gradlet_words)q < 0, negative, positive);
}

/* Under -ffast-math the compiler would estimate this, and 1 / 1 would fall short of 1. */
GRADLET_INLINE gradlet_quad gradlet_quotient(gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
#if defined(__AVX__)
    __asm__("vdivps %1, %0, %0" : "+x"(p) : "x"(q));
#elif defined(__x86_64__)
    __asm__("divps %1, %0" : "+x"(p) : "x"(q));
#else
    __asm__("fdiv %0.4s, %0.4s, %1.4s" : "+w"(p) : "w"(q));
#endif
    return p;
}

/* `twos` comes from the low bits, since -ffast-math would cancel a sum and a difference of floats. */
GRADLET_INLINE gradlet_quad gradlet_nearest_power(gradlet_quad q, float bias, gradlet_quad *twos, int lanes) {
    typedef uint32_t bits __attribute__((vector_size(16)));
    const bits rounded = (bits)gradlet_sub(gradlet_splat(GRADLET_ROUNDER + bias), q, lanes);
    const gradlet_words whole = (gradlet_words)(rounded - gradlet_bits(GRADLET_ROUNDER + bias));
    *twos = gradlet_quad_of((float)whole[0], (float)whole[1], (float)whole[2], (float)whole[3]);
    return (gradlet_quad)(rounded << 23);
}

GRADLET_INLINE gradlet_quad gradlet_stepped(gradlet_quad ramp, gradlet_quad q, float limit, int lanes) {
    (void)lanes;
    ramp = gradlet_where(q >= gradlet_splat(limit), gradlet_splat(1.0f), ramp);
    return gradlet_where(q <= gradlet_splat(-limit), gradlet_splat(0.0f), ramp);
}
#elif !GRADLET_QUAD_IS_HELIUM
#ifdef __GNUC__
#define GRADLET_SELDOM(condition) __builtin_expect(condition, 0)
#else
#define GRADLET_SELDOM(condition) (condition)
#endif

/* Sets each lane of `to` that matters to an expression, in which `n` is the lane's number. */
#define GRADLET_EACH_LANE(to, lanes, expression) \
    { const int n = 0; (to).a = (expression); } \
    if ((lanes) > 1) { const int n = 1; (to).b = (expression); } \
    if ((lanes) > 2) { const int n = 2; (to).c = (expression); } \
    if ((lanes) > 3) { const int n = 3; (to).d = (expression); }

GRADLET_INLINE float gradlet_lane(gradlet_quad q, int lane) {
    return lane == 0 ? q.a : lane == 1 ? q.b : lane == 2 ? q.c : q.d;
}

/* The quick test is against the power of two below the limit, which fits in an instruction. */
GRADLET_INLINE float gradlet_one_limited(float x, float limit) {
    return GRADLET_SELDOM(gradlet_bits(x) >= (gradlet_bits(limit) & 0x7F800000u)) ? gradlet_at_most(x, limit) : x;
}

GRADLET_INLINE gradlet_quad gradlet_limited(gradlet_quad q, float limit, int lanes) {
    GRADLET_EACH_LANE(q, lanes, gradlet_one_limited(gradlet_lane(q, n), limit))
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_abs_lanes(gradlet_quad q, int lanes) {
    GRADLET_EACH_LANE(q, lanes, gradlet_abs(gradlet_lane(q, n)))
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_by_sign(gradlet_quad q, gradlet_quad negative, gradlet_quad positive, int lanes) {
    GRADLET_EACH_LANE(q, lanes,
        gradlet_bits(gradlet_lane(q, n)) >> 31 ? gradlet_lane(negative, n) : gradlet_lane(positive, n))
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_quotient(gradlet_quad p, gradlet_quad q, int lanes) {
    GRADLET_EACH_LANE(p, lanes, gradlet_lane(p, n) / gradlet_lane(q, n))
    return p;
}

GRADLET_INLINE gradlet_quad gradlet_nearest_power(gradlet_quad q, float bias, gradlet_quad *twos, int lanes) {
    const float rounder = GRADLET_ROUNDER + bias;
    gradlet_quad rounded = gradlet_sub(gradlet_splat(rounder), q, lanes);
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    *twos = gradlet_offset(rounded, -rounder, lanes);
#else
    /* That sum is not assembly here, and -ffast-math would cancel it against the difference. */
    *twos = q;
    GRADLET_EACH_LANE(*twos, lanes, (float)(int32_t)(gradlet_bits(gradlet_lane(rounded, n)) - gradlet_bits(rounder)))
#endif
    GRADLET_EACH_LANE(rounded, lanes, gradlet_from_bits(gradlet_bits(gradlet_lane(rounded, n)) << 23))
    return rounded;
}

GRADLET_INLINE float gradlet_one_stepped(float ramp, float x, float limit) {
    uint32_t bits = gradlet_bits(x);
    if (!GRADLET_SELDOM(bits << 1 >= gradlet_bits(limit) << 1)) return ramp;
    GRADLET_PIN(bits); /* or the test for NaN joins the one above */
    return bits << 1 > GRADLET_INFINITY_BITS << 1 ? ramp : bits >> 31 ? 0.0f : 1.0f;
}

GRADLET_INLINE gradlet_quad gradlet_stepped(gradlet_quad ramp, gradlet_quad q, float limit, int lanes) {
    GRADLET_EACH_LANE(ramp, lanes, gradlet_one_stepped(gradlet_lane(ramp, n), gradlet_lane(q, n), limit))
    return ramp;
}
#endif

GRADLET_INLINE float gradlet_total(gradlet_quad q) {
    return (gradlet_lane(q, 0) + gradlet_lane(q, 1)) + (gradlet_lane(q, 2) + gradlet_lane(q, 3));
}

#endif
