/* SPDX-License-Identifier: MIT */
/* gradlet_quad.h for Helium. It is assembly because GCC 12 spends an instruction on each intrinsic load's address. */
#if GRADLET_QUAD_IS_HELIUM && !defined(GRADLET_QUAD_HELIUM_H)
#define GRADLET_QUAD_HELIUM_H

typedef float gradlet_quad __attribute__((vector_size(16)));
typedef uint32_t gradlet_words __attribute__((vector_size(16)));
typedef gradlet_words gradlet_strided, gradlet_winners;

/* Clang has no name for the predicate register, and keeps nothing in it across assembly. */
#ifdef __clang__
#define GRADLET_PREDICATE "cc"
#else
#define GRADLET_PREDICATE "p0"
#endif

/* An instruction holds an offset of up to 127 floats. */
#define GRADLET_FAR(offset) ((offset) / 128 * 128)
#define GRADLET_NEAR_BYTES(offset) ((offset) % 128 * 4)

GRADLET_INLINE gradlet_quad gradlet_splat(float x) {
    gradlet_quad q;
    __asm__ volatile("vdup.32 %q0, %1" : "=w"(q) : "r"(gradlet_bits(x)));
    return q;
}

#define GRADLET_LOAD(p, offset, lanes) __extension__({ \
    gradlet_quad loaded; \
    if ((lanes) == 4) __asm__ volatile("vldrw.u32 %q0, [%1, %2]" : "=w"(loaded) \
        : "r"((p) + GRADLET_FAR(offset)), "i"(GRADLET_NEAR_BYTES(offset)) : "memory"); \
    else __asm__ volatile("vctp.32 %3\n\tvpst\n\tvldrwt.u32 %q0, [%1, %2]" : "=w"(loaded) \
        : "r"((p) + GRADLET_FAR(offset)), "i"(GRADLET_NEAR_BYTES(offset)), "r"(lanes) : "memory", GRADLET_PREDICATE); \
    loaded; })

/* The compiler would put the load off until the value is needed, and then wait for it. */
GRADLET_INLINE float gradlet_read(const float *p) {
    float x;
#ifdef __clang__ /* which gives a memory operand no offset */
    __asm__ volatile("" : "=r"(x) : "0"(*p));
#else
    __asm__ volatile("ldr %0, %1" : "=r"(x) : "m"(*p));
#endif
    return x;
}

GRADLET_INLINE float gradlet_peeked(uint32_t bits) { return gradlet_from_bits(bits); }

#define GRADLET_READ_TWO(first, second, p, offset) \
    float first, second; \
    __asm__ volatile("ldrd %0, %1, [%2, %3]" \
        : "=r"(first), "=r"(second) : "r"((p) + (offset) / 256 * 256), "i"((offset) % 256 * 4) : "memory")

GRADLET_INLINE gradlet_strided gradlet_strided_plus(gradlet_strided at, uint32_t bytes) {
    __asm__ volatile("vadd.i32 %q0, %q0, %1" : "+w"(at) : "r"(bytes));
    return at;
}

GRADLET_INLINE gradlet_strided gradlet_strided_moved(gradlet_strided at, int floats, int stride, int lanes) {
    (void)stride, (void)lanes;
    return floats ? gradlet_strided_plus(at, (uint32_t)floats * 4u) : at;
}

/* Lanes that do not matter repeat the first address. */
#define GRADLET_STRIDED(p, stride, lanes) gradlet_strided_plus( \
    (gradlet_strided){0, ((lanes) > 1) * 4 * (stride), ((lanes) > 2) * 8 * (stride), ((lanes) > 3) * 12 * (stride)}, \
        (uint32_t)(p))

#define GRADLET_GATHER(at, offset, stride, lanes) __extension__({ \
    gradlet_quad gathered; \
    __asm__ volatile("vldrw.u32 %q0, [%q1, %2]" : "=&w"(gathered) \
        : "w"(gradlet_strided_moved(at, GRADLET_FAR(offset), stride, lanes)), "i"(GRADLET_NEAR_BYTES(offset)) \
        : "memory"); \
    gathered; })

