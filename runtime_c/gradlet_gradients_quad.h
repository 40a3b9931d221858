/* SPDX-License-Identifier: MIT */
/* Bytes as four floats, for the depthwise gradients on Helium, where floats are as fast as 32-bit integers. */
#ifndef GRADLET_GRADIENTS_QUAD_H
#define GRADLET_GRADIENTS_QUAD_H

#include "gradlet_quad.h"

GRADLET_INLINE gradlet_quad gradlet_quad_of_bytes(const int8_t *p, int32_t zero_point) {
#if GRADLET_QUAD_IS_HELIUM
    gradlet_quad q;
    __asm__ volatile("vldrb.s32 %q0, [%1]\n vsub.i32 %q0, %q0, %2\n vcvt.f32.s32 %q0, %q0"
        : "=&w"(q) : "l"(p), "r"(zero_point) : "memory");
    return q;
#else
    return gradlet_quad_of((float)(p[0] - zero_point), (float)(p[1] - zero_point), (float)(p[2] - zero_point),
        (float)(p[3] - zero_point));
#endif
}

#endif
