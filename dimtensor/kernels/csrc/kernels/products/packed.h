/* The layout of a packed weight matrix.
 *
 * A matrix [outputs][inputs] is cut into panels of PANEL outputs, the last padded with zeros, and
 * each panel is transposed. The packed array is bytes, [panels][bytes of a panel]. A panel is
 *
 *     float32, bfloat16, float16:   [inputs][PANEL] weights
 *     int8, int4:                   for each GROUP inputs, the last padded, [PANEL] bfloat16 scales
 *                                   and then the levels; a weight is its level times its scale
 *
 * so a product reads the whole matrix front to back. A dot product instruction takes a QUAD of one
 * output's inputs in each 32-bit lane, and wants them unsigned. So a group's levels, each plus its
 * format's bias, are
 *
 *     int8:   [GROUP / QUAD][PANEL][QUAD] bytes
 *     int4:   [GROUP / QUAD / 2][PANEL][QUAD] bytes, with a quad in the low halves and the next
 *             quad in the high ones */

typedef enum { AS_FLOAT32, AS_BFLOAT16, AS_FLOAT16, AS_INT8, AS_INT4, FORMATS } Format;

enum { GROUP = 32, QUAD = 4, SCALES_BYTES = PANEL * sizeof(uint16_t) };

INLINE bool has_levels(Format format) { return format == AS_INT8 || format == AS_INT4; }

INLINE int weight_bits(Format format) {
    return format == AS_FLOAT32 ? 32 : format == AS_INT8 ? 8 : format == AS_INT4 ? 4 : 16;
}

/* Of a weight outside the packed matrix, where levels are float32. */
INLINE isize plain_bytes(Format format) { return weight_bits(format) == 16 ? 2 : 4; }

INLINE int level_bias(Format format) { return 1 << (weight_bits(format) - 1); }
INLINE unsigned level_mask(Format format) { return 2u * level_bias(format) - 1; }

/* The bytes that the first `inputs` inputs of a panel take. */
INLINE isize panel_bytes(Format format, isize inputs) {
    const isize input_bytes = PANEL * weight_bits(format) / 8;
    return has_levels(format) ? ceil_div(inputs, GROUP) * (SCALES_BYTES + GROUP * input_bytes)
                              : inputs * input_bytes;
}

static Status check_packed(const Array *packed, int64_t format, isize outputs, isize inputs) {
    REQUIRE(format >= 0 && format < FORMATS, "unknown weight format");
    REQUIRE(packed->rank == 2 && outputs >= 0 && packed->rows == ceil_div(outputs, PANEL) &&
                inputs <= PTRDIFF_MAX / (8 * PANEL) && packed->cols == panel_bytes(format, inputs),
            "the sizes do not fit the packed matrix");
    REQUIRE((uintptr_t)packed->data % sizeof(float) == 0, "the packed matrix is misaligned");
    return DONE;
}

/* Where the group of inputs from `input`, a multiple of GROUP, starts. */
INLINE char *group_at(const Array *packed, Format format, isize panel, isize input) {
    return (char *)packed->data + panel * packed->cols + panel_bytes(format, input);
}

/* Where in its group the 32 bits lie that hold input `k` of output `lane`, and where in those. */
INLINE isize word_offset(isize lane, isize k, const Format format) {
    return SCALES_BYTES + (k / (32 / weight_bits(format)) * PANEL + lane) * QUAD;
}
INLINE int level_shift(isize k, const Format format) {
    return (int)(k % QUAD * 8 + (format == AS_INT4 ? k / QUAD % 2 * 4 : 0));
}

INLINE int level_at(const char *group, isize lane, isize k, const Format format) {
    uint32_t word = *(const uint32_t *)(group + word_offset(lane, k, format));
    return (int)(word >> level_shift(k, format) & level_mask(format)) - level_bias(format);
}

INLINE float scale_at(const char *group, isize lane) {
    uint32_t bits = (uint32_t)((const uint16_t *)group)[lane] << 16;
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

INLINE vec load_scales(const char *group, int j) {
    return v_load_bfloat16(group + j * LANES * sizeof(uint16_t));
}

/* Vector `j` of the group's input `k`, as floats. */
INLINE vec load_weights(const char *group, isize k, int j, const Format format) {
    if (has_levels(format)) {
        vbits words = (vbits)v_load((const float *)(group + word_offset(j * LANES, k, format)));
        vint biased = (vint)(words >> level_shift(k, format) & level_mask(format));
        return v_from_int(biased - level_bias(format)) * load_scales(group, j);
    }
    const char *p = group + (k * PANEL + j * LANES) * plain_bytes(format);
    return format == AS_FLOAT32    ? v_load((const float *)p)
           : format == AS_BFLOAT16 ? v_load_bfloat16(p)
                                   : v_load_float16(p);
}

/* These call an INLINE function with the format as a last argument that is a constant. */
#define WITH_LEVELS(format, function, ...)               \
    switch (format) {                                    \
    case AS_INT4: function(__VA_ARGS__, AS_INT4); break; \
    default: function(__VA_ARGS__, AS_INT8);             \
    }
#define WITH_FLOATS(format, function, ...)                       \
    switch (format) {                                            \
    case AS_BFLOAT16: function(__VA_ARGS__, AS_BFLOAT16); break; \
    case AS_FLOAT16: function(__VA_ARGS__, AS_FLOAT16); break;   \
    default: function(__VA_ARGS__, AS_FLOAT32);                  \
    }
#define WITH_FORMAT(format, ...)         \
    if (has_levels(format)) {            \
        WITH_LEVELS(format, __VA_ARGS__) \
    } else {                             \
        WITH_FLOATS(format, __VA_ARGS__) \
    }
