/* SPDX-License-Identifier: MIT */
/* What the int8 kernels ask of Helium (Cortex-M55, M85), beside the plain C that gives the same bits. */
#ifndef GRADLET_INT8_HELIUM_H
#define GRADLET_INT8_HELIUM_H

#include "gradlet_int8.h"

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#define GRADLET_INT8_HELIUM 1

/* The loops are assembly because GCC makes no tail-predicated ones. Every count is at least 1, and a `sizes` table is
 * read at the byte offsets of its entries. Operands have fixed registers: accumulators must be even, widening loads and
 * narrowing stores need r0 to r7, and GCC 12 fails to place many operands by itself. gradlet_port.h says which
 * registers may be named. */
#define GRADLET_IN(name, type, value) register type name __asm__(#name) = value

/* Clang has no name for the predicate register, and keeps nothing in it across assembly. */
#ifdef __clang__
#define GRADLET_INT8_PREDICATE "cc"
#else
#define GRADLET_INT8_PREDICATE "p0"
#endif

GRADLET_INLINE void gradlet_copy_bytes(int8_t *to, const int8_t *from, int count) {
    __asm__ volatile("dlstp.8 lr, %2\n 1: vldrb.u8 q0, [%1], #16\n vstrb.8 q0, [%0], #16\n letp lr, 1b"
        : "+&r"(to), "+&r"(from) : "r"(count) : "q0", "lr", "memory");
}

GRADLET_INLINE void gradlet_fill_bytes(int8_t *to, int32_t value, int count) {
    __asm__ volatile("vdup.8 q0, %1\n dlstp.8 lr, %2\n 1: vstrb.8 q0, [%0], #16\n letp lr, 1b"
        : "+&r"(to) : "r"(value), "r"(count) : "q0", "lr", "memory");
}

GRADLET_INLINE uint32_t gradlet_sum_bytes(const int8_t *values, int count) {
    GRADLET_IN(r0, uint32_t, 0);
    __asm__ volatile("dlstp.8 lr, %2\n 1: vldrb.u8 q0, [%1], #16\n vaddva.s8 r0, q0\n letp lr, 1b"
        : "+&r"(r0), "+&r"(values) : "r"(count) : "q0", "lr", "memory");
    return r0;
}

/* `rows` runs of `count` bytes. */
GRADLET_INLINE void gradlet_copy_rows(int8_t *to, int to_step, const int8_t *from, int from_step, int rows, int count) {
    if (count > 16) {
        for (int i = 0; i < rows; i++) gradlet_copy_bytes(to + i * to_step, from + i * from_step, count);
        return;
    }
    __asm__ volatile("vctp.8 %5\n dls lr, %4\n 1: vpstt\n vldrbt.u8 q0, [%1]\n vstrbt.8 q0, [%0]\n"
        "add %1, %3\n add %0, %2\n le lr, 1b"
        : "+&r"(to), "+&r"(from) : "r"(to_step), "r"(from_step), "r"(rows), "r"(count)
        : "q0", "lr", GRADLET_INT8_PREDICATE, "memory");
}

/* Eight channels of `count` pixels, as halfwords without their zero point. */
GRADLET_INLINE void gradlet_widen_pixels(int16_t *to, int to_step, const int8_t *from, int from_step, int count,
        int32_t zero_point) {
    GRADLET_IN(r0, const int8_t *, from);
    __asm__ volatile("dls lr, %4\n 1: vldrb.s16 q0, [r0]\n add r0, %3\n vsub.i16 q0, q0, %5\n vstrh.16 q0, [%0]\n"
        "add %0, %2\n le lr, 1b"
        : "+&r"(to), "+&r"(r0) : "r"(2 * to_step), "r"(from_step), "r"(count), "r"(zero_point) : "q0", "lr", "memory");
}

GRADLET_INLINE void gradlet_clear_pixels(int16_t *to, int step, int count) {
    __asm__ volatile("vmov.i32 q0, #0\n dls lr, %2\n 1: vstrh.16 q0, [%0]\n add %0, %1\n le lr, 1b"
        : "+&r"(to) : "r"(2 * step), "r"(count) : "q0", "lr", "memory");
}

/* The sums of eight channels over a window. After each row, a pointer moves on by its skip as well as its step. */
GRADLET_INLINE void gradlet_window_sums(const int8_t *x, int x_step, int x_skip, const int8_t *w, int w_step,
        int w_skip, int rows, int columns, int32_t offset, uint32_t *sums) {
    GRADLET_IN(r0, const int8_t *, x); GRADLET_IN(r2, int, x_step); GRADLET_IN(r3, int, x_skip);
    GRADLET_IN(r1, const int8_t *, w); GRADLET_IN(r4, int, w_step); GRADLET_IN(r5, int, w_skip);
    GRADLET_IN(r8, int, columns); GRADLET_IN(r12, uint32_t *, sums);
    /* No register is left for the offset. Halfword lanes see only the low half of one, so the high half counts rows. */
    GRADLET_IN(r6, uint32_t, (uint32_t)(rows - 1) << 16 | (uint16_t)offset);
    __asm__ volatile("vmov.i32 q0, #0\n vmov.i32 q1, #0\n 1: dls lr, r8\n"
        "2: vldrb.s16 q2, [r0]\n add r0, r2\n vadd.i16 q2, q2, r6\n vldrb.s16 q3, [r1]\n add r1, r4\n"
        "vmullb.s16 q4, q2, q3\n vadd.i32 q0, q0, q4\n vmullt.s16 q4, q2, q3\n vadd.i32 q1, q1, q4\n le lr, 2b\n"
        "add r0, r3\n add r1, r5\n subs r6, #65536\n bcs 1b\n vst20.32 {q0, q1}, [r12]\n vst21.32 {q0, q1}, [r12]"
        : "+r"(r0), "+r"(r1), "+r"(r6) : "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r8), "r"(r12)
        : "q0", "q1", "q2", "q3", "q4", "lr", "cc", "memory");
}

