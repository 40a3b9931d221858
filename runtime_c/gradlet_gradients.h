/* SPDX-License-Identifier: MIT */
/* The gradients of dense layers and convolutions: products of packed gradients with widened bytes. */
#ifndef GRADLET_GRADIENTS_H
#define GRADLET_GRADIENTS_H

#include "gradlet_rounding.h"

/* A tile multiplies 2 rows by a panel of 4 columns. Both keep their terms in chunks of 8, which take turns. */
GRADLET_INLINE int gradlet_column_term(int term) { return term + 3 * (term & ~7); }

/* Two rows of the listed channels, each channel times its factor / 2^15. */
GRADLET_SHARED void gradlet_scale_rows(int16_t *rows, const int16_t *upper, const int16_t *lower,
        const uint16_t *channels, const int16_t *factors, int chunks) {
#if GRADLET_TRAINS_ON_HELIUM
    __asm__ volatile("dls lr, %[chunks]\n"
        "1: vldrh.u16 q0, [%[channels]], #16\n vldrh.u16 q1, [%[factors]], #16\n"
        "vldrh.u16 q2, [%[upper], q0, uxtw #1]\n vqrdmulh.s16 q2, q2, q1\n"
        "vldrh.u16 q3, [%[lower], q0, uxtw #1]\n vqrdmulh.s16 q3, q3, q1\n"
        "vstrh.16 q2, [%[rows]], #16\n vstrh.16 q3, [%[rows]], #16\n le lr, 1b"
        : [rows] "+&r"(rows), [channels] "+&r"(channels), [factors] "+&r"(factors)
        : [upper] "r"(upper), [lower] "r"(lower), [chunks] "r"(chunks) : "lr", "q0", "q1", "q2", "q3", "memory");
#else
    GRADLET_AS_WRITTEN for (; chunks; chunks--, rows += 16, channels += 8, factors += 8) {
#define GRADLET_SCALE(n) \
    do { \
        const int32_t channel = channels[n], factor = factors[n], a = upper[channel], b = lower[channel]; \
        rows[n] = (int16_t)((a * factor + 0x4000) >> 15), rows[8 + n] = (int16_t)((b * factor + 0x4000) >> 15); \
    } while (0)
        GRADLET_SCALE(0); GRADLET_SCALE(1); GRADLET_SCALE(2); GRADLET_SCALE(3);
        GRADLET_SCALE(4); GRADLET_SCALE(5); GRADLET_SCALE(6); GRADLET_SCALE(7);
#undef GRADLET_SCALE
    }
#endif
}

/* Two neighbouring channels at `count` places as two rows, filled up with zeros to whole chunks. */
GRADLET_SHARED void gradlet_transpose_rows(int16_t *rows, const int16_t *dy, int pitch, int count) {
    int done = 0;
#if GRADLET_TRAINS_ON_HELIUM
    if (count >= 8 && pitch < 8192) { /* offsets have 16 bits */
        const int16_t *from = dy;
        __asm__ volatile("mov r12, #0\n vidup.u16 q0, r12, #1\n vmul.i16 q0, q0, %[pitch]\n vmov.i16 q1, #1\n"
            "vadd.i16 q1, q1, q0\n dls lr, %[chunks]\n"
            "1: vldrh.u16 q2, [%[from], q0, uxtw #1]\n vldrh.u16 q3, [%[from], q1, uxtw #1]\n"
            "vstrh.16 q2, [%[rows]], #16\n add %[from], %[from], %[pitch], lsl #4\n"
            "vstrh.16 q3, [%[rows]], #16\n le lr, 1b"
            : [rows] "+&r"(rows), [from] "+&r"(from) : [pitch] "r"(pitch), [chunks] "r"(count >> 3)
            : "r12", "lr", "q0", "q1", "q2", "q3", "memory");
        done = count & ~7;
    }
#endif
    GRADLET_AS_WRITTEN for (; done + 4 <= count; done += 4, rows += done & 4 ? 4 : 12) {
        const int16_t *const a = dy + done * pitch, *const b = a + pitch, *const c = b + pitch, *const d = c + pitch;
        const int16_t a0 = a[0], a1 = a[1], b0 = b[0], b1 = b[1];
        rows[0] = a0, rows[1] = b0, rows[8] = a1, rows[9] = b1;
        const int16_t c0 = c[0], c1 = c[1], d0 = d[0], d1 = d[1];
        rows[2] = c0, rows[3] = d0, rows[10] = c1, rows[11] = d1;
    }
    GRADLET_AS_WRITTEN for (; done < count; done++, rows++) rows[0] = dy[done * pitch], rows[8] = dy[done * pitch + 1];
    GRADLET_AS_WRITTEN for (; done & 7; done++, rows++) rows[0] = rows[8] = 0;
}

