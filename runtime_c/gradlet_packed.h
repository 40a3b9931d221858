/* SPDX-License-Identifier: MIT */
/* Packed gradients: rows of int16, filled up with zeros to a multiple of 4 channels, and then each channel's step.
 *
 * A step is the real value of 1, as the bits of a float. It is zero if the channel has no gradient, and infinite
 * if a gradient is not finite. Kernels make rows of 4 sums in 32 bits, whose steps are called units. */
#ifndef GRADLET_PACKED_H
#define GRADLET_PACKED_H

#include "gradlet_rounding.h"

/* From this biased exponent of a step on, a gradient may be beyond any float. */
#define GRADLET_OVERFLOWING 240

GRADLET_INLINE const gradlet_word *gradlet_steps(const int16_t *end) {
#ifdef __GNUC__
    /* GCC 12 would address steps and rows from a null base, and then drop the call as one that faults. */
    __asm__("" : "+r"(end));
#endif
    return (const gradlet_word *)(const void *)end;
}
GRADLET_INLINE gradlet_word *gradlet_new_steps(int16_t *end) { return (gradlet_word *)(void *)end; }

/* The step for floats of this largest gradlet_magnitude, a power of two. The sum leaves room for rounding up. */
GRADLET_INLINE uint32_t gradlet_step_for(uint32_t peak) {
    const uint32_t exponent = (peak + 0x200u) >> 23;
    return exponent < 16 ? 0 : exponent - 14 >= GRADLET_OVERFLOWING ? GRADLET_INFINITE : (exponent - 14) << 23;
}

/* The float with these bits, in whole steps of that kind. */
GRADLET_INLINE int16_t gradlet_in_steps(uint32_t bits, uint32_t step) {
    const uint32_t shift = (step >> 23) + 22 - (bits << 1 >> 24);
    if (!step || shift > 23) return 0;
    const int32_t size = (int32_t)((((bits & 0x7FFFFFu) | 0x800000u) >> shift) + 1) >> 1;
    return (int16_t)(bits >> 31 ? -size : size);
}

#if GRADLET_TRAINS_ON_DSP
#define GRADLET_GATE_PAIR(n, first, second) \
    do { \
        uint32_t u, v, open; \
        __asm__ volatile("ldr %2, [%5, %8]\n ldr %3, [%5, %8 + 4]\n sbfx %4, %6, %7, #1\n and %2, %2, %4\n" \
            "sbfx %4, %6, %7 + 1, #1\n and %3, %3, %4\n str %2, [%5, %8]\n str %3, [%5, %8 + 4]\n" \
            "eor %2, %2, %2, asr #31\n eor %3, %3, %3, asr #31\n orr %0, %0, %2\n orr %1, %1, %3" \
            : "+r"(first), "+r"(second), "=&r"(u), "=&r"(v), "=&r"(open) : "r"(sums), "r"(bits), "i"(n), "i"(4 * n) \
            : "memory"); \
    } while (0)
#else
#define GRADLET_GATE_ONE(n, peak) \
    (bits >> (n) & 1 ? (void)(peak |= (uint32_t)(sums[n] ^ sums[n] >> 31)) : (void)(sums[n] = 0))
#define GRADLET_GATE_PAIR(n, first, second) (GRADLET_GATE_ONE(n, first), GRADLET_GATE_ONE(n + 1, second))
#endif

/* Zeroes the sums whose bit of the gate is clear, and gives for each lane a number as long as its largest sum.
 * The first row's bits start at `at`. That and `channels` are multiples of 4. */