#define GRADLET_ADD_LOOP(store) \
    __asm__ volatile("ldrd r4, r5, [r3, #8]\n vdup.32 q4, r4\n vdup.32 q5, r5\n ldrd r5, r4, [r3, #20]\n" \
        "vdup.32 q2, r5\n" \
        "ldrd r6, r5, [r3, #28]\n vdup.32 q6, r6\n ldr r6, [r3, #36]\n dlstp.32 lr, r12\n" \
        "ldrd r8, r12, [r3, #40]\n ldr r3, [r3, #4]\n" \
        "1: vldrb.s32 q0, [r1], #4\n vmul.i32 q0, q0, r4\n vadd.i32 q0, q0, q6\n" \
        "vqrdmulh.s32 q0, q0, r5\n vshr.s32 q3, q0, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, r6\n" \
        "vldrb.s32 q1, [r0], #4\n vshl.i32 q1, q1, #19\n vadd.i32 q1, q1, q2\n vadd.i32 q0, q0, q1\n" \
        "vqrdmulh.s32 q0, q0, r8\n vshr.s32 q3, q0, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, r12\n" \
        "vadd.i32 q0, q0, r3\n vmax.s32 q0, q0, q4\n vmin.s32 q0, q0, q5\n" store "\n letp lr, 1b" \
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r12) : \
        : "r4", "r5", "r6", "r8", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "lr", "memory")

/* Its twin is in the kernel. */
GRADLET_INLINE void gradlet_add_vectors(const int8_t *a, const int8_t *b, const int32_t *sizes, void *y, int size,
        int count) {
    GRADLET_IN(r0, const int8_t *, a); GRADLET_IN(r1, const int8_t *, b); GRADLET_IN(r2, void *, y);
    GRADLET_IN(r3, const int32_t *, sizes); GRADLET_IN(r12, int, count);
    if (size == 1) GRADLET_ADD_LOOP("vstrb.32 q0, [r2], #4");
    else GRADLET_ADD_LOOP("vstrh.32 q0, [r2], #8");
}

#else
#define GRADLET_INT8_HELIUM 0

GRADLET_INLINE void gradlet_copy_bytes(int8_t *to, const int8_t *from, int count) { memcpy(to, from, (size_t)count); }
GRADLET_INLINE void gradlet_fill_bytes(int8_t *to, int32_t value, int count) { memset(to, (int)value, (size_t)count); }

GRADLET_INLINE uint32_t gradlet_sum_bytes(const int8_t *values, int count) {
    uint32_t sum = 0;
    for (int k = 0; k < count; k++) {
        const int32_t value = values[k];
        sum += (uint32_t)value;
    }
    return sum;
}

GRADLET_INLINE uint32_t gradlet_dot_bytes(const int8_t *x, const int8_t *w, int depth) {
    uint32_t sum = 0;
    for (int k = 0; k < depth; k++) sum += (uint32_t)(x[k] * w[k]);
    return sum;
}

GRADLET_INLINE void gradlet_copy_rows(int8_t *to, int to_step, const int8_t *from, int from_step, int rows, int count) {
    for (int i = 0; i < rows; i++) gradlet_copy_bytes(to + i * to_step, from + i * from_step, count);
}

GRADLET_INLINE void gradlet_widen_pixels(int16_t *to, int to_step, const int8_t *from, int from_step, int count,
        int32_t zero_point) {
    GRADLET_AS_WRITTEN for (int i = 0; i < count; i++) {
        for (int lane = 0; lane < 8; lane++) {
            to[i * to_step + lane] = (int16_t)(from[i * from_step + lane] - zero_point);
        }
    }
}

GRADLET_INLINE void gradlet_clear_pixels(int16_t *to, int step, int count) {
    for (int i = 0; i < count; i++) memset(to + i * step, 0, 8 * sizeof *to);
}

GRADLET_INLINE void gradlet_window_sums(const int8_t *x, int x_step, int x_skip, const int8_t *w, int w_step,
        int w_skip, int rows, int columns, int32_t offset, uint32_t *sums) {
    uint32_t totals[8] = {0};
    for (int i = 0, j = 0; rows; rows--, i += x_skip, j += w_skip) {
        for (int column = 0; column < columns; column++, i += x_step, j += w_step) {
            for (int lane = 0; lane < 8; lane++) {
                totals[lane] += (uint32_t)((int16_t)(x[i + lane] + offset) * w[j + lane]);
            }
        }
    }
    memcpy(sums, totals, sizeof totals);
}

#endif

#endif