/* Two neighbouring terms of each of a panel's 4 columns, from 4 bytes each. */
GRADLET_INLINE void gradlet_widen_pair(int16_t *to, const int8_t *first, const int8_t *second, int zero_point) {
#if GRADLET_TRAINS_ON_DSP
    gradlet_word *const words = (gradlet_word *)(void *)to;
    uint32_t a = gradlet_load_four(first), b = gradlet_load_four(second), c, d;
    __asm__ volatile("pkhtb %2, %1, %0, asr #16\n pkhbt %0, %0, %1, lsl #16\n"
        "sxtab16 %1, %4, %0, ror #8\n sxtab16 %0, %4, %0\n sxtab16 %3, %4, %2, ror #8\n sxtab16 %2, %4, %2"
        : "+&r"(a), "+&r"(b), "=&r"(c), "=&r"(d) : "r"(((uint32_t)-zero_point & 0xFFFFu) * 0x10001u));
    words[0] = a, words[4] = b, words[8] = c, words[12] = d;
#else
#define GRADLET_WIDEN(n) to[8 * n] = (int16_t)(first[n] - zero_point), to[8 * n + 1] = (int16_t)(second[n] - zero_point)
    GRADLET_WIDEN(0), GRADLET_WIDEN(1), GRADLET_WIDEN(2), GRADLET_WIDEN(3);
#undef GRADLET_WIDEN
#endif
}

/* The panel for the listed rows of bytes, which lie `pitch` apart. */
GRADLET_SHARED void gradlet_widen_listed(int16_t *panel, const int8_t *x, uint32_t pitch, const uint16_t *list,
        int chunks, int zero_point) {
#if GRADLET_TRAINS_ON_HELIUM
    if (!(((uintptr_t)x | pitch) & 3)) {
        /* Gathers the words of the even terms and of the odd ones, and interleaves their halves. */
        __asm__ volatile("dls lr, %[chunks]\n"
            "1: vldrh.u16 q0, [%[list]], #16\n vmovlb.u16 q1, q0\n vmul.i32 q1, q1, %[pitch]\n vmovlt.u16 q0, q0\n"
            "vldrw.u32 q2, [%[x], q1]\n vmul.i32 q0, q0, %[pitch]\n vshr.u32 q1, q2, #16\n vldrw.u32 q3, [%[x], q0]\n"
            "vmovnt.i32 q2, q3\n vshrnt.i32 q1, q3, #16\n"
            "vmovlb.s8 q0, q2\n vsub.i16 q0, q0, %[zero]\n vstrh.16 q0, [%[panel]], #16\n"
            "vmovlt.s8 q2, q2\n vsub.i16 q2, q2, %[zero]\n vstrh.16 q2, [%[panel]], #16\n"
            "vmovlb.s8 q0, q1\n vsub.i16 q0, q0, %[zero]\n vstrh.16 q0, [%[panel]], #16\n"
            "vmovlt.s8 q1, q1\n vsub.i16 q1, q1, %[zero]\n vstrh.16 q1, [%[panel]], #16\n le lr, 1b"
            : [panel] "+&r"(panel), [list] "+&r"(list)
            : [x] "r"(x), [pitch] "r"(pitch), [chunks] "r"(chunks), [zero] "r"(zero_point)
            : "lr", "q0", "q1", "q2", "q3", "memory");
        return;
    }
#endif
    for (; chunks; chunks--, list += 8, panel += 32) {
        gradlet_widen_pair(panel, x + list[0] * pitch, x + list[1] * pitch, zero_point);
        gradlet_widen_pair(panel + 2, x + list[2] * pitch, x + list[3] * pitch, zero_point);
        gradlet_widen_pair(panel + 4, x + list[4] * pitch, x + list[5] * pitch, zero_point);
        gradlet_widen_pair(panel + 6, x + list[6] * pitch, x + list[7] * pitch, zero_point);
    }
}

