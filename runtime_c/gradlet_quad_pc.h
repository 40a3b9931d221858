/* SPDX-License-Identifier: MIT */
/* gradlet_quad.h for the PC: SSE or AVX on x86-64 and Neon on AArch64, through the vectors of GCC and Clang.
 * Each lane does what gradlet_quad_scalar.h does, in the same order, so the bits are the same. */
#if GRADLET_QUAD_IS_PC && !defined(GRADLET_QUAD_PC_H)
#define GRADLET_QUAD_PC_H

typedef float gradlet_quad __attribute__((vector_size(16)));
typedef float gradlet_quad_in_memory __attribute__((vector_size(16), aligned(4), may_alias));
/* A comparison of quads gives these: all ones in the lanes where it holds. */
typedef int32_t gradlet_words __attribute__((vector_size(16)));
typedef gradlet_words gradlet_winners;
typedef const float *gradlet_strided;

GRADLET_INLINE float gradlet_read(const float *p) { return *p; }
GRADLET_INLINE float gradlet_peeked(uint32_t bits) { return gradlet_from_bits(bits); }

GRADLET_INLINE gradlet_quad gradlet_quad_of(float a, float b, float c, float d) { return (gradlet_quad){a, b, c, d}; }
GRADLET_INLINE gradlet_quad gradlet_splat(float x) { return gradlet_quad_of(x, x, x, x); }

/* Lanes that do not matter are zero, so they add nothing to gradlet_totals. */
GRADLET_INLINE gradlet_quad gradlet_gather(const float *p, int stride, int lanes) {
    return gradlet_quad_of(p[0], lanes > 1 ? p[stride] : 0.0f, lanes > 2 ? p[2 * stride] : 0.0f,
        lanes > 3 ? p[3 * stride] : 0.0f);
}

GRADLET_INLINE gradlet_quad gradlet_load(const float *p, int lanes) {
    if (lanes == 4) return *(const gradlet_quad_in_memory *)p;
    return gradlet_gather(p, 1, lanes);
}

GRADLET_INLINE gradlet_strided gradlet_strided_moved(gradlet_strided at, int floats, int stride, int lanes) {
    (void)stride, (void)lanes;
    return at + floats;
}

#define GRADLET_LOAD(p, offset, lanes) gradlet_load((p) + (offset), lanes)
#define GRADLET_READ_TWO(first, second, p, offset) const float first = (p)[offset], second = (p)[(offset) + 1]
#define GRADLET_STRIDED(p, stride, lanes) (p)
#define GRADLET_GATHER(at, offset, stride, lanes) gradlet_gather((at) + (offset), stride, lanes)

GRADLET_INLINE void gradlet_put(float *p, gradlet_quad q, int lanes) {
    if (lanes == 4) *(gradlet_quad_in_memory *)p = q;
    else for (int lane = 0; lane < lanes; lane++) p[lane] = q[lane];
}

GRADLET_INLINE gradlet_quad gradlet_add(gradlet_quad sum, gradlet_quad q, int lanes) {
    (void)lanes;
    return sum + q;
}

GRADLET_INLINE gradlet_quad gradlet_sub(gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
    return p - q;
}

GRADLET_INLINE gradlet_quad gradlet_mul(gradlet_quad p, gradlet_quad q, int lanes) {
    (void)lanes;
    return p * q;
}

GRADLET_INLINE gradlet_quad gradlet_scale(gradlet_quad q, float x, int lanes) {
    return gradlet_mul(q, gradlet_splat(x), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_mac_lanes(gradlet_quad sum, gradlet_quad p, gradlet_quad q, int lanes) {
    return gradlet_add(sum, gradlet_mul(p, q, lanes), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_mac(gradlet_quad sum, float x, gradlet_quad q, int lanes) {
    return gradlet_mac_lanes(sum, gradlet_splat(x), q, lanes);
}

GRADLET_INLINE float *gradlet_mac_onto(float *p, float x, gradlet_quad q, int lanes) {
    gradlet_put(p, gradlet_mac(gradlet_load(p, lanes), x, q, lanes), lanes);
    return p + lanes;
}

GRADLET_INLINE gradlet_quad gradlet_over_root(gradlet_quad p, gradlet_quad q, float x, int lanes) {
#ifdef __x86_64__
    q = __builtin_ia32_sqrtps(q);
#else
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(q));
#endif
    return p / gradlet_add(q, gradlet_splat(x), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_totals(gradlet_quad p, gradlet_quad q, gradlet_quad r, gradlet_quad s) {
    const gradlet_quad front = gradlet_quad_of(p[0], q[0], r[0], s[0]) + gradlet_quad_of(p[1], q[1], r[1], s[1]);
    const gradlet_quad back = gradlet_quad_of(p[2], q[2], r[2], s[2]) + gradlet_quad_of(p[3], q[3], r[3], s[3]);
    return front + back;
}

/* The lanes of p where a comparison held, and those of q elsewhere. */
GRADLET_INLINE gradlet_quad gradlet_where(gradlet_words holds, gradlet_quad p, gradlet_quad q) {
    return (gradlet_quad)((holds & (gradlet_words)p) | (~holds & (gradlet_words)q));
}

GRADLET_INLINE gradlet_winners gradlet_all_won_by(uint32_t number) {
    return (gradlet_winners){0, 0, 0, 0} + (int32_t)number;
}

GRADLET_INLINE gradlet_quad gradlet_larger(gradlet_quad best, gradlet_quad candidate) {
    return gradlet_where(candidate > best, candidate, best);
}

GRADLET_INLINE gradlet_quad gradlet_contest(gradlet_quad best, gradlet_winners *winners, gradlet_quad candidate,
        uint32_t number) {
    const gradlet_words wins = candidate > best;
    *winners = (wins & gradlet_all_won_by(number)) | (~wins & *winners);
    return gradlet_larger(best, candidate);
}

GRADLET_INLINE void gradlet_put_winners(uint8_t *p, gradlet_winners winners, int lanes) {
    for (int lane = 0; lane < lanes; lane++) p[lane] = (uint8_t)winners[lane];
}

/* No comparison with a NaN holds, so one in q passes the clamps. */
GRADLET_INLINE gradlet_quad gradlet_raise(gradlet_quad q, float low, int lanes) {
    (void)lanes;
    return gradlet_larger(q, gradlet_splat(low));
}

GRADLET_INLINE gradlet_quad gradlet_lower(gradlet_quad q, float high, int lanes) {
    (void)lanes;
    return gradlet_where(q > gradlet_splat(high), gradlet_splat(high), q);
}

GRADLET_INLINE gradlet_quad gradlet_keep_inside(gradlet_quad q, const float *gate, float low, float high, int lanes) {
    const gradlet_quad values = gradlet_load(gate, lanes), zero = gradlet_splat(0.0f);
    if (low > -GRADLET_FLOAT_MAX) q = gradlet_where(values > gradlet_splat(low), q, zero);
    if (high < GRADLET_FLOAT_MAX) q = gradlet_where(values < gradlet_splat(high), q, zero);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_set(gradlet_quad q, uint32_t gate, int lanes) {
    const gradlet_words bits = {1, 2, 4, 8};
    (void)lanes;
    return gradlet_where((bits & (int32_t)(gate & 15u)) == bits, q, gradlet_splat(0.0f));
}

#endif
