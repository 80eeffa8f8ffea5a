/* Transposing LANES by LANES blocks in registers, which is all that channels-first costs. */
#ifndef SAMPLE_MICRO_TRANSPOSE_H
#define SAMPLE_MICRO_TRANSPOSE_H

#include "elements.h"

INLINE void transpose(vec *block)
{
    const vec a0 = block[0], a1 = block[1], a2 = block[2], a3 = block[3];
    const vec a4 = block[4], a5 = block[5], a6 = block[6], a7 = block[7];
    const vec b0 = zip_low(a0, a2), b1 = zip_high(a0, a2), b2 = zip_low(a1, a3), b3 = zip_high(a1, a3);
    const vec b4 = zip_low(a4, a6), b5 = zip_high(a4, a6), b6 = zip_low(a5, a7), b7 = zip_high(a5, a7);
    const vec c0 = zip_low(b0, b2), c1 = zip_high(b0, b2), c2 = zip_low(b1, b3), c3 = zip_high(b1, b3);
    const vec c4 = zip_low(b4, b6), c5 = zip_high(b4, b6), c6 = zip_low(b5, b7), c7 = zip_high(b5, b7);
    const vec d0 = even_parts(c0, c4), d1 = even_parts(c1, c5), d2 = even_parts(c2, c6), d3 = even_parts(c3, c7);
    const vec d4 = odd_parts(c0, c4), d5 = odd_parts(c1, c5), d6 = odd_parts(c2, c6), d7 = odd_parts(c3, c7);
    block[0] = d0; block[1] = d1; block[2] = d2; block[3] = d3;
    block[4] = d4; block[5] = d5; block[6] = d6; block[7] = d7;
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
        block[0] = read_vector(rows0); block[1] = read_vector(bytes_on(rows0, bytes));
        block[2] = read_vector(bytes_on(rows0, 2 * bytes)); block[3] = read_vector(bytes_on(rows0, thrice));
        block[4] = read_vector(rows4); block[5] = read_vector(bytes_on(rows4, bytes));
        block[6] = read_vector(bytes_on(rows4, 2 * bytes)); block[7] = read_vector(bytes_on(rows4, thrice));
        will_write(buffer + offsets[0]); will_write(buffer + offsets[1]); will_write(buffer + offsets[2]); will_write(buffer + offsets[3]);
        will_write(buffer + offsets[4]); will_write(buffer + offsets[5]); will_write(buffer + offsets[6]); will_write(buffer + offsets[7]);
        transpose(block);
        store(buffer + offsets[0], block[0]); store(buffer + offsets[1], block[1]);
        store(buffer + offsets[2], block[2]); store(buffer + offsets[3], block[3]);
        store(buffer + offsets[4], block[4]); store(buffer + offsets[5], block[5]);
        store(buffer + offsets[6], block[6]); store(buffer + offsets[7], block[7]);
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
        block[0] = load(buffer + offsets[0]); block[1] = load(buffer + offsets[1]);
        block[2] = load(buffer + offsets[2]); block[3] = load(buffer + offsets[3]);
        block[4] = load(buffer + offsets[4]); block[5] = load(buffer + offsets[5]);
        block[6] = load(buffer + offsets[6]); block[7] = load(buffer + offsets[7]);
        will_write(rows0.at); will_write(bytes_on(rows0, bytes).at); will_write(bytes_on(rows0, 2 * bytes).at); will_write(bytes_on(rows0, thrice).at);
        will_write(rows4.at); will_write(bytes_on(rows4, bytes).at); will_write(bytes_on(rows4, 2 * bytes).at); will_write(bytes_on(rows4, thrice).at);
        transpose(block);
        write_vector(rows0, block[0]); write_vector(bytes_on(rows0, bytes), block[1]);
        write_vector(bytes_on(rows0, 2 * bytes), block[2]); write_vector(bytes_on(rows0, thrice), block[3]);
        write_vector(rows4, block[4]); write_vector(bytes_on(rows4, bytes), block[5]);
        write_vector(bytes_on(rows4, 2 * bytes), block[6]); write_vector(bytes_on(rows4, thrice), block[7]);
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
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        block[i] = read_some(advance(r.array, i * r.stride), columns);
    transpose(block);
#pragma GCC unroll 16
    for (int j = 0; j < LANES - 1; j++)
        if (j < columns)
            will_write(r.buffer + r.offsets[j]), store(r.buffer + r.offsets[j], block[j]);
}

INLINE void store_columns(block_row r, int columns)
{
    vec block[LANES];
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        block[j] = load(r.buffer + r.offsets[j < columns ? j : 0]);
    transpose(block);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        will_write(advance(r.array, i * r.stride).at), write_some(advance(r.array, i * r.stride), block[i], columns);
}

/* Rows of a few elements that follow each other without a gap are dealt into columns by far fewer shuffles. */
enum { LONGEST_DEALT = LANES > 4 ? 4 : 0 };

/* Moves `count` blocks of LANES such rows. */
typedef void deal(place array, real *buffer, const int64_t *offsets, int64_t count);

static void load_rows_of_2(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 2 * LANES)) {
        const vec v0 = read_vector(advance(array, 0 * LANES)), v1 = read_vector(advance(array, 1 * LANES));
        will_write(buffer + offsets[0]); will_write(buffer + offsets[1]);
        store(buffer + offsets[0], SHUFFLE(v0, v1, 0, 2, 4, 6, 8, 10, 12, 14));
        store(buffer + offsets[1], SHUFFLE(v0, v1, 1, 3, 5, 7, 9, 11, 13, 15));
    }
}

