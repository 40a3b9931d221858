/* SPDX-License-Identifier: MIT */
/* SHA-256 (FIPS 180-4) of a short message, a byte at a time. It is small, and slow. */
#ifndef GRADLET_SHA256_H
#define GRADLET_SHA256_H

#include "gradlet_math.h"

typedef struct {
    gradlet_word sum[8], work[8], block[64], count;
} gradlet_sha256;

GRADLET_INLINE void gradlet_sha256_start(gradlet_sha256 *hash) {
    static const uint32_t first[8] = {
        0x6A09E667u, 0xBB67AE85u, 0x3C6EF372u, 0xA54FF53Au, 0x510E527Fu, 0x9B05688Cu, 0x1F83D9ABu, 0x5BE0CD19u,
    };
    memcpy(hash->sum, first, sizeof first);
    hash->count = 0;
}

GRADLET_INLINE uint32_t gradlet_turned(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

GRADLET_ONCE void gradlet_sha256_add(gradlet_sha256 *hash, uint32_t byte) {
    static const uint32_t roots[64] = {
        0x428A2F98u, 0x71374491u, 0xB5C0FBCFu, 0xE9B5DBA5u, 0x3956C25Bu, 0x59F111F1u, 0x923F82A4u, 0xAB1C5ED5u,
        0xD807AA98u, 0x12835B01u, 0x243185BEu, 0x550C7DC3u, 0x72BE5D74u, 0x80DEB1FEu, 0x9BDC06A7u, 0xC19BF174u,
        0xE49B69C1u, 0xEFBE4786u, 0x0FC19DC6u, 0x240CA1CCu, 0x2DE92C6Fu, 0x4A7484AAu, 0x5CB0A9DCu, 0x76F988DAu,
        0x983E5152u, 0xA831C66Du, 0xB00327C8u, 0xBF597FC7u, 0xC6E00BF3u, 0xD5A79147u, 0x06CA6351u, 0x14292967u,
        0x27B70A85u, 0x2E1B2138u, 0x4D2C6DFCu, 0x53380D13u, 0x650A7354u, 0x766A0ABBu, 0x81C2C92Eu, 0x92722C85u,
        0xA2BFE8A1u, 0xA81A664Bu, 0xC24B8B70u, 0xC76C51A3u, 0xD192E819u, 0xD6990624u, 0xF40E3585u, 0x106AA070u,
        0x19A4C116u, 0x1E376C08u, 0x2748774Cu, 0x34B0BCB5u, 0x391C0CB3u, 0x4ED8AA4Au, 0x5B9CCA4Fu, 0x682E6FF3u,
        0x748F82EEu, 0x78A5636Fu, 0x84C87814u, 0x8CC70208u, 0x90BEFFFAu, 0xA4506CEBu, 0xBEF9A3F7u, 0xC67178F2u,
    };
    gradlet_word *const w = hash->block, *const v = hash->work;
    w[hash->count / 4 % 16] = w[hash->count / 4 % 16] << 8 | (byte & 0xFF);
    if (++hash->count % 64) return;
    memcpy(v, hash->sum, sizeof hash->sum);
    GRADLET_AS_WRITTEN for (int t = 0; t < 64; t++) {
        if (t >= 16) {
            w[t] = w[t - 16] + (gradlet_turned(w[t - 15], 7) ^ gradlet_turned(w[t - 15], 18) ^ w[t - 15] >> 3) +
                   w[t - 7] + (gradlet_turned(w[t - 2], 17) ^ gradlet_turned(w[t - 2], 19) ^ w[t - 2] >> 10);
        }
        const uint32_t one = (gradlet_turned(v[4], 6) ^ gradlet_turned(v[4], 11) ^ gradlet_turned(v[4], 25)) +
                             ((v[4] & v[5]) ^ (~v[4] & v[6])) + v[7] + roots[t] + w[t];
        const uint32_t two = (gradlet_turned(v[0], 2) ^ gradlet_turned(v[0], 13) ^ gradlet_turned(v[0], 22)) +
                             ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
        memmove(v + 1, v, 7 * sizeof *v);
        v[0] = one + two, v[4] += one;
    }
    GRADLET_AS_WRITTEN for (int i = 0; i < 8; i++) hash->sum[i] += v[i];
}

/* Ends the message, and says whether its digest starts with these bytes. */
GRADLET_INLINE int gradlet_sha256_gives(gradlet_sha256 *hash, const uint8_t *digest, uint32_t count) {
    const uint32_t bits = 8 * hash->count;
    gradlet_sha256_add(hash, 0x80);
    while (hash->count % 64 != 56) gradlet_sha256_add(hash, 0);
    for (int shift = 56; hash->count % 64; shift -= 8) gradlet_sha256_add(hash, shift < 32 ? bits >> shift : 0);
    while (count && digest[count - 1] == (uint8_t)(hash->sum[(count - 1) / 4] >> 8 * (3 - (count - 1) % 4))) count--;
    return !count;
}

#endif
