/* SPDX-License-Identifier: MIT */
/* gradlet_quad.h in plain C, for cores without Helium and for compilers without vectors. */
#if !GRADLET_QUAD_IS_HELIUM && !GRADLET_QUAD_IS_PC && !defined(GRADLET_QUAD_SCALAR_H)
#define GRADLET_QUAD_SCALAR_H

typedef struct { float a, b, c, d; } gradlet_quad;

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
/* On Cortex-M4 a product and a sum take two cycles where the fused instruction takes three. As volatile assembly they
 * stay apart and in the order written, whatever the flags: the scheduler would hoist loads until registers spill. */
GRADLET_INLINE float gradlet_times(float x, float y) {
    float product;
    __asm__ volatile("vmul.f32 %0, %1, %2" : "=t"(product) : "t"(x), "t"(y));
    return product;
}

GRADLET_INLINE float gradlet_plus(float x, float y) {
    __asm__ volatile("vadd.f32 %0, %0, %1" : "+t"(x) : "t"(y));
    return x;
}

GRADLET_INLINE float gradlet_minus(float x, float y) {
    __asm__ volatile("vsub.f32 %0, %1, %2" : "=t"(x) : "t"(x), "t"(y));
    return x;
}

/* Loads in a row overlap, so this keeps each from being put off until its value is needed. */
GRADLET_INLINE float gradlet_read(const float *p) {
    float x;
#ifdef __clang__ /* which gives a memory operand no offset */
    __asm__ volatile("" : "=t"(x) : "0"(*p));
#else
    __asm__ volatile("vldr %0, %1" : "=t"(x) : "Uv"(*p));
#endif
    return x;
}

/* The float that gradlet_peek saw. It moves to a float register here, and no earlier. */
GRADLET_INLINE float gradlet_peeked(uint32_t bits) {
    float x;
    __asm__ volatile("vmov %0, %1" : "=t"(x) : "r"(bits));
    return x;
}
#else
GRADLET_INLINE float gradlet_peeked(uint32_t bits) { return gradlet_from_bits(bits); }
GRADLET_INLINE float gradlet_read(const float *p) { return *p; }
#if defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1
GRADLET_INLINE float gradlet_times(float x, float y) { return gradlet_soft_product(x, y); }
#else
GRADLET_INLINE float gradlet_times(float x, float y) { return x * y; }
#endif
GRADLET_INLINE float gradlet_plus(float x, float y) { return x + y; }
GRADLET_INLINE float gradlet_minus(float x, float y) { return x - y; }
#endif