GRADLET_SHARED void gradlet_gate_sums(int32_t *sums, int rows, const uint32_t *gate, uint32_t at, uint32_t channels,
        uint32_t *peaks) {
#if GRADLET_TRAINS_ON_HELIUM
    static const uint32_t lanes[4] = {1, 2, 4, 8};
    uint32_t bits;
    __asm__ volatile("vmov.i32 q0, #0\n vmov.i32 q3, #0\n vldrw.u32 q1, [%[lanes]]\n dls lr, %[rows]\n"
        "1: lsr %[bits], %[at], #5\n ldr %[bits], [%[gate], %[bits], lsl #2]\n vmaxa.s32 q0, q3\n"
        "ror %[bits], %[bits], %[at]\n vdup.32 q2, %[bits]\n add %[at], %[at], %[channels]\n vand q2, q2, q1\n"
        "vpt.i32 ne, q2, zr\n vldrwt.u32 q3, [%[sums]]\n vstrw.32 q3, [%[sums]], #16\n le lr, 1b\n"
        "vmaxa.s32 q0, q3\n vstrw.32 q0, [%[peaks]]"
        : [sums] "+&r"(sums), [at] "+&r"(at), [bits] "=&r"(bits)
        : [lanes] "r"(lanes), [rows] "r"(rows), [gate] "r"(gate), [channels] "r"(channels), [peaks] "r"(peaks)
        : "lr", "q0", "q1", "q2", "q3", "cc", "memory");
#else
    uint32_t a = 0, b = 0, c = 0, d = 0;
    GRADLET_AS_WRITTEN for (const int32_t *const end = sums + 4 * rows; sums != end; sums += 4, at += channels) {
        const uint32_t bits = gate[at >> 5] >> (at & 31);
        GRADLET_GATE_PAIR(0, a, b);
        GRADLET_GATE_PAIR(2, c, d);
    }
    peaks[0] = a, peaks[1] = b, peaks[2] = c, peaks[3] = d;
#endif
}

GRADLET_INLINE void gradlet_find_peaks(int32_t *sums, int rows, uint32_t *peaks) {
    static const uint32_t open = 15;
    gradlet_gate_sums(sums, rows, &open, 0, 0, peaks);
}

/* The bits of a peak, but at least 16. */
GRADLET_INLINE int gradlet_width(uint32_t peak) {
#if defined(__GNUC__) && (defined(__thumb2__) || !defined(__arm__))
    return 32 - __builtin_clz(peak | 0x8000u);
#else
    int width = 16;
    while (peak >> width) width++;
    return width;
#endif
}

/* For gradlet_high: takes sums of this unit to the power of two with this exponent, at least 2 above the unit's. */
GRADLET_INLINE int32_t gradlet_multiplier(uint32_t unit, int exponent) {
    const int shift = exponent - 2 - (int)(unit >> 23);
    return unit >> 23 && shift < 31 ? (int32_t)((unit << 8 | 0x80000000u) >> 1 >> shift) : 0;
}

/* Divides 4 channels by 2^shift each. Halves go towards zero, or a bias's gradient would collect their errors. */
GRADLET_INLINE void gradlet_coarsen(int16_t *y, int pitch, int rows, const int32_t *shifts) {
#if GRADLET_TRAINS_ON_HELIUM
    __asm__ volatile("vldrw.u32 q0, [%[shifts]]\n vneg.s32 q0, q0\n vmvn.i32 q1, #0xC0000000\n vshl.u32 q1, q1, q0\n"
        "dls lr, %[rows]\n"
        "1: vldrh.s32 q0, [%[y]]\n vshl.i32 q0, q0, #2\n vrmulh.s32 q0, q0, q1\n vstrh.32 q0, [%[y]]\n"
        "add %[y], %[y], %[pitch]\n le lr, 1b"
        : [y] "+&l"(y) : [shifts] "r"(shifts), [rows] "r"(rows), [pitch] "r"(2 * pitch) : "lr", "q0", "q1", "memory");
#else
    for (int lane = 0; lane < 4; lane++) {
        const int32_t shift = shifts[lane], nearly_half = ((1 << shift) - 1) >> 1;
        if (!shift) continue;
        GRADLET_AS_WRITTEN for (int at = lane; at < rows * pitch; at += pitch) {
            y[at] = (int16_t)((y[at] + nearly_half + (y[at] < 0)) >> shift);
        }
    }
#endif
}

/* Stores sums in 4 channels, from row `top` on. `scaling` has their 4 units, and then their 4 peaks.
 *
 * A step is the unit times a power of two, and times 32768 / 32767 so that no result rounds up to 2^15. Rows come in
 * order, with units that differ only by powers of two. Where they outgrow a step, the rows above are shifted. */
