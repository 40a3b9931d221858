/* SPDX-License-Identifier: MIT */
/* Clamping a layer's 16-bit results to bytes, with a mask of those that needed no clamp. */
#ifndef GRADLET_MASKS_H
#define GRADLET_MASKS_H

#include "gradlet_rounding.h"

#if GRADLET_TRAINS_ON_DSP && !GRADLET_TRAINS_ON_HELIUM
/* Clamps both halves of a word, and sets the lowest bit of each half of `kept` that stays as it was. */
GRADLET_INLINE uint32_t gradlet_hold_pair(uint32_t pair, uint32_t low, uint32_t high, int saturates, uint32_t *kept) {
    uint32_t held, spare;
    if (saturates) {
        __asm__("ssat16 %0, #8, %1" : "=r"(held) : "r"(pair));
    } else {
        __asm__("ssub16 %1, %2, %3\n sel %0, %2, %3\n ssub16 %1, %4, %0\n sel %0, %0, %4"
            : "=&r"(held), "=&r"(spare) : "r"(pair), "r"(low), "r"(high) : "cc");
    }
    __asm__("uqsub16 %0, %1, %2" : "=r"(*kept) : "r"(0x10001), "r"(pair ^ held));
    return held & 0x00FF00FFu;
}

/* Gives the mask of 4 values in bits 0, 1, 16 and 17. */
GRADLET_INLINE uint32_t gradlet_narrow_four(const gradlet_word *x, gradlet_word *y, uint32_t low, uint32_t high,
        int saturates) {
    uint32_t even, odd, kept_even, kept_odd;
    __asm__("pkhbt %0, %2, %3, lsl #16\n pkhtb %1, %3, %2, asr #16" : "=&r"(even), "=r"(odd) : "r"(x[0]), "r"(x[1]));
    even = gradlet_hold_pair(even, low, high, saturates, &kept_even);
    *y = even | gradlet_hold_pair(odd, low, high, saturates, &kept_odd) << 8;
    return kept_even | kept_odd << 1;
}

GRADLET_INLINE void gradlet_narrow_pairs(const gradlet_word *x, gradlet_word *y, uint32_t *bits, int words,
        uint32_t low, uint32_t high, int saturates) {
    uint32_t word = 0;
    GRADLET_AS_WRITTEN for (int half = 0; half < 2 * words; half++, x += 8, y += 4) {
        uint32_t kept = gradlet_narrow_four(x, y, low, high, saturates);
        kept |= gradlet_narrow_four(x + 2, y + 1, low, high, saturates) << 4;
        kept |= gradlet_narrow_four(x + 4, y + 2, low, high, saturates) << 8;
        kept |= gradlet_narrow_four(x + 6, y + 3, low, high, saturates) << 12;
        bits[half >> 1] = word = word >> 16 | (kept | kept >> 14) << 16;
    }
}
#endif

/* Does 32 values for each of at least one word of the mask. */
GRADLET_SHARED void gradlet_narrow(const int16_t *x, uint8_t *y, uint32_t *bits, int words, int32_t low, int32_t high) {
#if GRADLET_TRAINS_ON_HELIUM
    if (low == -128 && high == 127) {
        /* A value fits in a byte if its rounded upper byte is zero. */
        __asm__ volatile("dls lr, %[halves]\n"
            "1: vld20.16 {q0, q1}, [%[x]]\n vld21.16 {q0, q1}, [%[x]]!\n vrshrnb.i16 q2, q0, #8\n"
            "vrshrnt.i16 q2, q1, #8\n"
            "vcmp.i8 eq, q2, zr\n vqmovnb.s16 q0, q0\n vmrs %[low], p0\n vqmovnt.s16 q0, q1\n"
            "strh %[low], [%[bits]], #2\n vstrb.8 q0, [%[y]], #16\n le lr, 1b"
            : [x] "+&r"(x), [y] "+&r"(y), [bits] "+&r"(bits), [low] "=&r"(low) : [halves] "r"(2 * words)
            : "lr", "q0", "q1", "q2", "cc", "memory");
        return;
    }
    /* The even values and the odd ones come together again as bytes, and so do their differences from their clamps. */
    __asm__ volatile("vdup.16 q4, %[low]\n vdup.16 q5, %[high]\n dls lr, %[halves]\n"
        "1: vld20.16 {q0, q1}, [%[x]]\n vld21.16 {q0, q1}, [%[x]]!\n"
        "vmax.s16 q2, q0, q4\n vmax.s16 q3, q1, q4\n vmin.s16 q2, q2, q5\n vmin.s16 q3, q3, q5\n"
        "veor q0, q0, q2\n veor q1, q1, q3\n vmovnt.i16 q2, q3\n vqmovnb.u16 q0, q0\n vstrb.8 q2, [%[y]], #16\n"
        "vqmovnt.u16 q0, q1\n vcmp.i8 eq, q0, zr\n vmrs %[low], p0\n strh %[low], [%[bits]], #2\n le lr, 1b"
        : [x] "+&r"(x), [y] "+&r"(y), [bits] "+&r"(bits), [low] "+&r"(low) : [high] "r"(high), [halves] "r"(2 * words)
        : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "cc", "memory");
#elif GRADLET_TRAINS_ON_DSP
    const gradlet_word *const from = (const gradlet_word *)(const void *)x;
    gradlet_word *const to = (gradlet_word *)(void *)y;
    const uint32_t lows = ((uint32_t)low & 0xFFFFu) * 0x10001u, highs = ((uint32_t)high & 0xFFFFu) * 0x10001u;
    if (low == -128 && high == 127) gradlet_narrow_pairs(from, to, bits, words, 0, 0, 1);
    else gradlet_narrow_pairs(from, to, bits, words, lows, highs, 0);
#else
    for (; words; words--) {
        uint32_t word = 0;
        for (uint32_t bit = 1; bit; bit <<= 1) {
            const int32_t value = *x++;
            if (value >= low && value <= high) word |= bit;
            *y++ = (uint8_t)gradlet_hold(value, low, high);
        }
        *bits++ = word;
    }
#endif
}

#endif
