/* gradlet_quad.h for Helium. It is assembly because GCC 12 spends an instruction on the address of each intrinsic load. */
#if GRADLET_QUAD_IS_HELIUM && !defined(GRADLET_QUAD_HELIUM_H)
#define GRADLET_QUAD_HELIUM_H

typedef float gradlet_quad __attribute__((vector_size(16)));
typedef uint32_t gradlet_comb __attribute__((vector_size(16)));

#ifdef __clang__
#define GRADLET_PREDICATE "vpr"
#else
#define GRADLET_PREDICATE "p0"
#endif

/* An instruction holds an offset of up to 127 floats. */
#define GRADLET_FAR(offset) ((offset) / 128 * 128)
#define GRADLET_NEAR_BYTES(offset) ((offset) % 128 * 4)

GRADLET_INLINE gradlet_quad gradlet_splat(float x) {
    gradlet_quad q;
    __asm__ volatile("vdup.32 %q0, %1" : "=w"(q) : "r"(x));
    return q;
}

#define GRADLET_LOAD(p, offset, lanes) __extension__({ \
    gradlet_quad loaded; \
    if ((lanes) == 4) __asm__ volatile("vldrw.u32 %q0, [%1, %2]" : "=w"(loaded) \
        : "r"((p) + GRADLET_FAR(offset)), "i"(GRADLET_NEAR_BYTES(offset)) : "memory"); \
    else __asm__ volatile("vctp.32 %3\n\tvpst\n\tvldrwt.u32 %q0, [%1, %2]" : "=w"(loaded) \
        : "r"((p) + GRADLET_FAR(offset)), "i"(GRADLET_NEAR_BYTES(offset)), "r"(lanes) : "memory", GRADLET_PREDICATE); \
    loaded; })

GRADLET_INLINE gradlet_comb gradlet_comb_plus(gradlet_comb comb, uint32_t bytes) {
    __asm__ volatile("vadd.i32 %q0, %q0, %1" : "+w"(comb) : "r"(bytes));
    return comb;
}

GRADLET_INLINE gradlet_comb gradlet_comb_moved(gradlet_comb comb, int floats) {
    return floats ? gradlet_comb_plus(comb, (uint32_t)floats * 4u) : comb;
}

/* Lanes that do not matter repeat the first address. */
#define GRADLET_COMB(p, stride, lanes) gradlet_comb_plus( \
    (gradlet_comb){0, ((lanes) > 1) * 4 * (stride), ((lanes) > 2) * 8 * (stride), ((lanes) > 3) * 12 * (stride)}, (uint32_t)(p))

#define GRADLET_GATHER(comb, offset, stride, lanes) __extension__({ \
    gradlet_quad gathered; \
    __asm__ volatile("vldrw.u32 %q0, [%q1, %2]" : "=&w"(gathered) \
        : "w"(gradlet_comb_moved(comb, GRADLET_FAR(offset))), "i"(GRADLET_NEAR_BYTES(offset)) : "memory"); \
    gathered; })

GRADLET_INLINE void gradlet_put(float *p, gradlet_quad q, int lanes) {
    if (lanes == 4) __asm__ volatile("vstrw.32 %q0, [%1]" : : "w"(q), "r"(p) : "memory");
    else __asm__ volatile("vctp.32 %2\n\tvpst\n\tvstrwt.32 %q0, [%1]" : : "w"(q), "r"(p), "r"(lanes) : "memory", GRADLET_PREDICATE);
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

GRADLET_INLINE gradlet_quad gradlet_scale(gradlet_quad q, float x) {
    __asm__ volatile("vmul.f32 %q0, %q0, %1" : "+w"(q) : "r"(x));
    return q;
}

GRADLET_INLINE float gradlet_total(gradlet_quad q) { return (q[0] + q[1]) + (q[2] + q[3]); }

/* A comparison with NaN is neither "ge" nor "gt", and both "lt" and "le". So a NaN in q passes the clamps. */
GRADLET_INLINE gradlet_quad gradlet_raise(gradlet_quad q, float low) {
    gradlet_quad bound = gradlet_splat(low);
    __asm__ volatile("vpt.f32 gt, %q1, %q0\n\tvmovt %q0, %q1" : "+w"(q) : "w"(bound) : GRADLET_PREDICATE);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_lower(gradlet_quad q, float high) {
    __asm__ volatile("vpt.f32 gt, %q0, %1\n\tvdupt.32 %q0, %1" : "+w"(q) : "r"(high) : GRADLET_PREDICATE);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_above(gradlet_quad q, gradlet_quad gate, float low) {
    __asm__ volatile("vpt.f32 le, %q1, %2\n\tvmovt.i32 %q0, #0" : "+w"(q) : "w"(gate), "r"(low) : GRADLET_PREDICATE);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_below(gradlet_quad q, gradlet_quad gate, float high) {
    __asm__ volatile("vpt.f32 ge, %q1, %2\n\tvmovt.i32 %q0, #0" : "+w"(q) : "w"(gate), "r"(high) : GRADLET_PREDICATE);
    return q;
}

GRADLET_INLINE gradlet_quad gradlet_keep_set(gradlet_quad q, uint32_t gate) {
    static const uint16_t cleared_bytes[16] = {0xFFFF, 0xFFF0, 0xFF0F, 0xFF00, 0xF0FF, 0xF0F0, 0xF00F, 0xF000,
                                               0x0FFF, 0x0FF0, 0x0F0F, 0x0F00, 0x00FF, 0x00F0, 0x000F, 0x0000};
    __asm__ volatile("vmsr p0, %1\n\tvpst\n\tvmovt.i32 %q0, #0" : "+w"(q) : "r"((uint32_t)cleared_bytes[gate & 15u]) : GRADLET_PREDICATE);
    return q;
}

#endif
