/* SPDX-License-Identifier: MIT */
/* The exponential and the smooth activations. Each is one formula, which gives the same bits for a float and for a
 * lane of a quad. The polynomials are minimax fits. A NaN gives a NaN. */
#ifndef GRADLET_SMOOTH_H
#define GRADLET_SMOOTH_H

#include "gradlet_smooth_steps.h"

#define GRADLET_LOG2_E 1.44269504f

/* Makes gradlet_NAME(float) of gradlet_NAME_lanes. */
#define GRADLET_FLOAT_FORM(name) \
    GRADLET_ONCE float name(float x) { return gradlet_lane(name##_lanes(gradlet_splat(x), 1), 0); }

/* Makes gradlet_NAME_quad(gradlet_quad), for kernels that use it several times: without vectors, a copy of the formula
 * for each would not fit a flash cache. The lanes go singly, as GCC copies any struct that it passes to the stack. */
#if GRADLET_QUAD_IS_HELIUM || GRADLET_QUAD_IS_PC
#define GRADLET_QUAD_FORM(name) GRADLET_INLINE gradlet_quad name##_quad(gradlet_quad x) { return name##_lanes(x, 4); }
#else
#define GRADLET_QUAD_FORM(name) \
    GRADLET_ONCE gradlet_quad name##_of_four(float a, float b, float c, float d) { \
        return name##_lanes(gradlet_quad_of(a, b, c, d), 4); \
    } \
    GRADLET_INLINE gradlet_quad name##_quad(gradlet_quad x) { return name##_of_four(x.a, x.b, x.c, x.d); }
#endif

/* Makes gradlet_NAME_lanes of a formula that holds anywhere, and one of half the length for squares below `limit`.
 * Helium would have to work out both, and so keeps to the first. The PC does both, for the bits of a scalar FPU. */
#if GRADLET_QUAD_IS_HELIUM
#define GRADLET_WITH_SHORT_CUT(name, limit) \
    GRADLET_INLINE gradlet_quad name##_lanes(gradlet_quad x, int lanes) { return name##_anywhere(x, lanes); }
#elif GRADLET_QUAD_IS_PC
#define GRADLET_WITH_SHORT_CUT(name, limit) \
    GRADLET_INLINE gradlet_quad name##_lanes(gradlet_quad x, int lanes) { \
        const gradlet_quad square = x * x, close = name##_near_zero(x, square, lanes); \
        return gradlet_where(square < gradlet_splat(limit), close, name##_anywhere(x, lanes)); \
    }
#else
#define GRADLET_WITH_SHORT_CUT(name, limit) \
    GRADLET_ONCE float name##_far(float x) { return gradlet_lane(name##_anywhere(gradlet_splat(x), 1), 0); } \
    GRADLET_INLINE gradlet_quad name##_lanes(gradlet_quad x, int lanes) { \
        const gradlet_quad square = gradlet_mul(x, x, lanes), close = name##_near_zero(x, square, lanes); \
        GRADLET_EACH_LANE(x, lanes, GRADLET_SELDOM(gradlet_bits(gradlet_lane(square, n)) >= gradlet_bits(limit)) \
            ? name##_far(gradlet_lane(x, n)) : gradlet_lane(close, n)) \
        return x; \
    }
#endif

/* 2^-f - 1 for |f| up to one half. */
GRADLET_INLINE gradlet_quad gradlet_excess(gradlet_quad f, int lanes) {
    gradlet_quad sum = gradlet_horner(gradlet_splat(1.53830784e-4f), f, -1.33873976e-3f, lanes);
    sum = gradlet_horner(sum, f, 9.61830840e-3f, lanes);
    sum = gradlet_horner(sum, f, -5.55036739e-2f, lanes);
    sum = gradlet_horner(sum, f, 0.240226492f, lanes);
    sum = gradlet_horner(sum, f, -0.693147182f, lanes);
    return gradlet_mul(sum, f, lanes);
}

/* 2^-a + offset for a from 0 to 127, which stands for infinity. An offset of -1 loses no digits. */
GRADLET_INLINE gradlet_quad gradlet_halved(gradlet_quad a, int offset, int lanes) {
    gradlet_quad twos;
    const gradlet_quad power = gradlet_nearest_power(a, 127.0f, &twos, lanes);
    const gradlet_quad excess = gradlet_excess(gradlet_add(twos, a, lanes), lanes);
    return gradlet_mac_lanes(offset ? gradlet_offset(power, (float)offset, lanes) : power, power, excess, lanes);
}

/* e^(-rate * a) + offset, for any a that is not negative. */
GRADLET_INLINE gradlet_quad gradlet_decayed(gradlet_quad a, float rate, int offset, int lanes) {
    a = gradlet_scale(a, rate * GRADLET_LOG2_E, lanes);
    return gradlet_halved(gradlet_limited(a, 127.0f, lanes), offset, lanes);
}

/* It works out half the result, so that the power of two is finite wherever the result is. */
GRADLET_INLINE gradlet_quad gradlet_exp_lanes(gradlet_quad x, int lanes) {
    gradlet_quad twos;
    x = gradlet_raise(gradlet_lower(x, 89.0f, lanes), -87.5f, lanes);
    const gradlet_quad power = gradlet_nearest_power(gradlet_scale(x, -GRADLET_LOG2_E, lanes), 126.0f, &twos, lanes);
    /* log 2 in two parts, the first so short that its product is exact. */
    x = gradlet_mac(gradlet_mac(x, -0.693359375f, twos, lanes), 2.12194440e-4f, twos, lanes);
    x = gradlet_mac_lanes(power, power, gradlet_excess(gradlet_scale(x, -GRADLET_LOG2_E, lanes), lanes), lanes);
    return gradlet_add(x, x, lanes);
}
GRADLET_FLOAT_FORM(gradlet_exp)

/* e^-|x|, which is cheaper. */
GRADLET_INLINE gradlet_quad gradlet_decay_lanes(gradlet_quad x, int lanes) {
    return gradlet_decayed(gradlet_abs_lanes(x, lanes), 1.0f, 0, lanes);
}
GRADLET_FLOAT_FORM(gradlet_decay)

/* e^-|x| - 1 */
GRADLET_INLINE gradlet_quad gradlet_decay_m1_lanes(gradlet_quad x, int lanes) {
    return gradlet_decayed(gradlet_abs_lanes(x, lanes), 1.0f, -1, lanes);
}
GRADLET_FLOAT_FORM(gradlet_decay_m1)

GRADLET_INLINE gradlet_quad gradlet_sigmoid_lanes(gradlet_quad x, int lanes) {
    const gradlet_quad small = gradlet_decay_lanes(x, lanes), sum = gradlet_offset(small, 1.0f, lanes);
    return gradlet_quotient(gradlet_by_sign(x, small, gradlet_splat(1.0f), lanes), sum, lanes);
}
GRADLET_FLOAT_FORM(gradlet_sigmoid)
GRADLET_QUAD_FORM(gradlet_sigmoid)

/* An odd function of x, from its value at -|x|. */
GRADLET_INLINE gradlet_quad gradlet_odd(gradlet_quad x, gradlet_quad left, int lanes) {
    return gradlet_by_sign(x, left, gradlet_abs_lanes(left, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_tanh_lanes(gradlet_quad x, int lanes) {
    const gradlet_quad below = gradlet_decayed(gradlet_abs_lanes(x, lanes), 2.0f, -1, lanes);
    return gradlet_odd(x, gradlet_quotient(below, gradlet_offset(below, 2.0f, lanes), lanes), lanes);
}
GRADLET_FLOAT_FORM(gradlet_tanh)
GRADLET_QUAD_FORM(gradlet_tanh)

/* erfc(a / sqrt 2) + offset. The fit is to its logarithm, and keeps growing where the result no longer needs it. */
GRADLET_INLINE gradlet_quad gradlet_normal_tails(gradlet_quad a, int offset, int lanes) {
    gradlet_quad sum = gradlet_horner(gradlet_splat(3.76599132e-6f), a, -4.95944987e-5f, lanes);
    sum = gradlet_horner(sum, a, 2.29867146e-4f, lanes);
    sum = gradlet_horner(sum, a, 4.41869888e-5f, lanes);
    sum = gradlet_horner(sum, a, -6.96032867e-3f, lanes);
    sum = gradlet_horner(sum, a, 5.24382517e-2f, lanes);
    sum = gradlet_horner(sum, a, 0.459222615f, lanes);
    sum = gradlet_horner(sum, a, 1.15110409f, lanes);
    return gradlet_halved(gradlet_limited(gradlet_mul(sum, a, lanes), 127.0f, lanes), offset, lanes);
}

GRADLET_INLINE gradlet_quad gradlet_erf_anywhere(gradlet_quad x, int lanes) {
    const gradlet_quad a = gradlet_scale(gradlet_abs_lanes(x, lanes), 1.41421356f, lanes);
    return gradlet_odd(x, gradlet_normal_tails(a, -1, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_erf_near_zero(gradlet_quad x, gradlet_quad square, int lanes) {
    const gradlet_quad t = gradlet_offset(square, -1.0f, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(5.18250126e-5f), t, -3.8093148e-4f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 2.33301707e-3f, lanes), t, -1.25446822e-2f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 5.65705523e-2f, lanes), t, -0.213797241f, lanes);
    sum = gradlet_horner(sum, t, 0.842700779f, lanes);
    return gradlet_mul(sum, x, lanes);
}
GRADLET_WITH_SHORT_CUT(gradlet_erf, 2.0f)
GRADLET_FLOAT_FORM(gradlet_erf)

/* A function of x that is odd about one half, from its value at -|x|. */
GRADLET_INLINE gradlet_quad gradlet_odd_about_half(gradlet_quad x, gradlet_quad left, int lanes) {
    return gradlet_by_sign(x, left, gradlet_sub(gradlet_splat(1.0f), left, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_anywhere(gradlet_quad x, int lanes) {
    const gradlet_quad tail = gradlet_scale(gradlet_normal_tails(gradlet_abs_lanes(x, lanes), 0, lanes), 0.5f, lanes);
    return gradlet_mul(x, gradlet_odd_about_half(x, tail, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_near_zero(gradlet_quad x, gradlet_quad square, int lanes) {
    const gradlet_quad t = gradlet_offset(square, -2.0f, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(2.70873244e-7f), t, -4.1888884e-6f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 5.16287764e-5f, lanes), t, -5.54482453e-4f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 5.00008184e-3f, lanes), t, -3.77943069e-2f, lanes);
    sum = gradlet_horner(sum, t, 0.297939748f, lanes);
    return gradlet_mul(gradlet_horner(sum, x, 0.5f, lanes), x, lanes);
}
GRADLET_WITH_SHORT_CUT(gradlet_gelu, 4.0f)
GRADLET_FLOAT_FORM(gradlet_gelu)

/* Fitted as a whole, as a polynomial times two to the power of a quadratic. That is 127 where a is held. */
GRADLET_INLINE gradlet_quad gradlet_gelu_slope_anywhere(gradlet_quad x, int lanes) {
    const gradlet_quad a = gradlet_limited(gradlet_abs_lanes(x, lanes), 13.096f, lanes);
    const gradlet_quad rate = gradlet_horner(gradlet_splat(0.656365633f), a, 1.10133874f, lanes);
    const gradlet_quad bell = gradlet_halved(gradlet_mul(rate, a, lanes), 0, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(5.48417331e-4f), a, -2.90939375e-3f, lanes);
    sum = gradlet_horner(sum, a, -8.63959175e-3f, lanes);
    sum = gradlet_horner(sum, a, -0.118575864f, lanes);
    sum = gradlet_horner(sum, a, -0.235977530f, lanes);
    sum = gradlet_horner(sum, a, -0.416185409f, lanes);
    sum = gradlet_horner(sum, a, 0.49999994f, lanes);
    return gradlet_odd_about_half(x, gradlet_mul(sum, bell, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_slope_near_zero(gradlet_quad x, gradlet_quad square, int lanes) {
    const gradlet_quad t = gradlet_offset(square, -2.0f, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(-2.41405303e-7f), t, 3.57268664e-6f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -4.23379024e-5f, lanes), t, 4.3351794e-4f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -3.61216068e-3f, lanes), t, 2.33456902e-2f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -0.111175589f, lanes), t, 0.444702357f, lanes);
    return gradlet_horner(sum, x, 0.5f, lanes);
}
GRADLET_WITH_SHORT_CUT(gradlet_gelu_slope, 4.0f)
GRADLET_FLOAT_FORM(gradlet_gelu_slope)

/* 1 + tanh(u) is twice the sigmoid of 2 u. */
GRADLET_INLINE gradlet_quad gradlet_gelu_tanh_gate(gradlet_quad x, int lanes) {
    const gradlet_quad square = gradlet_mul(x, x, lanes);
    const gradlet_quad rate = gradlet_horner(gradlet_splat(7.13548163e-2f), square, 1.59576912f, lanes);
    return gradlet_sigmoid_lanes(gradlet_mul(rate, x, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_tanh_anywhere(gradlet_quad x, int lanes) {
    return gradlet_mul(gradlet_gelu_tanh_gate(x, lanes), x, lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_tanh_near_zero(gradlet_quad x, gradlet_quad square, int lanes) {
    const gradlet_quad t = gradlet_offset(square, -2.0f, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(2.7893276e-7f), t, -4.62041953e-6f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 5.53922255e-5f, lanes), t, -5.69479482e-4f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, 5.01693273e-3f, lanes), t, -3.77213359e-2f, lanes);
    sum = gradlet_horner(sum, t, 0.297823936f, lanes);
    return gradlet_mul(gradlet_horner(sum, x, 0.5f, lanes), x, lanes);
}
GRADLET_WITH_SHORT_CUT(gradlet_gelu_tanh, 4.0f)
GRADLET_FLOAT_FORM(gradlet_gelu_tanh)

/* Worked out at -|x|, where the gate is small and keeps its digits. It is zero long before a cube could overflow. */
GRADLET_INLINE gradlet_quad gradlet_gelu_tanh_slope_anywhere(gradlet_quad x, int lanes) {
    const gradlet_quad left = gradlet_scale(gradlet_limited(gradlet_abs_lanes(x, lanes), 16.0f, lanes), -1.0f, lanes);
    const gradlet_quad gate = gradlet_gelu_tanh_gate(left, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(0.214064449f), gradlet_mul(left, left, lanes), 1.59576912f, lanes);
    sum = gradlet_horner(gradlet_mul(sum, left, lanes), gradlet_sub(gradlet_splat(1.0f), gate, lanes), 1.0f, lanes);
    return gradlet_odd_about_half(x, gradlet_mul(sum, gate, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_gelu_tanh_slope_near_zero(gradlet_quad x, gradlet_quad square, int lanes) {
    const gradlet_quad t = gradlet_offset(square, -2.0f, lanes);
    gradlet_quad sum = gradlet_horner(gradlet_splat(-1.55157579e-7f), t, 3.79736434e-6f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -4.78437796e-5f, lanes), t, 4.62041004e-4f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -3.67099955e-3f, lanes), t, 2.32672393e-2f, lanes);
    sum = gradlet_horner(gradlet_horner(sum, t, -0.110749379f, lanes), t, 0.444762617f, lanes);
    return gradlet_horner(sum, x, 0.5f, lanes);
}
GRADLET_WITH_SHORT_CUT(gradlet_gelu_tanh_slope, 4.0f)
GRADLET_FLOAT_FORM(gradlet_gelu_tanh_slope)

GRADLET_INLINE gradlet_quad gradlet_hard_swish_lanes(gradlet_quad x, int lanes) {
    const gradlet_quad ramp = gradlet_offset(gradlet_scale(x, 1.0f / 6, lanes), 0.5f, lanes);
    return gradlet_mul(gradlet_stepped(ramp, x, 3.0f, lanes), x, lanes);
}
GRADLET_FLOAT_FORM(gradlet_hard_swish)

GRADLET_INLINE gradlet_quad gradlet_hard_swish_slope_lanes(gradlet_quad x, int lanes) {
    return gradlet_stepped(gradlet_offset(gradlet_scale(x, 1.0f / 3, lanes), 0.5f, lanes), x, 3.0f, lanes);
}
GRADLET_FLOAT_FORM(gradlet_hard_swish_slope)

GRADLET_HELPER float gradlet_softplus(float x) {
    float small = gradlet_decay(x);
    return gradlet_at_least(x, 0.0f) + (small < 0.41f ? gradlet_log1p_near_zero(small) : gradlet_log(1.0f + small));
}

GRADLET_HELPER float gradlet_pow(float base, float exponent) {
    if (exponent == 0.0f) return 1.0f;
    if (exponent == 1.0f) return base;
    if (exponent == 2.0f) return base * base;
    if (base == 0.0f) return exponent > 0.0f ? 0.0f : GRADLET_INFINITY;
    float size = gradlet_exp(exponent * gradlet_log(gradlet_abs(base)));
    if (base > 0.0f) return size;
    if (gradlet_floor(exponent) != exponent) return GRADLET_NAN;
    return gradlet_floor(0.5f * exponent) == 0.5f * exponent ? size : -size;
}

#endif