GRADLET_INLINE void gradlet_put(float *p, gradlet_quad q, int lanes) {
    if (lanes == 4) __asm__ volatile("vstrw.32 %q0, [%1]" : : "w"(q), "r"(p) : "memory");
    else __asm__ volatile("vctp.32 %2\n\tvpst\n\tvstrwt.32 %q0, [%1]"
        : : "w"(q), "r"(p), "r"(lanes) : "memory", GRADLET_PREDICATE);
}

GRADLET_INLINE gradlet_quad gradlet_add(gradlet_quad sum, gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vadd.f32 %q0, %q0, %q1" : "+w"(sum) : "w"(q));
    return sum;
}

GRADLET_INLINE gradlet_quad gradlet_mac_lanes(gradlet_quad sum, gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vfma.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(p), "w"(q));
    return sum;
}

GRADLET_INLINE gradlet_quad gradlet_mac(gradlet_quad sum, float x, gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vfma.f32 %q0, %q1, %2" : "+w"(sum) : "w"(q), "r"(gradlet_bits(x)));
    return sum;
}

GRADLET_INLINE float *gradlet_mac_onto(float *p, float x, gradlet_quad q, int lanes) {
    const gradlet_quad sum = gradlet_mac(GRADLET_LOAD(p, 0, lanes), x, q, lanes);
    if (lanes == 4) __asm__ volatile("vstrw.32 %q1, [%0], #16" : "+r"(p) : "w"(sum) : "memory");
    else gradlet_put(p, sum, lanes), p += lanes;
    return p;
}

GRADLET_INLINE gradlet_quad gradlet_mul(gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vmul.f32 %q0, %q1, %q2" : "=w"(p) : "w"(p), "w"(q));
    return p;
}

