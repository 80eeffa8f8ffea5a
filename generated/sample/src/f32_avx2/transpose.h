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

/* Blocks that follow each other along LANES rows of an array. Element j of row i belongs at
 * buffer[offsets[j] + i], and each block moves the buffer and the offsets on by their steps. */
typedef struct block_row {
    place array;
    real *buffer;
    const int64_t *offsets;
    int64_t stride, buffer_step, offsets_step;
} block_row;

INLINE place bytes_on(place p, int64_t bytes) { return (place){p.at + bytes, p.wide}; }

INLINE place opaque_place(place p)
{
    __asm__("" : "+r"(p.at));
    return p;
}

/* Loads whole blocks, and moves past them. */
INLINE void load_blocks_of(block_row *r, int64_t count, int wide)
{
    const int64_t bytes = opaque_index(r->stride * (int64_t)(wide ? sizeof(real) : sizeof(element)));
    const int64_t thrice = opaque_index(3 * bytes);
    const int64_t buffer_step = r->buffer_step, offsets_step = r->offsets_step, *offsets = r->offsets;
    place rows0 = {r->array.at, wide};
    real *buffer = r->buffer;
    for (; count > 0; count--, buffer += buffer_step, offsets += offsets_step) {
        vec block[LANES];
        const place rows4 = opaque_place(bytes_on(rows0, 4 * bytes));
        block[0] = read_vector(rows0);
        block[1] = read_vector(bytes_on(rows0, bytes));
        block[2] = read_vector(bytes_on(rows0, 2 * bytes));
        block[3] = read_vector(bytes_on(rows0, thrice));
        block[4] = read_vector(rows4);
        block[5] = read_vector(bytes_on(rows4, bytes));
        block[6] = read_vector(bytes_on(rows4, 2 * bytes));
        block[7] = read_vector(bytes_on(rows4, thrice));
        transpose(block);
        store(buffer + offsets[0], block[0]);
        store(buffer + offsets[1], block[1]);
        store(buffer + offsets[2], block[2]);
        store(buffer + offsets[3], block[3]);
        store(buffer + offsets[4], block[4]);
        store(buffer + offsets[5], block[5]);
        store(buffer + offsets[6], block[6]);
        store(buffer + offsets[7], block[7]);
        rows0 = opaque_place(advance(rows0, LANES));
    }
    r->array.at = rows0.at, r->buffer = buffer, r->offsets = offsets;
}

ROUTINE void load_blocks(block_row *r, int64_t count)
{
    if (is_wide(r->array))
        load_blocks_of(r, count, 1);
    else
        load_blocks_of(r, count, 0);
}

/* Stores whole blocks, and moves past them. */
INLINE void store_blocks_of(block_row *r, int64_t count, int wide)
{
    const int64_t bytes = opaque_index(r->stride * (int64_t)(wide ? sizeof(real) : sizeof(element)));
    const int64_t thrice = opaque_index(3 * bytes);
    const int64_t buffer_step = r->buffer_step, offsets_step = r->offsets_step, *offsets = r->offsets;
    place rows0 = {r->array.at, wide};
    real *buffer = r->buffer;
    for (; count > 0; count--, buffer += buffer_step, offsets += offsets_step) {
        vec block[LANES];
        const place rows4 = opaque_place(bytes_on(rows0, 4 * bytes));
        block[0] = load(buffer + offsets[0]);
        block[1] = load(buffer + offsets[1]);
        block[2] = load(buffer + offsets[2]);
        block[3] = load(buffer + offsets[3]);
        block[4] = load(buffer + offsets[4]);
        block[5] = load(buffer + offsets[5]);
        block[6] = load(buffer + offsets[6]);
        block[7] = load(buffer + offsets[7]);
        transpose(block);
        write_vector(rows0, block[0]);
        write_vector(bytes_on(rows0, bytes), block[1]);
        write_vector(bytes_on(rows0, 2 * bytes), block[2]);
        write_vector(bytes_on(rows0, thrice), block[3]);
        write_vector(rows4, block[4]);
        write_vector(bytes_on(rows4, bytes), block[5]);
        write_vector(bytes_on(rows4, 2 * bytes), block[6]);
        write_vector(bytes_on(rows4, thrice), block[7]);
        rows0 = opaque_place(advance(rows0, LANES));
    }
    r->array.at = rows0.at, r->buffer = buffer, r->offsets = offsets;
}

ROUTINE void store_blocks(block_row *r, int64_t count)
{
    if (is_wide(r->array))
        store_blocks_of(r, count, 1);
    else
        store_blocks_of(r, count, 0);
}

/* One block of fewer columns, for processors that have masks. */
INLINE void load_columns(block_row r, int columns)
{
    vec block[LANES];
    block[0] = read_some(advance(r.array, 0 * r.stride), columns);
    block[1] = read_some(advance(r.array, 1 * r.stride), columns);
    block[2] = read_some(advance(r.array, 2 * r.stride), columns);
    block[3] = read_some(advance(r.array, 3 * r.stride), columns);
    block[4] = read_some(advance(r.array, 4 * r.stride), columns);
    block[5] = read_some(advance(r.array, 5 * r.stride), columns);
    block[6] = read_some(advance(r.array, 6 * r.stride), columns);
    block[7] = read_some(advance(r.array, 7 * r.stride), columns);
    transpose(block);
    if (columns > 0) store(r.buffer + r.offsets[0], block[0]);
    if (columns > 1) store(r.buffer + r.offsets[1], block[1]);
    if (columns > 2) store(r.buffer + r.offsets[2], block[2]);
    if (columns > 3) store(r.buffer + r.offsets[3], block[3]);
    if (columns > 4) store(r.buffer + r.offsets[4], block[4]);
    if (columns > 5) store(r.buffer + r.offsets[5], block[5]);
    if (columns > 6) store(r.buffer + r.offsets[6], block[6]);
}

INLINE void store_columns(block_row r, int columns)
{
    vec block[LANES];
    block[0] = load(r.buffer + r.offsets[columns > 0 ? 0 : 0]);
    block[1] = load(r.buffer + r.offsets[columns > 1 ? 1 : 0]);
    block[2] = load(r.buffer + r.offsets[columns > 2 ? 2 : 0]);
    block[3] = load(r.buffer + r.offsets[columns > 3 ? 3 : 0]);
    block[4] = load(r.buffer + r.offsets[columns > 4 ? 4 : 0]);
    block[5] = load(r.buffer + r.offsets[columns > 5 ? 5 : 0]);
    block[6] = load(r.buffer + r.offsets[columns > 6 ? 6 : 0]);
    block[7] = load(r.buffer + r.offsets[columns > 7 ? 7 : 0]);
    transpose(block);
    write_some(advance(r.array, 0 * r.stride), block[0], columns);
    write_some(advance(r.array, 1 * r.stride), block[1], columns);
    write_some(advance(r.array, 2 * r.stride), block[2], columns);
    write_some(advance(r.array, 3 * r.stride), block[3], columns);
    write_some(advance(r.array, 4 * r.stride), block[4], columns);
    write_some(advance(r.array, 5 * r.stride), block[5], columns);
    write_some(advance(r.array, 6 * r.stride), block[6], columns);
    write_some(advance(r.array, 7 * r.stride), block[7], columns);
}
