/* SPDX-License-Identifier: MIT */
/* Functions that can pause when a time slice's cycles are spent, and go on from there when they are called again.
 *
 * Such a function keeps all that it needs across a pause in one local struct named `v`, or works it out from its
 * arguments ahead of GRADLET_RESUMABLE. It pauses by saving `v` and its line, and returning; its callers then do the
 * same. To resume, each takes its own back, the outermost first, and jumps to that line.
 *
 * Unless the model defines GRADLET_PAUSES, the macros leave plain loops and calls. */
#ifndef GRADLET_PAUSES_H
#define GRADLET_PAUSES_H

#include "gradlet_math.h"

/* A function that is given NULL never pauses. */
typedef struct {
    uint32_t budget, used; /* cycles left; words in `saved` */
    uint32_t has_written;  /* the work has begun to change the state */
    uint32_t *saved;
} gradlet_pacer;

#ifdef GRADLET_PAUSES
/* Cycles of a Cortex-M4, at the most. A term is one trip of a loop that multiplies and adds. */
enum { GRADLET_CALL_CYCLES = 90, GRADLET_STEP_CYCLES = 70, GRADLET_TERM_CYCLES = 16 };

GRADLET_INLINE gradlet_pacer *gradlet_saving_in(gradlet_pacer *pacer, uint32_t *saved) {
    if (pacer) pacer->saved = saved;
    return pacer;
}

GRADLET_INLINE int gradlet_pay(gradlet_pacer *pacer, uint32_t cycles) {
    const int can = cycles <= pacer->budget;
    pacer->budget = can ? pacer->budget - cycles : 0;
    return can;
}

GRADLET_ONCE int gradlet_spend(gradlet_pacer *pacer, int terms) {
    return !pacer || gradlet_pay(pacer, GRADLET_STEP_CYCLES + GRADLET_TERM_CYCLES * (uint32_t)terms);
}

GRADLET_ONCE void gradlet_pause(gradlet_pacer *pacer, const void *locals, uint32_t size, uint32_t line) {
    uint32_t *to = pacer->saved + pacer->used;
    pacer->used += size / 4 + 1;
    for (uint32_t n = 0; n < size / 4; n++) to[n] = ((const volatile gradlet_word *)locals)[n];
    to[size / 4] = line;
}

/* Gives the line to go on from, or 0 for the start. */
GRADLET_ONCE uint32_t gradlet_resume(gradlet_pacer *pacer, void *locals, uint32_t size) {
    if (pacer) gradlet_pay(pacer, GRADLET_CALL_CYCLES);
    if (!pacer || !pacer->used) return 0;
    const uint32_t *from = pacer->saved + (pacer->used -= size / 4 + 1);
    for (uint32_t n = 0; n < size / 4; n++) ((volatile gradlet_word *)locals)[n] = from[n];
    return from[size / 4];
}

/* Goes before the block in which the function may pause. Each line of it may hold one of the two macros below. */
#define GRADLET_RESUMABLE(pacer)                                                                                       \
    gradlet_pacer *const pace = (pacer);                                                                               \
    switch (gradlet_resume(pace, &v, sizeof v)) case 0:
#define GRADLET_PAUSE_HERE gradlet_pause(pace, &v, sizeof v, __LINE__); return 0; case __LINE__:

/* Pays for the work up to the next of these. After a pause that is done at any price, so that every slice gets on. */
#define GRADLET_SPEND(terms) if (!gradlet_spend(pace, terms)) { GRADLET_PAUSE_HERE gradlet_spend(pace, terms); }

/* For a statement that calls a resumable function. It runs again after each pause, so it may assign but not add. */
#define GRADLET_AWAIT(statement) while ((statement), pace && pace->used) { GRADLET_PAUSE_HERE; }
#define GRADLET_WILL_WRITE() if (pace) pace->has_written = 1
#else
#define GRADLET_RESUMABLE(pacer) (void)(pacer), (void)v;
#define GRADLET_SPEND(terms) (void)(terms)
#define GRADLET_AWAIT(statement) (statement)
#define GRADLET_WILL_WRITE() (void)0
#endif

#endif