/* sums[4 * r + c] = row r times column c, for at least one pair of rows, which follow each other without a gap.
 * With 1 to 32 chunks nothing overflows. */
#if GRADLET_TRAINS_ON_HELIUM
/* Two columns at a time, since sums need even registers and r10 may be reserved. Loads and products take turns, so a
 * chunk's last product waits for the next chunk. The first chunk starts the sums. */
#define GRADLET_CHUNK(multiply) \
    "vldrh.u16 q2, [%1], #16\n" multiply " r4, q0, q2\n vldrh.u16 q1, [%0], #16\n" multiply " r8, q1, q2\n" \
    "vldrh.u16 q3, [%1], #48\n" multiply " r6, q0, q3\n"

GRADLET_SHARED void gradlet_tiles(const int16_t *rows, const int16_t *panel, int chunks, int pairs, int32_t *sums) {
    for (int left = 0; left < 4; left += 2) {
        const int16_t *from = rows, *columns = panel + 8 * left;
        int32_t *to = sums + left;
        int count = pairs;
        __asm__ volatile("0: vldrh.u16 q0, [%0], #16\n mov r12, #0\n" GRADLET_CHUNK("vmladav.s16") "wls lr, %4, 2f\n"
            "1: vldrh.u16 q0, [%0], #16\n vmladava.s16 r12, q1, q3\n" GRADLET_CHUNK("vmladava.s16") "le lr, 1b\n"
            "2: sub %1, %1, %4, lsl #6\n vmladava.s16 r12, q1, q3\n strd r4, r6, [%2], #32\n sub %1, %1, #64\n"
            "subs %3, %3, #1\n strd r8, r12, [%2, #-16]\n bne 0b"
            : "+&r"(from), "+&r"(columns), "+&r"(to), "+&r"(count) : "r"(chunks - 1)
            : "r4", "r6", "r8", "r12", "lr", "q0", "q1", "q2", "q3", "cc", "memory");
    }
}
#elif GRADLET_TRAINS_ON_DSP
/* Two terms of each row and column. The last pair of a chunk also moves the pointers on. The loop can use all 14
 * registers, but a statement has only four sums, so the compiler can spill the others where one is reserved. */
#define GRADLET_PRODUCTS \
    "smlad %0, %[u], %[x], %0\n smlad %1, %[u], %[y], %1\n smlad %2, %[l], %[x], %2\n smlad %3, %[l], %[y], %3"
#define GRADLET_PAIR(at, upper, first) \
    __asm__ volatile("ldr %[l], [%[r], #16 + " at "]\n ldr %[u], " upper "\n" \
        "ldr %[x], [%[p], #32 + " at "]\n ldr %[y], [%[p], #48 + " at "]\n" GRADLET_PRODUCTS \
        : "+r"(c), "+r"(d), "+r"(g), "+r"(h), [r] "+r"(rows), [u] "=&r"(u), [l] "=&r"(l), [x] "=&r"(x), [y] "=&r"(y) \
        : [p] "r"(panel) : "memory"); \
    __asm__ volatile("ldr %[y], [%[p], #16 + " at "]\n ldr %[x], " first "\n" GRADLET_PRODUCTS \
        : "+r"(a), "+r"(b), "+r"(e), "+r"(f), [p] "+&r"(panel), [x] "=&r"(x), [y] "=&r"(y) \
        : [u] "r"(u), [l] "r"(l) : "memory")
#define GRADLET_CHUNK \
    GRADLET_PAIR("12", "[%[r], #12]", "[%[p], #12]"); GRADLET_PAIR("8", "[%[r], #8]", "[%[p], #8]"); \
    GRADLET_PAIR("4", "[%[r], #4]", "[%[p], #4]"); GRADLET_PAIR("0", "[%[r]], #32", "[%[p]], #64")

