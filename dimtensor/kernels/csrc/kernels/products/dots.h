/* How an instruction set multiplies a group of weight levels by a group of activation levels.
 *
 * It goes in steps. A step multiplies a vector of weights, whose lanes are outputs, by one 32-bit
 * word of activations, and adds the products within each lane. Every sum is exact.
 *
 *                        a word of activations    the sums
 *     with QUAD_DOTS     4 of 8 bits              32 bits
 *     without, int4      4 of 8 bits              two of 16 bits, which are added at the end
 *     without, int8      2 of 16 bits             32 bits
 *
 * In the last case, products of bytes would saturate, and avoiding that costs as much as 16 bits.
 * The weights keep their bias, so a sum starts at an offset that takes its share out again. */

#if defined(QUAD_DOTS)
INLINE bool takes_shorts(Format format) { return (void)format, false; }
#else
INLINE bool takes_shorts(Format format) { return format == AS_INT8; }
#endif

#if defined(SIGNED_DOTS)
INLINE bool keeps_bias(Format format) { return format == AS_INT4; }
#else
INLINE bool keeps_bias(Format format) { return (void)format, true; }
#endif

typedef uint16_t vshorts __attribute__((vector_size(sizeof(vec))));

INLINE int group_steps(Format format) { return takes_shorts(format) ? GROUP / 2 : GROUP / QUAD; }

/* How many steps one vector of the packed levels holds. */
INLINE int packed_steps(Format format) { return format == AS_INT4 || takes_shorts(format) ? 2 : 1; }

INLINE bool needs_unpacking(Format format) {
    return packed_steps(format) > 1 || !keeps_bias(format);
}

/* The weights of one of those steps. Shorts get inputs 0 and 2 of a quad, and then 1 and 3. */
INLINE vint unpack_step(vint packed, int step, const Format format) {
    if (format == AS_INT4)
        return (vint)((vshorts)packed >> 4 * step & 0x0f0f);
    if (takes_shorts(format))
        return (vint)(step ? (vshorts)packed >> 8 : (vshorts)packed & 0x00ff);
    return keeps_bias(format) ? packed : (vint)((vshorts)packed ^ 0x8080);
}

/* Stores a group of activation levels as the words of its steps. */
INLINE void store_steps(int32_t *words, const vint levels[GROUP / LANES], const Format format) {
#if !defined(QUAD_DOTS)
    if (takes_shorts(format)) {
        UNROLL for (int j = 0; j < GROUP / LANES; j++)
            v_store_shorts(words + j * LANES / 2, levels[j]);
        return;
    }
#endif
    (void)format;
    v_store_bytes(words, levels);
}

/* What each lane's sum starts at, for activation levels that add up to `total`. */
INLINE int32_t sum_offset(int32_t total, const Format format) {
    int32_t offset = keeps_bias(format) ? -level_bias(format) * total : 0;
#if !defined(QUAD_DOTS)
    /* The first of two short sums takes it all: it ends within GROUP * 8 * 127, which fits. */
    offset = format == AS_INT4 ? offset & 0xffff : offset;
#endif
    return offset;
}

INLINE vint add_step(vint sums, vint weights, vint activations, const Format format) {
#if defined(QUAD_DOTS)
    return (void)format, v_dot_quads(sums, weights, activations);
#else
    sums = format == AS_INT4 ? (vint)((vshorts)sums + (vshorts)v_dot_bytes(weights, activations))
                             : sums + v_dot_shorts(weights, activations);
    __asm__("" : "+v"(sums)); /* or gcc reorders the additions, and runs out of registers */
    return sums;
#endif
}

INLINE vec end_steps(vint sums, const Format format) {
#if !defined(QUAD_DOTS)
    sums = format == AS_INT4 ? v_dot_shorts(sums, v_set_int(0x00010001)) : sums;
#endif
    return (void)format, v_from_int(sums);
}