static void store_rows_of_2(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 2 * LANES)) {
        const vec v0 = load(buffer + offsets[0]), v1 = load(buffer + offsets[1]);
        write_vector(advance(array, 0 * LANES), SHUFFLE(v0, v1, 0, 8, 1, 9, 2, 10, 3, 11));
        write_vector(advance(array, 1 * LANES), SHUFFLE(v0, v1, 4, 12, 5, 13, 6, 14, 7, 15));
    }
}

static void load_rows_of_3(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 3 * LANES)) {
        const vec v0 = read_vector(advance(array, 0 * LANES)), v1 = read_vector(advance(array, 1 * LANES)), v2 = read_vector(advance(array, 2 * LANES));
        will_write(buffer + offsets[0]); will_write(buffer + offsets[1]); will_write(buffer + offsets[2]);
        store(buffer + offsets[0], SHUFFLE(SHUFFLE(v0, v1, 0, 3, 6, 9, 12, 15, 0, 0), v2, 0, 1, 2, 3, 4, 5, 10, 13));
        store(buffer + offsets[1], SHUFFLE(SHUFFLE(v0, v1, 1, 4, 7, 10, 13, 0, 0, 0), v2, 0, 1, 2, 3, 4, 8, 11, 14));
        store(buffer + offsets[2], SHUFFLE(SHUFFLE(v0, v1, 2, 5, 8, 11, 14, 0, 0, 0), v2, 0, 1, 2, 3, 4, 9, 12, 15));
    }
}

static void store_rows_of_3(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 3 * LANES)) {
        const vec v0 = load(buffer + offsets[0]), v1 = load(buffer + offsets[1]), v2 = load(buffer + offsets[2]);
        write_vector(advance(array, 0 * LANES), SHUFFLE(SHUFFLE(v0, v1, 0, 8, 0, 1, 9, 0, 2, 10), v2, 0, 1, 8, 3, 4, 9, 6, 7));
        write_vector(advance(array, 1 * LANES), SHUFFLE(SHUFFLE(v0, v1, 0, 3, 11, 0, 4, 12, 0, 5), v2, 10, 1, 2, 11, 4, 5, 12, 7));
        write_vector(advance(array, 2 * LANES), SHUFFLE(SHUFFLE(v0, v1, 13, 0, 6, 14, 0, 7, 15, 0), v2, 0, 13, 2, 3, 14, 5, 6, 15));
    }
}

static void load_rows_of_4(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 4 * LANES)) {
        const vec v0 = read_vector(advance(array, 0 * LANES)), v1 = read_vector(advance(array, 1 * LANES)), v2 = read_vector(advance(array, 2 * LANES)), v3 = read_vector(advance(array, 3 * LANES));
        will_write(buffer + offsets[0]); will_write(buffer + offsets[1]); will_write(buffer + offsets[2]); will_write(buffer + offsets[3]);
        store(buffer + offsets[0], SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 0, 4, 8, 12, 0, 0, 0, 0), v2, 0, 1, 2, 3, 8, 12, 6, 7), v3, 0, 1, 2, 3, 4, 5, 8, 12));
        store(buffer + offsets[1], SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 1, 5, 9, 13, 0, 0, 0, 0), v2, 0, 1, 2, 3, 9, 13, 6, 7), v3, 0, 1, 2, 3, 4, 5, 9, 13));
        store(buffer + offsets[2], SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 2, 6, 10, 14, 0, 0, 0, 0), v2, 0, 1, 2, 3, 10, 14, 6, 7), v3, 0, 1, 2, 3, 4, 5, 10, 14));
        store(buffer + offsets[3], SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 3, 7, 11, 15, 0, 0, 0, 0), v2, 0, 1, 2, 3, 11, 15, 6, 7), v3, 0, 1, 2, 3, 4, 5, 11, 15));
    }
}

static void store_rows_of_4(place array, real *buffer, const int64_t *offsets, int64_t count)
{
    for (; count > 0; count--, buffer += LANES, array = advance(array, 4 * LANES)) {
        const vec v0 = load(buffer + offsets[0]), v1 = load(buffer + offsets[1]), v2 = load(buffer + offsets[2]), v3 = load(buffer + offsets[3]);
        write_vector(advance(array, 0 * LANES), SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 0, 8, 0, 0, 1, 9, 0, 0), v2, 0, 1, 8, 3, 4, 5, 9, 7), v3, 0, 1, 2, 8, 4, 5, 6, 9));
        write_vector(advance(array, 1 * LANES), SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 2, 10, 0, 0, 3, 11, 0, 0), v2, 0, 1, 10, 3, 4, 5, 11, 7), v3, 0, 1, 2, 10, 4, 5, 6, 11));
        write_vector(advance(array, 2 * LANES), SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 4, 12, 0, 0, 5, 13, 0, 0), v2, 0, 1, 12, 3, 4, 5, 13, 7), v3, 0, 1, 2, 12, 4, 5, 6, 13));
        write_vector(advance(array, 3 * LANES), SHUFFLE(SHUFFLE(SHUFFLE(v0, v1, 6, 14, 0, 0, 7, 15, 0, 0), v2, 0, 1, 14, 3, 4, 5, 15, 7), v3, 0, 1, 2, 14, 4, 5, 6, 15));
    }
}

/* By a row's length. */
static deal *const load_short_rows[] = {[2] = load_rows_of_2, [3] = load_rows_of_3, [4] = load_rows_of_4};
static deal *const store_short_rows[] = {[2] = store_rows_of_2, [3] = store_rows_of_3, [4] = store_rows_of_4};

#endif