GRADLET_INLINE gradlet_quad gradlet_scale(gradlet_quad q, float x, int lanes) {
    (void)lanes;
    __asm__ volatile("vmul.f32 %q0, %q1, %2" : "=w"(q) : "w"(q), "r"(gradlet_bits(x)));
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_sub(gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
    __asm__ volatile("vsub.f32 %q0, %q1, %q2" : "=w"(p) : "w"(p), "w"(q));
    return p;
}

/* p * q + x */
GRADLET_INLINE gradlet_quad gradlet_mul_plus(gradlet_quad p, gradlet_quad q, float x) {
    __asm__ volatile("vfmas.f32 %q0, %q1, %2" : "+w"(p) : "w"(q), "r"(gradlet_bits(x)));
    return p;
}

/* Helium has neither roots nor division, and the scalar instructions are slow. Each guess is read off the exponent and
 * is good to 5 %; three of Newton's steps then leave only rounding. */
GRADLET_INLINE gradlet_quad gradlet_over_root(gradlet_quad p, gradlet_quad q, float x, int lanes) {
    const gradlet_quad half = gradlet_scale(q, -0.5f, lanes);
    gradlet_quad inverse = (gradlet_quad)(0x5F375A86u - ((gradlet_words)q >> 1));
    inverse = gradlet_mul(inverse, gradlet_mul_plus(gradlet_mul(half, inverse, lanes), inverse, 1.5f), lanes);
    inverse = gradlet_mul(inverse, gradlet_mul_plus(gradlet_mul(half, inverse, lanes), inverse, 1.5f), lanes);
    inverse = gradlet_mul(inverse, gradlet_mul_plus(gradlet_mul(half, inverse, lanes), inverse, 1.5f), lanes);
    const gradlet_quad divisor = gradlet_mul_plus(inverse, q, x), negated = gradlet_scale(divisor, -1.0f, lanes);
    inverse = (gradlet_quad)(0x7EF311C7u - (gradlet_words)divisor);
    inverse = gradlet_mul(inverse, gradlet_mul_plus(inverse, negated, 2.0f), lanes);
    inverse = gradlet_mul(inverse, gradlet_mul_plus(inverse, negated, 2.0f), lanes);
    inverse = gradlet_mul(inverse, gradlet_mul_plus(inverse, negated, 2.0f), lanes);
    return gradlet_mul(p, inverse, lanes);
}

GRADLET_INLINE gradlet_winners gradlet_all_won_by(uint32_t number) {
    return (gradlet_winners)gradlet_splat(gradlet_from_bits(number));
}

GRADLET_INLINE gradlet_quad gradlet_contest(gradlet_quad best, gradlet_winners *winners, gradlet_quad candidate,
        uint32_t number) {
    __asm__ volatile("vptt.f32 gt, %q2, %q0\n\tvmovt %q0, %q2\n\tvdupt.32 %q1, %3"
        : "+w"(best), "+w"(*winners) : "w"(candidate), "r"(number) : GRADLET_PREDICATE);
    return best;
}

GRADLET_INLINE gradlet_quad gradlet_larger(gradlet_quad best, gradlet_quad candidate) {
    __asm__ volatile("vpt.f32 gt, %q1, %q0\n\tvmovt %q0, %q1" : "+w"(best) : "w"(candidate) : GRADLET_PREDICATE);
    return best;
}

GRADLET_INLINE void gradlet_put_winners(uint8_t *p, gradlet_winners winners, int lanes) {
    if (lanes == 4) __asm__ volatile("vstrb.32 %q0, [%1]" : : "w"(winners), "l"(p) : "memory");
    else __asm__ volatile("vctp.32 %2\n\tvpst\n\tvstrbt.32 %q0, [%1]"
        : : "w"(winners), "l"(p), "r"(lanes) : "memory", GRADLET_PREDICATE);
}

/* The lanes of q0 to q3 are the scalar registers s0 to s15. */
GRADLET_INLINE gradlet_quad gradlet_totals(gradlet_quad p, gradlet_quad q, gradlet_quad r, gradlet_quad s) {
    register gradlet_quad q0 __asm__("q0") = p, q1 __asm__("q1") = q, q2 __asm__("q2") = r, q3 __asm__("q3") = s;
    __asm__ volatile("vadd.f32 s0, s0, s1\n\tvadd.f32 s2, s2, s3\n\tvadd.f32 s4, s4, s5\n\tvadd.f32 s6, s6, s7\n\t"
        "vadd.f32 s8, s8, s9\n\tvadd.f32 s10, s10, s11\n\tvadd.f32 s12, s12, s13\n\tvadd.f32 s14, s14, s15\n\t"
        "vadd.f32 s0, s0, s2\n\tvadd.f32 s1, s4, s6\n\tvadd.f32 s2, s8, s10\n\tvadd.f32 s3, s12, s14"
        : "+w"(q0), "+w"(q1), "+w"(q2), "+w"(q3));
    return q0;
}

/* A comparison with NaN is neither "ge" nor "gt", and both "lt" and "le". So a NaN in q passes the clamps. */
GRADLET_INLINE gradlet_quad gradlet_raise(gradlet_quad q, float low, int lanes) {
    (void)lanes;
    return gradlet_larger(q, gradlet_splat(low));
}

GRADLET_INLINE gradlet_quad gradlet_lower(gradlet_quad q, float high, int lanes) {
    (void)lanes;
    __asm__ volatile("vpt.f32 gt, %q0, %1\n\tvdupt.32 %q0, %1" : "+w"(q) : "r"(high) : GRADLET_PREDICATE);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_inside(gradlet_quad q, const float *gate, float low, float high, int lanes) {
    const gradlet_quad values = GRADLET_LOAD(gate, 0, lanes);
    if (low > -GRADLET_FLOAT_MAX) {
        __asm__ volatile("vpt.f32 le, %q1, %2\n\tvmovt.i32 %q0, #0"
        : "+w"(q) : "w"(values), "r"(low) : GRADLET_PREDICATE);
    }
    if (high < GRADLET_FLOAT_MAX) {
        __asm__ volatile("vpt.f32 ge, %q1, %2\n\tvmovt.i32 %q0, #0"
        : "+w"(q) : "w"(values), "r"(high) : GRADLET_PREDICATE);
    }
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_set(gradlet_quad q, uint32_t gate, int lanes) {
    static const uint16_t cleared_bytes[16] = {0xFFFF, 0xFFF0, 0xFF0F, 0xFF00, 0xF0FF, 0xF0F0, 0xF00F, 0xF000,
                                               0x0FFF, 0x0FF0, 0x0F0F, 0x0F00, 0x00FF, 0x00F0, 0x000F, 0x0000};
    (void)lanes;
    __asm__ volatile("vmsr p0, %1\n\tvpst\n\tvmovt.i32 %q0, #0"
        : "+w"(q) : "r"((uint32_t)cleared_bytes[gate & 15u]) : GRADLET_PREDICATE);
    return q;
}

#endif
