/* What the int8 kernels ask of Helium (Cortex-M55, M85), beside the plain C that gives the same bits. */
#ifndef GRADLET_INT8_HELIUM_H
#define GRADLET_INT8_HELIUM_H

#include "gradlet_int8.h"

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#define GRADLET_INT8_HELIUM 1

/* The loops are assembly because GCC makes no tail-predicated ones. Every count is at least 1. */

GRADLET_INLINE void gradlet_copy_bytes(int8_t *to, const int8_t *from, int count) {
    __asm__ volatile("dlstp.8 lr, %2\n 1: vldrb.u8 q0, [%1], #16\n vstrb.8 q0, [%0], #16\n letp lr, 1b"
                     : "+&r"(to), "+&r"(from) : "r"(count) : "q0", "lr", "memory");
}

GRADLET_INLINE void gradlet_fill_bytes(int8_t *to, int32_t value, int count) {
    __asm__ volatile("vdup.8 q0, %1\n dlstp.8 lr, %2\n 1: vstrb.8 q0, [%0], #16\n letp lr, 1b"
                     : "+&r"(to) : "r"(value), "r"(count) : "q0", "lr", "memory");
}

GRADLET_INLINE uint32_t gradlet_sum_bytes(const int8_t *values, int count) {
    register uint32_t sum __asm__("r0") = 0;
    __asm__ volatile("dlstp.8 lr, %2\n 1: vldrb.u8 q0, [%1], #16\n vaddva.s8 %0, q0\n letp lr, 1b"
                     : "+&r"(sum), "+&r"(values) : "r"(count) : "q0", "lr", "memory");
    return sum;
}

/* The products of two inputs with each of two rows of weights. Accumulators must be even registers. */
GRADLET_INLINE void gradlet_dot_2x2(const int8_t *a, const int8_t *b, const int8_t *w, int depth, uint32_t *a_sums, uint32_t *b_sums) {
    const int8_t *next = w + depth;
    register uint32_t a0 __asm__("r4") = 0, a1 __asm__("r6") = 0, b0 __asm__("r8") = 0, b1 __asm__("r10") = 0;
    __asm__ volatile("dlstp.8 lr, %[n]\n"
                     "1: vldrb.u8 q0, [%[a]], #16\n vldrb.u8 q2, [%[u]], #16\n vmladava.s8 %0, q0, q2\n"
                     "vldrb.u8 q3, [%[v]], #16\n vmladava.s8 %1, q0, q3\n"
                     "vldrb.u8 q1, [%[b]], #16\n vmladava.s8 %2, q1, q2\n vmladava.s8 %3, q1, q3\n letp lr, 1b"
                     : "+&r"(a0), "+&r"(a1), "+&r"(b0), "+&r"(b1), [a] "+&r"(a), [b] "+&r"(b), [u] "+&r"(w), [v] "+&r"(next)
                     : [n] "r"(depth) : "q0", "q1", "q2", "q3", "lr", "memory");
    a_sums[0] = a0, a_sums[1] = a1, b_sums[0] = b0, b_sums[1] = b1;
}

/* The products of one input with two rows of weights. */
GRADLET_INLINE void gradlet_dot_1x2(const int8_t *x, const int8_t *w, const int8_t *next, int depth, uint32_t *sum0, uint32_t *sum1) {
    register uint32_t s0 __asm__("r4") = 0, s1 __asm__("r6") = 0;
    __asm__ volatile("dlstp.8 lr, %[n]\n"
                     "1: vldrb.u8 q0, [%[x]], #16\n vldrb.u8 q1, [%[u]], #16\n vmladava.s8 %0, q0, q1\n"
                     "vldrb.u8 q2, [%[v]], #16\n vmladava.s8 %1, q0, q2\n letp lr, 1b"
                     : "+&r"(s0), "+&r"(s1), [x] "+&r"(x), [u] "+&r"(w), [v] "+&r"(next)
                     : [n] "r"(depth) : "q0", "q1", "q2", "lr", "memory");
    *sum0 = s0, *sum1 = s1;
}

/* The sums of eight channels over a window. After a row of it, each pointer moves on by its skip as well as its step. */
GRADLET_INLINE void gradlet_window_sums(const int8_t *x, int x_step, int x_skip, const int8_t *w, int w_step, int w_skip, int rows,
                                        int columns, int32_t offset, uint32_t *sums) {
    __asm__ volatile("vmov.i32 q0, #0\n vmov.i32 q1, #0\n"
                     "1: dls lr, %[columns]\n"
                     "2: vldrb.s16 q2, [%[x]]\n add %[x], %[x], %[x_step]\n vadd.i16 q2, q2, %[offset]\n"
                     "vldrb.s16 q3, [%[w]]\n add %[w], %[w], %[w_step]\n"
                     "vmullb.s16 q4, q2, q3\n vadd.i32 q0, q0, q4\n vmullt.s16 q4, q2, q3\n vadd.i32 q1, q1, q4\n le lr, 2b\n"
                     "add %[x], %[x], %[x_skip]\n add %[w], %[w], %[w_skip]\n subs %[rows], #1\n bne 1b\n"
                     "vst20.32 {q0, q1}, [%[sums]]\n vst21.32 {q0, q1}, [%[sums]]"
                     : [x] "+&l"(x), [w] "+&l"(w), [rows] "+&r"(rows)
                     : [x_step] "r"(x_step), [x_skip] "r"(x_skip), [w_step] "r"(w_step), [w_skip] "r"(w_skip), [columns] "r"(columns),
                       [offset] "r"(offset), [sums] "r"(sums)
                     : "q0", "q1", "q2", "q3", "q4", "lr", "cc", "memory");
}

