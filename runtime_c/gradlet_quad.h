/* Four floats at a time: all that the float kernels know about an instruction set.
 *
 * `lanes`, from 1 to 4, is a constant that says how many of the four matter; memory is touched for those alone.
 * The offset in GRADLET_LOAD and GRADLET_GATHER is a constant expression, in floats. */
#ifndef GRADLET_QUAD_H
#define GRADLET_QUAD_H

#include "gradlet_math.h"

#if defined(__GNUC__) && defined(__arm__)
/* Hides where a pointer came from, so that the compiler keeps it in a register and addresses from it as written. */
#define GRADLET_PIN(pointer) __asm__ volatile("" : "+r"(pointer))
#else
#define GRADLET_PIN(pointer) ((void)0)
#endif

/* Whether a value is +0, which is what a gate leaves, by a test that needs no float unit. */
GRADLET_INLINE int gradlet_is_zero(const float *value) {
    return !*(const volatile gradlet_word *)(const void *)value;
}

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#define GRADLET_QUAD_IS_HELIUM 1
#include "gradlet_quad_helium.h"
#else
#define GRADLET_QUAD_IS_HELIUM 0
#include "gradlet_quad_scalar.h"
#endif

#endif
