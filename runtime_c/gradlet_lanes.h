/* SPDX-License-Identifier: MIT */
/* Sums of products in 4 channels side by side, for the gradients of depthwise layers and of biases. */
#ifndef GRADLET_LANES_H
#define GRADLET_LANES_H

#include "gradlet_rounding.h"

/* GRADLET_MULTIPLY_ADD(lanes, p, i, q, j) adds p[i + n] * q[j + n] to lane n. Both point to int16 at a word, and the
 * offsets are constants. */
#if GRADLET_TRAINS_ON_HELIUM
typedef int32_t gradlet_vector __attribute__((vector_size(16)));
/* A product is added between the loads for the next, which keeps the pipes alternating. */
typedef struct {
    gradlet_vector sum, product;
} gradlet_lane_sums;
#define GRADLET_NO_LANE_SUMS {{0, 0, 0, 0}, {0, 0, 0, 0}}

#define GRADLET_MULTIPLY_ADD(lanes, p, i, q, j) \
    __asm__ volatile("vldrh.s32 q0, [%2, %3]\n vadd.i32 %q0, %q0, %q1\n vldrh.s32 q1, [%4, %5]\n vmul.i32 %q1, q0, q1" \
        : "+w"(lanes.sum), "+w"(lanes.product) \
        : "l"(p + (i) / 128 * 128), "i"((i) % 128 * 2), "l"(q + (j) / 128 * 128), "i"((j) % 128 * 2) \
        : "q0", "q1", "memory")

#define GRADLET_PUT_LANE_SUMS(to, lanes) \
    __asm__ volatile("vadd.i32 q0, %q1, %q2\n vstrw.32 q0, [%0]" \
        : : "r"(to), "w"(lanes.sum), "w"(lanes.product) : "q0", "memory")
#else
typedef struct {
    int32_t a, b, c, d;
} gradlet_lane_sums;
#define GRADLET_NO_LANE_SUMS {0, 0, 0, 0}

#if GRADLET_TRAINS_ON_DSP
#define GRADLET_NEAR(i) ((i) % ((i) < 0 ? 128 : 1024)) /* the part of an offset that a load holds */
#define GRADLET_MULTIPLY_ADD(lanes, p, i, q, j) \
    do { \
        uint32_t p0, p1, q0, q1; \
        __asm__ volatile("ldr %0, [%4, %5]\n ldr %1, [%6, %7]\n ldr %2, [%4, %5 + 4]\n ldr %3, [%6, %7 + 4]" \
            : "=&r"(p0), "=&r"(q0), "=&r"(p1), "=&r"(q1) \
            : "r"(p + ((i) - GRADLET_NEAR(i))), "i"(GRADLET_NEAR(i) * 2), \
            "r"(q + ((j) - GRADLET_NEAR(j))), "i"(GRADLET_NEAR(j) * 2) : "memory"); \
        __asm__ volatile("smlabb %0, %4, %5, %0\n smlatt %1, %4, %5, %1\n" \
            "smlabb %2, %6, %7, %2\n smlatt %3, %6, %7, %3" \
            : "+&r"(lanes.a), "+&r"(lanes.b), "+&r"(lanes.c), "+&r"(lanes.d) : "r"(p0), "r"(q0), "r"(p1), "r"(q1)); \
    } while (0)
#else
#define GRADLET_MULTIPLY_ADD(lanes, p, i, q, j) \
    (lanes.a += p[i] * q[j], lanes.b += p[(i) + 1] * q[(j) + 1], \
        lanes.c += p[(i) + 2] * q[(j) + 2], lanes.d += p[(i) + 3] * q[(j) + 3])
#endif

#define GRADLET_PUT_LANE_SUMS(to, lanes) ((to)[0] = lanes.a, (to)[1] = lanes.b, (to)[2] = lanes.c, (to)[3] = lanes.d)
#endif

/* 4 channels of `count` pixels, which lie `pitch` apart, centered and side by side. */
GRADLET_INLINE void gradlet_widen_lanes(int16_t *to, const int8_t *x, int pitch, int count, int zero_point) {
#if GRADLET_TRAINS_ON_HELIUM
    __asm__ volatile("dls lr, %[count]\n"
        "1: vldrb.s32 q0, [%[x]]\n add %[x], %[x], %[pitch]\n vsub.i32 q0, q0, %[zero]\n"
        "vstrh.32 q0, [%[to]], #8\n le lr, 1b"
        : [to] "+&l"(to), [x] "+&l"(x) : [pitch] "r"(pitch), [count] "r"(count), [zero] "r"(zero_point)
        : "lr", "q0", "memory");
#else
    GRADLET_AS_WRITTEN for (int pixel = 0; pixel < count; pixel++, to += 4) {
        const int8_t *const from = x + pixel * pitch;
        int a = from[0], b = from[1], c = from[2], d = from[3];
        GRADLET_ALL_LOADED(a, b, c, d);
        to[0] = (int16_t)(a - zero_point), to[1] = (int16_t)(b - zero_point);
        to[2] = (int16_t)(c - zero_point), to[3] = (int16_t)(d - zero_point);
    }
#endif
}

/* The sums of 4 channels over 1 to 65536 rows. */
GRADLET_SHARED void gradlet_sum_lanes(int32_t *sums, const int16_t *x, int pitch, int rows) {
#if GRADLET_TRAINS_ON_HELIUM
    __asm__ volatile("vmov.i32 q0, #0\n dls lr, %[rows]\n"
        "1: vldrh.s32 q1, [%[x]]\n add %[x], %[x], %[pitch]\n vadd.i32 q0, q0, q1\n le lr, 1b\n vstrw.32 q0, [%[sums]]"
        : [x] "+&l"(x) : [sums] "r"(sums), [pitch] "r"(2 * pitch), [rows] "r"(rows) : "lr", "q0", "q1", "memory");
#elif GRADLET_TRAINS_ON_DSP
    int32_t a = 0, b = 0, c = 0, d = 0, e, f;
#define GRADLET_ADD_ROW \
    __asm__ volatile("ldr %4, [%6]\n ldr %5, [%6, #4]\n add %6, %6, %7\n" \
        "sxtah %0, %0, %4\n add %1, %1, %4, asr #16\n sxtah %2, %2, %5\n add %3, %3, %5, asr #16" \
        : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "=&r"(e), "=&r"(f), "+&r"(x) : "r"(2 * pitch) : "memory")
    GRADLET_AS_WRITTEN for (; rows & 3; rows--) GRADLET_ADD_ROW;
    GRADLET_AS_WRITTEN for (; rows; rows -= 4) {
        GRADLET_ADD_ROW; GRADLET_ADD_ROW; GRADLET_ADD_ROW; GRADLET_ADD_ROW;
    }
#undef GRADLET_ADD_ROW
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
#else
    int32_t a = 0, b = 0, c = 0, d = 0;
    GRADLET_AS_WRITTEN for (; rows > 1; rows -= 2, x += 2 * pitch) {
        int32_t e = x[0], f = x[1], g = x[2], h = x[3];
        GRADLET_ALL_LOADED(e, f, g, h);
        a += e, b += f, c += g, d += h;
        e = x[pitch], f = x[pitch + 1], g = x[pitch + 2], h = x[pitch + 3];
        GRADLET_ALL_LOADED(e, f, g, h);
        a += e, b += f, c += g, d += h;
    }
    if (rows) a += x[0], b += x[1], c += x[2], d += x[3];
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
#endif
}

#endif
