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

/* The products of two inputs with each of two rows of weights. */
GRADLET_INLINE void gradlet_dot_2x2(const int8_t *a, const int8_t *b, const int8_t *w, int depth, uint32_t *a_sums,
        uint32_t *b_sums) {
    GRADLET_IN(r0, const int8_t *, a); GRADLET_IN(r1, const int8_t *, b); GRADLET_IN(r2, const int8_t *, w);
    GRADLET_IN(r5, int, depth);
    GRADLET_IN(r4, uint32_t, 0); GRADLET_IN(r6, uint32_t, 0); GRADLET_IN(r8, uint32_t, 0); GRADLET_IN(r12, uint32_t, 0);
    __asm__ volatile("add r3, r2, r5\n dlstp.8 lr, r5\n"
        "1: vldrb.u8 q0, [r0], #16\n vldrb.u8 q2, [r2], #16\n vmladava.s8 r4, q0, q2\n"
        "vldrb.u8 q3, [r3], #16\n vmladava.s8 r6, q0, q3\n"
        "vldrb.u8 q1, [r1], #16\n vmladava.s8 r8, q1, q2\n vmladava.s8 r12, q1, q3\n letp lr, 1b"
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r4), "+r"(r6), "+r"(r8), "+r"(r12)
        : "r"(r5) : "r3", "q0", "q1", "q2", "q3", "lr", "memory");
    a_sums[0] = r4, a_sums[1] = r6, b_sums[0] = r8, b_sums[1] = r12;
}

/* The products of one input with four rows of weights. */
GRADLET_INLINE void gradlet_dot_1x4(const int8_t *x, const int8_t *w0, const int8_t *w1, const int8_t *w2,
        const int8_t *w3, int depth, uint32_t *sums) {
    GRADLET_IN(r0, const int8_t *, x);
    GRADLET_IN(r1, const int8_t *, w0); GRADLET_IN(r2, const int8_t *, w1); GRADLET_IN(r3, const int8_t *, w2);
    GRADLET_IN(r5, const int8_t *, w3); GRADLET_IN(r12, uint32_t, (uint32_t)depth);
    GRADLET_IN(r4, uint32_t, 0); GRADLET_IN(r6, uint32_t, 0); GRADLET_IN(r8, uint32_t, 0);
    __asm__ volatile("dlstp.8 lr, r12\n mov r12, #0\n 1: vldrb.u8 q0, [r0], #16\n"
        "vldrb.u8 q1, [r1], #16\n vmladava.s8 r4, q0, q1\n vldrb.u8 q2, [r2], #16\n vmladava.s8 r6, q0, q2\n"
        "vldrb.u8 q1, [r3], #16\n vmladava.s8 r8, q0, q1\n vldrb.u8 q2, [r5], #16\n vmladava.s8 r12, q0, q2\n"
        "letp lr, 1b"
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r5), "+r"(r4), "+r"(r6), "+r"(r8), "+r"(r12)
        : : "q0", "q1", "q2", "lr", "memory");
    sums[0] = r4, sums[1] = r6, sums[2] = r8, sums[3] = r12;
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

/* Rescales q0 by the fractions in q1 and the exponents in q2. Shifts round halves up, so negatives lose one first. */
#define GRADLET_RESCALE_VECTOR \
    "vmov.i32 q3, #0\n vmax.s32 q3, q3, q2\n vshl.s32 q0, q0, q3\n vsub.i32 q2, q2, q3\n vqrdmulh.s32 q0, q0, q1\n" \
    "vand q3, q0, q2\n vshr.s32 q3, q3, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, q0, q2\n"
#define GRADLET_SHRINK_VECTOR \
    "vqrdmulh.s32 q0, q0, q1\n vshr.s32 q3, q0, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, q0, q2\n"
#define GRADLET_STORE_LOOP(rescale, store) \
    __asm__ volatile("ldrd r6, r8, [r5, #8]\n vdup.32 q4, r6\n vdup.32 q5, r8\n ldr r6, [r5, #4]\n dlstp.32 lr, r12\n" \
        "1: vldrw.u32 q0, [r0], #16\n vldrw.u32 q3, [r1], #16\n vadd.i32 q0, q0, q3\n" \
        "vldrw.u32 q1, [r2], #16\n vldrb.s32 q2, [r3], #4\n" rescale \
        "vadd.i32 q0, q0, r6\n vmax.s32 q0, q0, q4\n vmin.s32 q0, q0, q5\n" store "\n letp lr, 1b" \
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r4) : "r"(r5), "r"(r12) \
        : "r6", "r8", "q0", "q1", "q2", "q3", "q4", "q5", "lr", "memory")

/* Stores starts + sums, rescaled, in elements of `size` bytes. `shrinks` promises that every exponent is negative. */
GRADLET_INLINE void gradlet_rescale_sums(const uint32_t *sums, const void *starts, const int32_t *fractions,
        const int8_t *exponents, int shrinks, const int32_t *sizes, void *y, int size, int count) {
    GRADLET_IN(r0, const uint32_t *, sums); GRADLET_IN(r1, const void *, starts);
    GRADLET_IN(r2, const int32_t *, fractions); GRADLET_IN(r3, const int8_t *, exponents);
    GRADLET_IN(r4, void *, y); GRADLET_IN(r5, const int32_t *, sizes); GRADLET_IN(r12, int, count);
    if (size == 1 && shrinks) GRADLET_STORE_LOOP(GRADLET_SHRINK_VECTOR, "vstrb.32 q0, [r4], #4");
    else if (size == 1) GRADLET_STORE_LOOP(GRADLET_RESCALE_VECTOR, "vstrb.32 q0, [r4], #4");
    else if (shrinks) GRADLET_STORE_LOOP(GRADLET_SHRINK_VECTOR, "vstrh.32 q0, [r4], #8");
    else GRADLET_STORE_LOOP(GRADLET_RESCALE_VECTOR, "vstrh.32 q0, [r4], #8");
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

GRADLET_INLINE void gradlet_dot_2x2(const int8_t *a, const int8_t *b, const int8_t *w, int depth, uint32_t *a_sums,
        uint32_t *b_sums) {
    for (int i = 0; i < 2; i++, w += depth) {
        a_sums[i] = gradlet_dot_bytes(a, w, depth), b_sums[i] = gradlet_dot_bytes(b, w, depth);
    }
}

GRADLET_INLINE void gradlet_dot_1x4(const int8_t *x, const int8_t *w0, const int8_t *w1, const int8_t *w2,
        const int8_t *w3, int depth, uint32_t *sums) {
    const int8_t *const rows[4] = {w0, w1, w2, w3};
    for (int i = 0; i < 4; i++) sums[i] = gradlet_dot_bytes(x, rows[i], depth);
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

GRADLET_INLINE void gradlet_rescale_sums(const uint32_t *sums, const void *starts, const int32_t *fractions,
        const int8_t *exponents, int shrinks, const int32_t *sizes, void *y, int size, int count) {
    (void)shrinks;
    for (int i = 0; i < count; i++) {
        const int32_t steps = gradlet_rescale(((const uint32_t *)starts)[i] + sums[i], fractions[i], exponents[i]);
        const int32_t stored =
            gradlet_stored(steps, sizes[GRADLET_Y_ZERO], sizes[GRADLET_Y_LOW], sizes[GRADLET_Y_HIGH]);
        if (size == 1) ((int8_t *)y)[i] = (int8_t)stored;
        else ((int16_t *)y)[i] = (int16_t)stored;
    }
}

#endif

#endif