GRADLET_SHARED void gradlet_pack_sums(int16_t *y, int pitch, int top, int rows, const int32_t *sums,
        const uint32_t *scaling, gradlet_word *steps) {
    int32_t multipliers[4], shifts[4], any_shift = 0;
    GRADLET_AS_WRITTEN for (int lane = 0; lane < 4; lane++) {
        const uint32_t unit = scaling[lane] + ((scaling[lane] << 8 | 0x80000000u) >> 23), peak = scaling[4 + lane];
        const int old = top ? (int)(steps[lane] >> 23) : 0, own = (int)(unit >> 23);
        const int needed = own >= 255 ? own : own && peak ? own + gradlet_width(peak) - 15 : 0;
        const int exponent = gradlet_max(old, needed);
        const int is_finite = exponent < GRADLET_OVERFLOWING;
        steps[lane] = !is_finite ? GRADLET_INFINITE : exponent ? (uint32_t)exponent << 23 | (unit & 0x7FFFFFu) : 0;
        multipliers[lane] = needed && is_finite ? 0x7FFF0000 >> gradlet_min(exponent - own - 1, 31) : 0;
        any_shift |= shifts[lane] = old ? gradlet_min(exponent - old, 17) : 0;
    }
    if (any_shift) gradlet_coarsen(y, pitch, top, shifts);
    y += top * pitch;
#if GRADLET_TRAINS_ON_HELIUM
    __asm__ volatile("vldrw.u32 q1, [%[multipliers]]\n dls lr, %[rows]\n"
        "1: vldrw.u32 q0, [%[sums]], #16\n vrmulh.s32 q0, q0, q1\n vstrh.32 q0, [%[y]]\n"
        "add %[y], %[y], %[pitch]\n le lr, 1b"
        : [y] "+&l"(y), [sums] "+&r"(sums) : [multipliers] "r"(multipliers), [rows] "r"(rows), [pitch] "r"(2 * pitch)
        : "lr", "q0", "q1", "memory");
#else
    const int32_t first = multipliers[0], second = multipliers[1], third = multipliers[2], fourth = multipliers[3];
    GRADLET_AS_WRITTEN for (int row = 0; row < rows; row++, sums += 4) {
        const volatile int32_t *const singly = sums; /* a load of two words overlaps with no other */
        int32_t a = singly[0], b = singly[1], c = singly[2], d = singly[3];
        GRADLET_ALL_LOADED(a, b, c, d);
        int16_t *const to = y + row * pitch;
        /* Without the barrier, GCC would join the halves first, which is slower. */
        to[0] = (int16_t)gradlet_high(a, first), to[2] = (int16_t)gradlet_high(c, third);
        GRADLET_STORED();
        to[1] = (int16_t)gradlet_high(b, second), to[3] = (int16_t)gradlet_high(d, fourth);
    }
#endif
}

/* Adds 4 channels of a packed gradient to the sums, whose units change to hold both. */
GRADLET_SHARED void gradlet_add_packed(int32_t *sums, int rows, uint32_t *units, const int16_t *y, int pitch,
        const uint32_t *steps) {
    for (int lane = 0; lane < 4; lane++) {
        const int theirs = (int)(steps[lane] >> 23), own = (int)(units[lane] >> 23);
        if (!theirs) continue;
        const int exponent = gradlet_max(own + 2, theirs - 13);
        const int32_t scale = gradlet_multiplier(units[lane], exponent);
        const int32_t weight = gradlet_multiplier(steps[lane], exponent + 16);
        units[lane] = theirs == 255 || exponent >= 255 ? GRADLET_INFINITE : (uint32_t)exponent << 23;
        GRADLET_AS_WRITTEN for (int row = 0; row < rows; row++) {
            int32_t *const sum = sums + 4 * row + lane;
            *sum = gradlet_high(*sum, scale) + gradlet_high(y[row * pitch + lane] * 65536, weight);
        }
    }
}

#endif
