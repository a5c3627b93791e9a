/* The layout of a packed weight matrix.
 *
 * A matrix [outputs][inputs] is cut into panels of PANEL outputs, the last padded with zeros, and
 * each panel is transposed. The packed array is bytes, [panels][bytes of a panel]. A panel is
 *
 *     float32, bfloat16, float16:   [inputs][PANEL] weights
 *     int8:                         for each GROUP inputs, [PANEL] bfloat16 scales and then
 *                                   [GROUP][PANEL] int8; a weight is its int8 times its scale
 *
 * so a product reads the whole matrix front to back. */

typedef enum { AS_FLOAT32, AS_BFLOAT16, AS_FLOAT16, AS_INT8, FORMATS } Format;

enum { GROUP = 32, SCALES_BYTES = PANEL * sizeof(uint16_t), INT8_LIMIT = 127 };

INLINE isize weight_bytes(Format format) {
    return format == AS_FLOAT32 ? 4 : format == AS_INT8 ? 1 : 2;
}

INLINE isize scales_bytes(Format format) { return format == AS_INT8 ? SCALES_BYTES : 0; }

/* The bytes that the first `inputs` inputs of a panel take. */
INLINE isize panel_bytes(Format format, isize inputs) {
    return inputs * PANEL * weight_bytes(format) + ceil_div(inputs, GROUP) * scales_bytes(format);
}

static Status check_packed(const Array *packed, int64_t format, isize outputs, isize inputs) {
    REQUIRE(format >= 0 && format < FORMATS, "unknown weight format");
    REQUIRE(packed->rank == 2 && outputs >= 0 && packed->rows == ceil_div(outputs, PANEL) &&
                inputs <= packed->cols / PANEL && inputs <= PTRDIFF_MAX / (8 * PANEL) &&
                packed->cols == panel_bytes(format, inputs),
            "the sizes do not fit the packed matrix");
    REQUIRE((uintptr_t)packed->data % sizeof(float) == 0, "the packed matrix is misaligned");
    return DONE;
}

/* Where the group of inputs from `input`, a multiple of GROUP, starts. */
INLINE char *group_at(const Array *packed, Format format, isize panel, isize input) {
    return (char *)packed->data + panel * packed->cols + panel_bytes(format, input);
}

/* Vector `j` of the group's input `k`, widened, but not yet scaled. */
INLINE vec load_weights(const char *group, isize k, int j, const Format format) {
    const char *p = group + scales_bytes(format) + (k * PANEL + j * LANES) * weight_bytes(format);
    return format == AS_FLOAT32    ? v_load((const float *)p)
           : format == AS_BFLOAT16 ? v_load_bfloat16(p)
           : format == AS_FLOAT16  ? v_load_float16(p)
                                   : v_load_int8(p);
}

INLINE vec load_scales(const char *group, int j) {
    return v_load_bfloat16(group + j * LANES * sizeof(uint16_t));
}

/* Calls an INLINE function with the format as a last argument that is a constant. */
#define WITH_FORMAT(format, function, ...)                       \
    switch (format) {                                            \
    case AS_BFLOAT16: function(__VA_ARGS__, AS_BFLOAT16); break; \
    case AS_FLOAT16: function(__VA_ARGS__, AS_FLOAT16); break;   \
    case AS_INT8: function(__VA_ARGS__, AS_INT8); break;         \
    default: function(__VA_ARGS__, AS_FLOAT32);                  \
    }