GRADLET_INLINE gradlet_quad gradlet_quad_of(float a, float b, float c, float d) {
    gradlet_quad q;
    q.a = a, q.b = b, q.c = c, q.d = d;
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_splat(float x) { return gradlet_quad_of(x, x, x, x); }

GRADLET_INLINE gradlet_quad gradlet_load_each(const float *a, const float *b, const float *c, const float *d,
        int offset, int lanes) {
    gradlet_quad q = gradlet_splat(gradlet_read(a + offset));
    if (lanes > 1) q.b = gradlet_read(b + offset);
    if (lanes > 2) q.c = gradlet_read(c + offset);
    if (lanes > 3) q.d = gradlet_read(d + offset);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_load(const float *p, int lanes) {
    return gradlet_load_each(p, p + 1, p + 2, p + 3, 0, lanes);
}

#define GRADLET_LOAD(p, offset, lanes) gradlet_load((p) + (offset), lanes)
#define GRADLET_READ_TWO(first, second, p, offset) \
    const float first = gradlet_read((p) + (offset)), second = gradlet_read((p) + (offset) + 1)

/* The addresses of four floats that lie `stride` apart. A load reaches 255 floats, so some share a register. */
typedef struct { const float *a, *b, *c, *d; } gradlet_strided;
#define GRADLET_FITS_TWO(stride) ((stride) < 240)
#define GRADLET_FITS_FOUR(stride) ((stride) < 80)

GRADLET_INLINE gradlet_strided gradlet_strided_at(const float *p, int stride, int lanes) {
    gradlet_strided at;
    at.a = p, at.b = p + (lanes > 1) * stride;
    at.c = p + (lanes > 2) * 2 * stride, at.d = p + (lanes > 3) * 3 * stride;
    return at;
}

GRADLET_INLINE gradlet_strided gradlet_strided_moved(gradlet_strided at, int floats, int stride, int lanes) {
    at.a += floats, at.b += floats, at.c += floats, at.d += floats;
    GRADLET_PIN(at.a);
    if (lanes > 1 && !GRADLET_FITS_TWO(stride)) GRADLET_PIN(at.b);
    if (lanes > 2 && !GRADLET_FITS_FOUR(stride)) GRADLET_PIN(at.c);
    if (lanes > 3 && !GRADLET_FITS_TWO(stride)) GRADLET_PIN(at.d);
    return at;
}

GRADLET_INLINE gradlet_quad gradlet_gather(gradlet_strided at, int offset, int stride, int lanes) {
    if (GRADLET_FITS_FOUR(stride)) at.c = at.a + 2 * stride;
    if (GRADLET_FITS_TWO(stride)) at.b = at.a + stride, at.d = at.c + stride;
    return gradlet_load_each(at.a, at.b, at.c, at.d, offset, lanes);
}

#define GRADLET_STRIDED gradlet_strided_at
#define GRADLET_GATHER gradlet_gather

GRADLET_INLINE void gradlet_put(float *p, gradlet_quad q, int lanes) {
    p[0] = q.a;
    if (lanes > 1) p[1] = q.b;
    if (lanes > 2) p[2] = q.c;
    if (lanes > 3) p[3] = q.d;
}

GRADLET_INLINE gradlet_quad gradlet_add(gradlet_quad sum, gradlet_quad q, int lanes) {
    sum.a = gradlet_plus(sum.a, q.a);
    if (lanes > 1) sum.b = gradlet_plus(sum.b, q.b);
    if (lanes > 2) sum.c = gradlet_plus(sum.c, q.c);
    if (lanes > 3) sum.d = gradlet_plus(sum.d, q.d);
    return sum;
}

/* sum + p * q. No product is used by the next instruction, which would stall, and three registers hold them all. */
GRADLET_INLINE gradlet_quad gradlet_mac_lanes(gradlet_quad sum, gradlet_quad p, gradlet_quad q, int lanes) {
    q.a = gradlet_times(p.a, q.a);
    if (lanes > 1) q.b = gradlet_times(p.b, q.b);
    if (lanes > 2) q.c = gradlet_times(p.c, q.c);
    sum.a = gradlet_plus(sum.a, q.a);
    if (lanes > 3) q.d = gradlet_times(p.d, q.d);
    if (lanes > 1) sum.b = gradlet_plus(sum.b, q.b);
    if (lanes > 2) sum.c = gradlet_plus(sum.c, q.c);
    if (lanes > 3) sum.d = gradlet_plus(sum.d, q.d);
    return sum;
}

GRADLET_INLINE gradlet_quad gradlet_mac(gradlet_quad sum, float x, gradlet_quad q, int lanes) {
    return gradlet_mac_lanes(sum, gradlet_splat(x), q, lanes);
}

/* Adds x * q to the floats at p, and returns the address that follows them. */
GRADLET_INLINE float *gradlet_mac_onto(float *p, float x, gradlet_quad q, int lanes) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    /* A store of several registers takes a cycle for each, and a store of one takes two. */
    if (lanes == 4) {
        __asm__ volatile("vldmia %0, {s0-s3}\n\t"
        "vmul.f32 s4, %1, %2\n\tvmul.f32 s5, %1, %3\n\tvadd.f32 s0, s0, s4\n\tvmul.f32 s4, %1, %4\n\t"
        "vadd.f32 s1, s1, s5\n\tvmul.f32 s5, %1, %5\n\tvadd.f32 s2, s2, s4\n\tvadd.f32 s3, s3, s5\n\t"
        "vstmia %0!, {s0-s3}"
        : "+r"(p) : "t"(x), "t"(q.a), "t"(q.b), "t"(q.c), "t"(q.d) : "s0", "s1", "s2", "s3", "s4", "s5", "memory");
        return p;
    }
#endif
    gradlet_put(p, gradlet_mac(GRADLET_LOAD(p, 0, lanes), x, q, lanes), lanes);
    return p + lanes;
}

GRADLET_INLINE gradlet_quad gradlet_mul(gradlet_quad p, gradlet_quad q, int lanes) {
    p.a = gradlet_times(p.a, q.a);
    if (lanes > 1) p.b = gradlet_times(p.b, q.b);
    if (lanes > 2) p.c = gradlet_times(p.c, q.c);
    if (lanes > 3) p.d = gradlet_times(p.d, q.d);
    return p;
}

GRADLET_INLINE gradlet_quad gradlet_scale(gradlet_quad q, float x, int lanes) {
    return gradlet_mul(q, gradlet_splat(x), lanes);
}

GRADLET_INLINE gradlet_quad gradlet_sub(gradlet_quad p, gradlet_quad q, int lanes) {
    p.a = gradlet_minus(p.a, q.a);
    if (lanes > 1) p.b = gradlet_minus(p.b, q.b);
    if (lanes > 2) p.c = gradlet_minus(p.c, q.c);
    if (lanes > 3) p.d = gradlet_minus(p.d, q.d);
    return p;
}

/* p / (sqrt(q) + x) */
GRADLET_INLINE gradlet_quad gradlet_over_root(gradlet_quad p, gradlet_quad q, float x, int lanes) {
    q = gradlet_add(gradlet_quad_of(gradlet_sqrt(q.a), gradlet_sqrt(q.b), gradlet_sqrt(q.c), gradlet_sqrt(q.d)),
        gradlet_splat(x), lanes);
    return gradlet_quad_of(p.a / q.a, p.b / q.b, p.c / q.c, p.d / q.d);
}

/* The sum of each quad's lanes. */
GRADLET_INLINE gradlet_quad gradlet_totals(gradlet_quad p, gradlet_quad q, gradlet_quad r, gradlet_quad s) {
    return gradlet_add(gradlet_add(gradlet_quad_of(p.a, q.a, r.a, s.a), gradlet_quad_of(p.b, q.b, r.b, s.b), 4),
                       gradlet_add(gradlet_quad_of(p.c, q.c, r.c, s.c), gradlet_quad_of(p.d, q.d, r.d, s.d), 4), 4);
}

/* For each lane, which of a series of candidates is the largest so far. */
typedef struct { uint32_t a, b, c, d; } gradlet_winners;

GRADLET_INLINE gradlet_winners gradlet_all_won_by(uint32_t number) {
    gradlet_winners winners;
    winners.a = winners.b = winners.c = winners.d = number;
    return winners;
}

/* The larger of each lane. Where that is the candidate's alone, its number goes into `winners`. */
GRADLET_INLINE gradlet_quad gradlet_contest(gradlet_quad best, gradlet_winners *winners, gradlet_quad candidate,
        uint32_t number) {
    if (candidate.a > best.a) best.a = gradlet_chosen(candidate.a), winners->a = number;
    if (candidate.b > best.b) best.b = gradlet_chosen(candidate.b), winners->b = number;
    if (candidate.c > best.c) best.c = gradlet_chosen(candidate.c), winners->c = number;
    if (candidate.d > best.d) best.d = gradlet_chosen(candidate.d), winners->d = number;
    return best;
}

GRADLET_INLINE gradlet_quad gradlet_larger(gradlet_quad best, gradlet_quad candidate) {
    gradlet_winners unused;
    return gradlet_contest(best, &unused, candidate, 0);
}

GRADLET_INLINE void gradlet_put_winners(uint8_t *p, gradlet_winners winners, int lanes) {
    p[0] = (uint8_t)winners.a;
    if (lanes > 1) p[1] = (uint8_t)winners.b;
    if (lanes > 2) p[2] = (uint8_t)winners.c;
    if (lanes > 3) p[3] = (uint8_t)winners.d;
}

/* ReLU goes by the sign bit, in a core register: that and the store from there take half as long as with floats. */
GRADLET_INLINE float gradlet_rectified(float x, float low) {
    if (!GRADLET_BY_BITS(low) || low != 0.0f) return gradlet_at_least(x, low);
    uint32_t bits = gradlet_bits(x) & ~(uint32_t)((int32_t)gradlet_bits(x) >> 31);
    GRADLET_IN_CORE(bits);
    return gradlet_from_bits(bits);
}

GRADLET_INLINE gradlet_quad gradlet_raise(gradlet_quad q, float low, int lanes) {
    q.a = gradlet_rectified(q.a, low);
    if (lanes > 1) q.b = gradlet_rectified(q.b, low);
    if (lanes > 2) q.c = gradlet_rectified(q.c, low);
    if (lanes > 3) q.d = gradlet_rectified(q.d, low);
    return q;
}

/* Likewise for an upper bound. Only the bits from it up to infinity's are replaced, so a NaN passes. */
GRADLET_INLINE float gradlet_capped(float x, float high) {
    if (!GRADLET_BY_BITS(high)) return gradlet_at_most(x, high);
    const uint32_t limit = gradlet_bits(high);
    uint32_t bits = gradlet_bits(x) - limit <= 0x7F800000u - limit ? limit : gradlet_bits(x);
    GRADLET_PIN(bits);
    return gradlet_from_bits(bits);
}

GRADLET_INLINE gradlet_quad gradlet_lower(gradlet_quad q, float high, int lanes) {
    q.a = gradlet_capped(q.a, high);
    if (lanes > 1) q.b = gradlet_capped(q.b, high);
    if (lanes > 2) q.c = gradlet_capped(q.c, high);
    if (lanes > 3) q.d = gradlet_capped(q.d, high);
    return q;
}

GRADLET_INLINE float gradlet_kept(float x, uint32_t keep) { return gradlet_from_bits(keep ? gradlet_bits(x) : 0u); }

/* The lanes of q where the gate is inside its bounds, or has a set bit; the others become zero. */
GRADLET_INLINE gradlet_quad gradlet_keep_inside(gradlet_quad q, const float *gate, float low, float high, int lanes) {
    q.a = gradlet_kept(q.a, gradlet_inside(gate[0], low, high));
    if (lanes > 1) q.b = gradlet_kept(q.b, gradlet_inside(gate[1], low, high));
    if (lanes > 2) q.c = gradlet_kept(q.c, gradlet_inside(gate[2], low, high));
    if (lanes > 3) q.d = gradlet_kept(q.d, gradlet_inside(gate[3], low, high));
    return q;
}

GRADLET_INLINE float gradlet_kept_by_bit(float x, uint32_t gate, int bit) {
    uint32_t bits = gradlet_bits(x) & (0u - (gate >> bit & 1u));
    GRADLET_PIN(bits);
    return gradlet_from_bits(bits);
}

GRADLET_INLINE gradlet_quad gradlet_keep_set(gradlet_quad q, uint32_t gate, int lanes) {
    q.a = gradlet_kept_by_bit(q.a, gate, 0);
    if (lanes > 1) q.b = gradlet_kept_by_bit(q.b, gate, 1);
    if (lanes > 2) q.c = gradlet_kept_by_bit(q.c, gate, 2);
    if (lanes > 3) q.d = gradlet_kept_by_bit(q.d, gate, 3);
    return q;
}

#endif
