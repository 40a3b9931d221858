/* SPDX-License-Identifier: MIT */
/* Handing weights from one writer to any number of readers, with no lock.
 *
 * Each publish is a turn, counted from 1, and writes the copy of its parity. Readers take the last turn that ended,
 * whose copy the next turn leaves alone. Only a second turn can disturb a reader, which then finds that it has begun.
 * Each shared counter is one aligned word with one writer, so plain loads and stores do on every core. */
#ifndef GRADLET_PUBLISH_H
#define GRADLET_PUBLISH_H

#include "gradlet_tensors.h"

enum { GRADLET_TURN_BEGUN, GRADLET_TURN_ENDED };

/* Orders memory for the compiler and for other cores. An interrupt needs only the order of the volatile accesses. */
#ifdef __GNUC__
#define GRADLET_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#else
#define GRADLET_FENCE() ((void)0)
#endif

/* 0 stands for no turn, so the count wraps to 2. */
GRADLET_INLINE uint32_t gradlet_turn_after(uint32_t turn) { return turn == UINT32_MAX ? 2 : turn + 1; }

GRADLET_INLINE uint32_t gradlet_begin_turn(volatile uint32_t *turns) {
    const uint32_t turn = gradlet_turn_after(turns[GRADLET_TURN_ENDED]);
    turns[GRADLET_TURN_BEGUN] = turn;
    GRADLET_FENCE();
    return turn;
}

/* A copy holds the values of each tensor in whole words, as the state does, and nothing between them. */
GRADLET_HELPER void gradlet_copy_weights(const gradlet_tensor *tensor, const void *state, void *copy) {
    for (volatile gradlet_word *to = (volatile gradlet_word *)copy; tensor->count; tensor++) {
        const gradlet_word *from = (const gradlet_word *)gradlet_const_member(state, tensor->values);
        for (uint32_t words = (tensor->count * gradlet_element_size(tensor) + 3) / 4; words; words--) *to++ = *from++;
    }
}

GRADLET_INLINE void gradlet_end_turn(volatile uint32_t *turns, uint32_t turn) {
    GRADLET_FENCE();
    turns[GRADLET_TURN_ENDED] = turn;
}

GRADLET_INLINE uint32_t gradlet_newest_turn(const volatile uint32_t *turns) {
    const uint32_t turn = turns[GRADLET_TURN_ENDED];
    GRADLET_FENCE();
    return turn;
}

/* The status of a call that has read the copy of `turn`. */
GRADLET_INLINE gradlet_status gradlet_unless_overtaken(const volatile uint32_t *turns, uint32_t turn,
                                                       gradlet_status status) {
    GRADLET_FENCE();
    const uint32_t begun = turns[GRADLET_TURN_BEGUN];
    return begun == turn || begun == gradlet_turn_after(turn) ? status : GRADLET_BUSY;
}

#endif