/* Rescales q0 by the fractions in q1 and the exponents in q2. The shift rounds halves up, so negative values lose one first. */
#define GRADLET_RESCALE_VECTOR                                                                                                     \
    "vmov.i32 q3, #0\n vmax.s32 q3, q3, q2\n vshl.s32 q0, q0, q3\n vsub.i32 q2, q2, q3\n vqrdmulh.s32 q0, q0, q1\n"                \
    "vand q3, q0, q2\n vshr.s32 q3, q3, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, q0, q2\n"
#define GRADLET_SHRINK_VECTOR "vqrdmulh.s32 q0, q0, q1\n vshr.s32 q3, q0, #31\n vadd.i32 q0, q0, q3\n vrshl.s32 q0, q0, q2\n"

#define GRADLET_FINISH_LOOP(rescale, store)                                                                                        \
    __asm__ volatile("vdup.32 q4, %[low]\n vdup.32 q5, %[high]\n dlstp.32 lr, %[count]\n"                                          \
                     "1: vldrw.u32 q0, [%[sums]], #16\n vldrw.u32 q3, [%[starts]], #16\n vadd.i32 q0, q0, q3\n"                    \
                     "vldrw.u32 q1, [%[fractions]], #16\n vldrb.s32 q2, [%[exponents]], #4\n" rescale                              \
                     "vadd.i32 q0, q0, %[zero]\n vmax.s32 q0, q0, q4\n vmin.s32 q0, q0, q5\n" store "\n letp lr, 1b"               \
                     : [sums] "+&r"(sums), [starts] "+&r"(starts), [fractions] "+&r"(fractions), [exponents] "+&l"(exponents),     \
                       [y] "+&l"(y)                                                                                                \
                     : [count] "r"(count), [zero] "r"(layer[GRADLET_Y_ZERO]), [low] "r"(layer[GRADLET_Y_LOW]),                     \
                       [high] "r"(layer[GRADLET_Y_HIGH])                                                                           \
                     : "q0", "q1", "q2", "q3", "q4", "q5", "lr", "memory")

/* Stores starts + sums, rescaled, in elements of `size` bytes. `shrinks` promises that every exponent is negative. */
GRADLET_INLINE void gradlet_finish(const uint32_t *sums, const void *starts, const int32_t *fractions, const int8_t *exponents,
                                   int shrinks, const int32_t *layer, void *y, int size, int count) {
    if (size == 1 && shrinks) GRADLET_FINISH_LOOP(GRADLET_SHRINK_VECTOR, "vstrb.32 q0, [%[y]], #4");
    else if (size == 1) GRADLET_FINISH_LOOP(GRADLET_RESCALE_VECTOR, "vstrb.32 q0, [%[y]], #4");
    else if (shrinks) GRADLET_FINISH_LOOP(GRADLET_SHRINK_VECTOR, "vstrh.32 q0, [%[y]], #8");
    else GRADLET_FINISH_LOOP(GRADLET_RESCALE_VECTOR, "vstrh.32 q0, [%[y]], #8");
}

#else
#define GRADLET_INT8_HELIUM 0

GRADLET_INLINE void gradlet_copy_bytes(int8_t *to, const int8_t *from, int count) { memcpy(to, from, (size_t)count); }
GRADLET_INLINE void gradlet_fill_bytes(int8_t *to, int32_t value, int count) { memset(to, (int)value, (size_t)count); }

GRADLET_INLINE uint32_t gradlet_sum_bytes(const int8_t *values, int count) {
    uint32_t sum = 0;
    for (int k = 0; k < count; k++) sum += (uint32_t)values[k];
    return sum;
}

GRADLET_INLINE void gradlet_dot_1x2(const int8_t *x, const int8_t *w, const int8_t *next, int depth, uint32_t *sum0, uint32_t *sum1) {
    uint32_t s0 = 0, s1 = 0;
    for (int k = 0; k < depth; k++) s0 += (uint32_t)(x[k] * w[k]), s1 += (uint32_t)(x[k] * next[k]);
    *sum0 = s0, *sum1 = s1;
}

GRADLET_INLINE void gradlet_dot_2x2(const int8_t *a, const int8_t *b, const int8_t *w, int depth, uint32_t *a_sums, uint32_t *b_sums) {
    gradlet_dot_1x2(a, w, w + depth, depth, a_sums, a_sums + 1);
    gradlet_dot_1x2(b, w, w + depth, depth, b_sums, b_sums + 1);
}

GRADLET_INLINE void gradlet_window_sums(const int8_t *x, int x_step, int x_skip, const int8_t *w, int w_step, int w_skip, int rows,
                                        int columns, int32_t offset, uint32_t *sums) {
    uint32_t totals[8] = {0};
    for (int i = 0, j = 0; rows; rows--, i += x_skip, j += w_skip) {
        for (int column = 0; column < columns; column++, i += x_step, j += w_step) {
            for (int lane = 0; lane < 8; lane++) totals[lane] += (uint32_t)((int16_t)(x[i + lane] + offset) * w[j + lane]);
        }
    }
    memcpy(sums, totals, sizeof totals);
}

GRADLET_INLINE void gradlet_finish(const uint32_t *sums, const void *starts, const int32_t *fractions, const int8_t *exponents,
                                   int shrinks, const int32_t *layer, void *y, int size, int count) {
    (void)shrinks;
    for (int i = 0; i < count; i++) {
        const int32_t steps = gradlet_rescale(((const uint32_t *)starts)[i] + sums[i], fractions[i], exponents[i]);
        const int32_t stored = gradlet_stored(steps, layer[GRADLET_Y_ZERO], layer[GRADLET_Y_LOW], layer[GRADLET_Y_HIGH]);
        if (size == 1) ((int8_t *)y)[i] = (int8_t)stored;
        else ((int16_t *)y)[i] = (int16_t)stored;
    }
}

#endif

#endif
