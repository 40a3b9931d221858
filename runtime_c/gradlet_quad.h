/* SPDX-License-Identifier: MIT */
/* Four floats at a time: all that the float kernels know about an instruction set.
 *
 * `lanes`, from 1 to 4, is a constant that says how many of the four matter; memory is touched for those alone.
 * The offset in a macro is a constant expression, in floats. */
#ifndef GRADLET_QUAD_H
#define GRADLET_QUAD_H

#include "gradlet_math.h"

#ifdef __GNUC__
/* Hides where a value came from, so that the compiler keeps it in a core register and uses it as written. It also keeps
 * the loop vectoriser off the tiles: GCC 12's gets their sums wrong on x86 with -Ofast -mfma. */
#define GRADLET_PIN(value) __asm__ volatile("" : "+r"(value))
/* The same, but the compiler may move it, so that neighbouring results need not wait for each other. */
#define GRADLET_IN_CORE(value) __asm__("" : "+r"(value))
#else
#define GRADLET_IN_CORE(value) ((void)0)
#define GRADLET_PIN(value) ((void)0)
#endif

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#define GRADLET_QUAD_IS_HELIUM 1
#define GRADLET_QUAD_IS_PC 0
#include "gradlet_quad_helium.h"
#elif GRADLET_HAS_PC_VECTORS
#define GRADLET_QUAD_IS_HELIUM 0
#define GRADLET_QUAD_IS_PC 1
#include "gradlet_quad_pc.h"
#else
#define GRADLET_QUAD_IS_HELIUM 0
#define GRADLET_QUAD_IS_PC 0
#include "gradlet_quad_scalar.h"
#endif

/* How many lanes one instruction does. */
#define GRADLET_NATIVE_LANES (GRADLET_QUAD_IS_HELIUM || GRADLET_QUAD_IS_PC ? 4 : 1)

/* A float's bits, read into a core register. They are zero for +0, which is what a gate leaves. */
GRADLET_INLINE uint32_t gradlet_peek(const float *p) {
    uint32_t bits = gradlet_bits(*p);
    if (!GRADLET_QUAD_IS_PC) GRADLET_PIN(bits);
    return bits;
}

/* Whether a tile multiplies by that float. The PC loses more by mispredicting this than by multiplying every zero. */
#define GRADLET_WORTH_MULTIPLYING(bits) (GRADLET_QUAD_IS_PC || (bits))

#endif