GRADLET_SHARED void gradlet_tiles(const int16_t *rows, const int16_t *panel, int chunks, int pairs, int32_t *sums) {
    /* No register is left for these. */
    const int16_t *volatile start = panel, *volatile end = panel + 32 * chunks;
    const int16_t *volatile last = rows + 16 * chunks * pairs;
    int32_t *volatile next = sums;
    const volatile int spare_chunks = chunks % 3;
    do {
        int32_t a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0;
        uint32_t u, l, x, y;
        const int entry = spare_chunks;
        panel = start;
        if (entry == 1) goto one;
        if (entry == 2) goto two;
        do {
            GRADLET_CHUNK;
        two:
            GRADLET_CHUNK;
        one:
            GRADLET_CHUNK;
        } while (panel != end);
        int32_t *const to = next;
        to[0] = a, to[1] = b, to[2] = c, to[3] = d, to[4] = e, to[5] = f, to[6] = g, to[7] = h;
        next = to + 8;
    } while (rows != last);
}
#elif GRADLET_HAS_PC_VECTORS
typedef int16_t gradlet_chunk __attribute__((vector_size(16), aligned(2), may_alias));
typedef int32_t gradlet_chunk_sums __attribute__((vector_size(16)));

/* The products of two chunks, added in pairs. Compilers do not find these instructions by themselves. */
GRADLET_INLINE gradlet_chunk_sums gradlet_chunk_products(const int16_t *a, const int16_t *b) {
    const gradlet_chunk p = *(const gradlet_chunk *)a, q = *(const gradlet_chunk *)b;
#ifdef __x86_64__
    return __builtin_ia32_pmaddwd128(p, q);
#else
    gradlet_chunk_sums sums;
    __asm__("smull %0.4s, %1.4h, %2.4h\n smlal2 %0.4s, %1.8h, %2.8h" : "=&w"(sums) : "w"(p), "w"(q));
    return sums;
#endif
}

GRADLET_SHARED void gradlet_tiles(const int16_t *rows, const int16_t *panel, int chunks, int pairs, int32_t *sums) {
    for (; pairs; pairs--, rows += 16 * chunks, sums += 8) {
        for (int column = 0; column < 4; column++) {
            gradlet_chunk_sums upper = {0, 0, 0, 0}, lower = upper;
            for (int chunk = 0; chunk < chunks; chunk++) {
                const int16_t *a = rows + 16 * chunk, *b = panel + 32 * chunk + 8 * column;
                upper += gradlet_chunk_products(a, b);
                lower += gradlet_chunk_products(a + 8, b);
            }
            sums[column] = upper[0] + upper[1] + upper[2] + upper[3];
            sums[4 + column] = lower[0] + lower[1] + lower[2] + lower[3];
        }
    }
}
#else
GRADLET_INLINE int32_t gradlet_dot_chunk(const int16_t *a, const int16_t *b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
        + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7];
}

GRADLET_SHARED void gradlet_tiles(const int16_t *rows, const int16_t *panel, int chunks, int pairs, int32_t *sums) {
    for (; pairs; pairs--, rows += 16 * chunks, sums += 8) {
        GRADLET_AS_WRITTEN for (int column = 0; column < 4; column++) {
            int32_t upper = 0, lower = 0;
            GRADLET_AS_WRITTEN for (int chunk = 0; chunk < chunks; chunk++) {
                const int16_t *a = rows + 16 * chunk, *b = panel + 32 * chunk + 8 * column;
                upper += gradlet_dot_chunk(a, b);
                lower += gradlet_dot_chunk(a + 8, b);
            }
            sums[column] = upper;
            sums[4 + column] = lower;
        }
    }
}
#endif

/* Tiles of any length, divided by 2^shift. */
GRADLET_SHARED void gradlet_long_tiles(const int16_t *rows, const int16_t *panel, int chunks, int pairs, int32_t *sums,
        int shift) {
    int32_t part[8];
    for (; pairs; pairs--, rows += 16 * chunks, sums += 8) {
        for (int done = 0; done < chunks; done += 32) {
            gradlet_tiles(rows + 16 * done, panel + 32 * done, gradlet_min(chunks - done, 32), 1, part);
            for (int n = 0; n < 8; n++) sums[n] = (done ? sums[n] : 0) + gradlet_shifted(part[n], shift);
        }
    }
}

#endif
