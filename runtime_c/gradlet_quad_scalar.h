/* gradlet_quad.h in plain C, for cores without Helium and for the PC. */
#if !GRADLET_QUAD_IS_HELIUM && !defined(GRADLET_QUAD_SCALAR_H)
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
#else
GRADLET_INLINE float gradlet_times(float x, float y) { return x * y; }
GRADLET_INLINE float gradlet_plus(float x, float y) { return x + y; }
#endif

GRADLET_INLINE gradlet_quad gradlet_quad_of(float a, float b, float c, float d) {
    gradlet_quad q;
    q.a = a, q.b = b, q.c = c, q.d = d;
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_splat(float x) { return gradlet_quad_of(x, x, x, x); }

GRADLET_INLINE gradlet_quad gradlet_load_apart(const float *p, int stride, int lanes) {
    return gradlet_quad_of(p[0], lanes > 1 ? p[stride] : 0.0f, lanes > 2 ? p[2 * stride] : 0.0f, lanes > 3 ? p[3 * stride] : 0.0f);
}

#define GRADLET_LOAD(p, offset, lanes) gradlet_load_apart((p) + (offset), 1, lanes)

/* The addresses of four floats that lie `stride` apart. */
typedef const float *gradlet_comb;
#define GRADLET_COMB(p, stride, lanes) (p)
#define GRADLET_GATHER(comb, offset, stride, lanes) gradlet_load_apart((comb) + (offset), stride, lanes)
GRADLET_INLINE gradlet_comb gradlet_comb_moved(gradlet_comb comb, int floats) { return comb + floats; }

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

GRADLET_INLINE gradlet_quad gradlet_scale(gradlet_quad q, float x) { return gradlet_quad_of(q.a * x, q.b * x, q.c * x, q.d * x); }
GRADLET_INLINE float gradlet_total(gradlet_quad q) { return (q.a + q.b) + (q.c + q.d); }

GRADLET_INLINE gradlet_quad gradlet_raise(gradlet_quad q, float low) {
    return gradlet_quad_of(gradlet_rectified(q.a, low), gradlet_rectified(q.b, low), gradlet_rectified(q.c, low), gradlet_rectified(q.d, low));
}

GRADLET_INLINE gradlet_quad gradlet_lower(gradlet_quad q, float high) {
    return gradlet_quad_of(gradlet_at_most(q.a, high), gradlet_at_most(q.b, high), gradlet_at_most(q.c, high), gradlet_at_most(q.d, high));
}

/* The lanes of q where `gate` is above `low`, below `high`, or has a set bit; the others become zero. */
GRADLET_INLINE gradlet_quad gradlet_keep_above(gradlet_quad q, gradlet_quad gate, float low) {
    return gradlet_quad_of(gradlet_kept(q.a, gradlet_above(gate.a, low)), gradlet_kept(q.b, gradlet_above(gate.b, low)),
                           gradlet_kept(q.c, gradlet_above(gate.c, low)), gradlet_kept(q.d, gradlet_above(gate.d, low)));
}

GRADLET_INLINE gradlet_quad gradlet_keep_below(gradlet_quad q, gradlet_quad gate, float high) {
    return gradlet_quad_of(gradlet_kept(q.a, gradlet_below(gate.a, high)), gradlet_kept(q.b, gradlet_below(gate.b, high)),
                           gradlet_kept(q.c, gradlet_below(gate.c, high)), gradlet_kept(q.d, gradlet_below(gate.d, high)));
}

GRADLET_INLINE gradlet_quad gradlet_keep_set(gradlet_quad q, uint32_t gate) {
    return gradlet_quad_of(gradlet_kept(q.a, gate & 1u), gradlet_kept(q.b, gate >> 1 & 1u),
                           gradlet_kept(q.c, gate >> 2 & 1u), gradlet_kept(q.d, gate >> 3 & 1u));
}

#endif
