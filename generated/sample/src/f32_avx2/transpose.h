/* Transposing LANES by LANES blocks in registers, which is all that channels-first costs. */

INLINE void transpose(vec *block)
{
    const vec a0 = block[0];
    const vec a1 = block[1];
    const vec a2 = block[2];
    const vec a3 = block[3];
    const vec a4 = block[4];
    const vec a5 = block[5];
    const vec a6 = block[6];
    const vec a7 = block[7];
    const vec b0 = zip_low(a0, a2);
    const vec b1 = zip_high(a0, a2);
    const vec b2 = zip_low(a1, a3);
    const vec b3 = zip_high(a1, a3);
    const vec b4 = zip_low(a4, a6);
    const vec b5 = zip_high(a4, a6);
    const vec b6 = zip_low(a5, a7);
    const vec b7 = zip_high(a5, a7);
    const vec c0 = zip_low(b0, b2);
    const vec c1 = zip_high(b0, b2);
    const vec c2 = zip_low(b1, b3);
    const vec c3 = zip_high(b1, b3);
    const vec c4 = zip_low(b4, b6);
    const vec c5 = zip_high(b4, b6);
    const vec c6 = zip_low(b5, b7);
    const vec c7 = zip_high(b5, b7);
    const vec d0 = even_parts(c0, c4);
    const vec d1 = even_parts(c1, c5);
    const vec d2 = even_parts(c2, c6);
    const vec d3 = even_parts(c3, c7);
    const vec d4 = odd_parts(c0, c4);
    const vec d5 = odd_parts(c1, c5);
    const vec d6 = odd_parts(c2, c6);
    const vec d7 = odd_parts(c3, c7);
    block[0] = d0;
    block[1] = d1;
    block[2] = d2;
    block[3] = d3;
    block[4] = d4;
    block[5] = d5;
    block[6] = d6;
    block[7] = d7;
}

ROUTINE void transpose_in_memory(vec *block) { transpose(block); }

/* buffer[offsets[j] + i] = array[i*stride + j], for i < LANES and j < columns */
INLINE void load_transposed(place array, int64_t stride, real *buffer, const int64_t *offsets, int columns)
{
    vec block[LANES];
    block[0] = read_up_to(advance(array, 0 * stride), columns);
    block[1] = read_up_to(advance(array, 1 * stride), columns);
    block[2] = read_up_to(advance(array, 2 * stride), columns);
    block[3] = read_up_to(advance(array, 3 * stride), columns);
    block[4] = read_up_to(advance(array, 4 * stride), columns);
    block[5] = read_up_to(advance(array, 5 * stride), columns);
    block[6] = read_up_to(advance(array, 6 * stride), columns);
    block[7] = read_up_to(advance(array, 7 * stride), columns);
    transpose(block);
    if (columns > 0) store(buffer + offsets[0], block[0]);
    if (columns > 1) store(buffer + offsets[1], block[1]);
    if (columns > 2) store(buffer + offsets[2], block[2]);
    if (columns > 3) store(buffer + offsets[3], block[3]);
    if (columns > 4) store(buffer + offsets[4], block[4]);
    if (columns > 5) store(buffer + offsets[5], block[5]);
    if (columns > 6) store(buffer + offsets[6], block[6]);
    if (columns > 7) store(buffer + offsets[7], block[7]);
}

/* array[i*stride + j] = buffer[offsets[j] + i], for i < LANES and j < columns */
INLINE void store_transposed(place array, int64_t stride, const real *buffer, const int64_t *offsets, int columns)
{
    vec block[LANES];
    block[0] = load(buffer + offsets[columns > 0 ? 0 : 0]);
    block[1] = load(buffer + offsets[columns > 1 ? 1 : 0]);
    block[2] = load(buffer + offsets[columns > 2 ? 2 : 0]);
    block[3] = load(buffer + offsets[columns > 3 ? 3 : 0]);
    block[4] = load(buffer + offsets[columns > 4 ? 4 : 0]);
    block[5] = load(buffer + offsets[columns > 5 ? 5 : 0]);
    block[6] = load(buffer + offsets[columns > 6 ? 6 : 0]);
    block[7] = load(buffer + offsets[columns > 7 ? 7 : 0]);
    transpose(block);
    write_up_to(advance(array, 0 * stride), block[0], columns);
    write_up_to(advance(array, 1 * stride), block[1], columns);
    write_up_to(advance(array, 2 * stride), block[2], columns);
    write_up_to(advance(array, 3 * stride), block[3], columns);
    write_up_to(advance(array, 4 * stride), block[4], columns);
    write_up_to(advance(array, 5 * stride), block[5], columns);
    write_up_to(advance(array, 6 * stride), block[6], columns);
    write_up_to(advance(array, 7 * stride), block[7], columns);
}
