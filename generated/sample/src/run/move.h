/* Copying between a caller's array and a buffer of reals, in any two layouts. This is the only
 * place that transposes or converts. A move is nested loops whose `a_step` is through the array and
 * whose `b_step` is through the buffer. */
#ifndef SAMPLE_RUN_MOVE_H
#define SAMPLE_RUN_MOVE_H

#include "../micro/pairs.h"
#include "../plan/layer.h"
#include "loops.h"

enum move_mode { LOAD, STORE, ADD, CLEAR };
enum move_flags {
    PADDED = 1,    /* the buffer's rows end in spare lanes, which a load may fill with zeros */
    OWNS_GAPS = 2, /* no other task touches the elements that the array's rows skip */
    IN_PAIRS = 4,  /* of a weight block: a data pass's source channels are loaded as pairs */
};
enum { MAX_LOOPS = 2 * AXES + 2, STRETCH = 1024 };

typedef struct mover {
    int mode, padded;
    loop outer, inner;
    const int64_t *offsets; /* in a transposition, where the inner loop's elements go */
    int64_t offsets_step;   /* if not 0, only LANES offsets are listed, and they repeat at this step */
    pairing pairs;          /* if it has any halves, the array's elements are loaded as pairs */
} mover;

typedef void move_step(const mover *m, place array, real *buffer);

static void copy_rows(const mover *m, place array, real *buffer)
{
    const int64_t whole = m->inner.count / LANES * LANES;
    const int rest = (int)(m->inner.count - whole), mode = m->mode, padded = m->padded;
    const loop outer = m->outer;
    for (int64_t row = 0; row < outer.count; row++) {
        const place a = advance(array, row * outer.a_step), tail = advance(a, whole);
        real *const b = buffer + row * outer.b_step;
        if (mode == LOAD) {
            for (int64_t i = 0; i < whole; i += LANES)
                will_write(b + i), store(b + i, read_vector(advance(a, i)));
            if (rest && padded)
                store(b + whole, read_some(tail, rest));
            else if (rest)
                store_some(b + whole, read_some(tail, rest), rest);
        } else if (mode == STORE) {
            for (int64_t i = 0; i < whole; i += LANES)
                will_write(advance(a, i).at), write_vector(advance(a, i), in_register(load(b + i)));
            if (rest)
                write_some(tail, load(b + whole), rest);
        } else if (mode == ADD) {
            for (int64_t i = 0; i < whole; i += LANES)
                write_vector(advance(a, i), read_vector(advance(a, i)) + load(b + i));
            if (rest)
                write_some(tail, read_some(tail, rest) + load(b + whole), rest);
        } else {
            for (int64_t i = 0; i < whole; i += LANES)
                will_write(b + i), store(b + i, in_register((vec){0}));
            if (rest)
                store_some(b + whole, (vec){0}, rest);
        }
    }
}

/* Every other element of the array, to or from adjacent ones in the buffer. A store rewrites the
 * elements in between, which therefore must belong to the same task. */
static void copy_alternate(const mover *m, place array, real *buffer)
{
    const loop outer = m->outer;
    for (int64_t row = 0; row < outer.count; row++)
        for (int64_t i = 0; i < m->inner.count; i += LANES) {
            const int count = (int)min_int(LANES, m->inner.count - i), length = 2 * count - 1;
            const place first = advance(array, row * outer.a_step + 2 * i), second = advance(first, LANES);
            real *const b = buffer + row * outer.b_step + i;
            const vec low = read_up_to(first, length < LANES ? length : LANES);
            const vec high = length > LANES ? read_some(second, length - LANES) : low;
            if (m->mode == LOAD) {
                write_up_to((place){(char *)b, 1}, even_lanes(low, high), m->padded ? LANES : count);
                continue;
            }
            const vec even = m->mode == ADD ? even_lanes(low, high) + load(b) : load(b), odd = odd_lanes(low, high);
            write_up_to(first, first_pairs(even, odd), length < LANES ? length : LANES);
            if (length > LANES)
                write_some(second, last_pairs(even, odd), length - LANES);
        }
}

static void copy_singly(const mover *m, place array, real *buffer)
{
    const loop outer = m->outer, inner = m->inner;
    const int mode = m->mode;
    for (int64_t row = 0; row < outer.count; row++) {
        const place a = advance(array, row * outer.a_step);
        real *const b = buffer + row * outer.b_step;
        if (mode == LOAD)
            for (int64_t i = 0; i < inner.count; i++)
                b[i * inner.b_step] = read_one(advance(a, i * inner.a_step));
        else if (mode == STORE)
            for (int64_t i = 0; i < inner.count; i++)
                write_one(advance(a, i * inner.a_step), b[i * inner.b_step]);
        else if (mode == ADD)
            for (int64_t i = 0; i < inner.count; i++)
                write_one(advance(a, i * inner.a_step), read_one(advance(a, i * inner.a_step)) + b[i * inner.b_step]);
        else
            for (int64_t i = 0; i < inner.count; i++)
                b[i * inner.b_step] = 0;
    }
}

/* Any block of a transposition, by way of the stack. */
ROUTINE void transpose_edge(const mover *m, place array, real *buffer, const int64_t *offsets, int rows, int columns)
{
    vec block[LANES];
    if (m->mode == LOAD) {
        for (int i = 0; i < LANES; i++)
            block[i] = i < rows ? read_up_to(advance(array, i * m->outer.a_step), columns) : (vec){0};
        transpose_in_memory(block);
        for (int j = 0; j < columns; j++)
            write_up_to((place){(char *)(buffer + offsets[j]), 1}, block[j], m->padded ? LANES : rows);
        return;
    }
    for (int j = 0; j < LANES; j++)
        block[j] = load(buffer + offsets[j < columns ? j : 0]);
    transpose_in_memory(block);
    for (int i = 0; i < rows; i++) {
        const place row = advance(array, i * m->outer.a_step);
        write_up_to(row, m->mode == ADD ? read_up_to(row, columns) + block[i] : block[i], columns);
    }
}

/* The outer loop is adjacent in the buffer, and the inner one in the array. */
static void transpose_rows(const mover *m, place array, real *buffer)
{
    const int64_t stride = m->outer.a_step, length = m->inner.count;
    if (length <= LONGEST_DEALT && stride == length && m->mode != ADD && m->outer.count >= LANES) {
        deal *const blocks = (m->mode == LOAD ? load_short_rows : store_short_rows)[length];
        const int64_t last = m->outer.count - LANES;
        blocks(array, buffer, m->offsets, m->outer.count / LANES);
        if (last % LANES)
            blocks(advance(array, last * length), buffer + last, m->offsets, 1);
        return;
    }
    for (int64_t i = 0; i < m->outer.count; i += LANES) {
        /* A whole block that overlaps the one before is quicker than part of one. */
        if (i > 0 && m->mode != ADD && !m->padded)
            i = min_int(i, m->outer.count - LANES);
        const int rows = (int)min_int(LANES, m->outer.count - i);
        block_row r = {advance(array, i * stride), buffer + i, m->offsets, stride, m->offsets_step, m->offsets_step ? 0 : LANES};
        const int plain = rows == LANES && m->mode != ADD;
        const int64_t whole = plain ? length / LANES : 0;
        if (whole > 0 && m->mode == LOAD)
            load_blocks(&r, whole);
        if (whole > 0 && m->mode != LOAD)
            store_blocks(&r, whole);
        if (whole * LANES == length)
            continue;
        for (int64_t j = whole * LANES; j < length; j += LANES) {
            const int columns = (int)min_int(LANES, length - j);
            if (!MASKS || !plain)
                transpose_edge(m, r.array, r.buffer, r.offsets, rows, columns);
            else if (m->mode == LOAD)
                load_columns(r, columns);
            else
                store_columns(r, columns);
            r.array = advance(r.array, LANES), r.buffer += r.buffer_step, r.offsets += r.offsets_step;
        }
    }
}

/* The three kinds of step again, for loading pairs. */
static void pair_rows(const mover *m, place array, real *buffer)
{
    const int64_t whole = m->inner.count / LANES * LANES;
    const int rest = (int)(m->inner.count - whole), stored = m->padded ? LANES : rest;
    const loop outer = m->outer;
    const pairing pairs = m->pairs;
    for (int64_t row = 0; row < outer.count; row++) {
        const place a = advance((place){array.at, 0}, row * outer.a_step);
        real *const b = buffer + row * outer.b_step;
        for (int64_t i = 0; i < whole; i += LANES)
            store(b + i, read_pairs(advance(a, i), pairs, LANES));
        if (rest)
            write_up_to((place){(char *)(b + whole), 1}, read_pairs(advance(a, whole), pairs, rest), stored);
    }
}

static void pair_singly(const mover *m, place array, real *buffer)
{
    const loop outer = m->outer, inner = m->inner;
    const pairing pairs = m->pairs;
    for (int64_t row = 0; row < outer.count; row++)
        for (int64_t i = 0; i < inner.count; i++)
            buffer[row * outer.b_step + i * inner.b_step] = read_pair(advance(array, row * outer.a_step + i * inner.a_step), pairs);
}

static void transpose_pairs(const mover *m, place array, real *buffer)
{
    const int64_t stride = m->outer.a_step, length = m->inner.count;
    const pairing pairs = m->pairs;
    for (int64_t i = 0; i < m->outer.count; i += LANES) {
        const int rows = (int)min_int(LANES, m->outer.count - i);
        block_row r = {advance(array, i * stride), buffer + i, m->offsets, stride, m->offsets_step, m->offsets_step ? 0 : LANES};
        for (int64_t j = 0; j < length; j += LANES) {
            if (rows == LANES && length - j >= LANES)
                load_pair_block(r, pairs, LANES, LANES, LANES);
            else
                load_pair_block(r, pairs, rows, (int)min_int(LANES, length - j), m->padded ? LANES : rows);
            r.array = advance(r.array, LANES), r.buffer += r.buffer_step, r.offsets += r.offsets_step;
        }
    }
}

INLINE int makes_pairs(const mover *m) { return PAIRS && m->pairs.halves; }

ROUTINE void repeat_move(move_step *step, const mover *m, place array, real *buffer, const loop *loops, int n)
{
    if (n == 0)
        step(m, array, buffer);
    else
        for (int64_t i = 0; i < loops->count; i++)
            repeat_move(step, m, advance(array, i * loops->a_step), buffer + i * loops->b_step, loops + 1, n - 1);
}

/* Puts loops in the array's order and joins those that continue each other. Returns how many are
 * left, or -1 if one is empty. */
ROUTINE int sort_loops(loop *sorted, const loop *loops, int n, int mode)
{
    int count = 0, joined = 0;
    for (int i = 0; i < n; i++) {
        const loop l = {loops[i].count, mode == CLEAR ? loops[i].b_step : loops[i].a_step, loops[i].b_step};
        if (l.count <= 0)
            return -1;
        if (l.count == 1)
            continue;
        int j = count++;
        for (; j > 0 && sorted[j - 1].a_step < l.a_step; j--)
            sorted[j] = sorted[j - 1];
        sorted[j] = l;
    }
    for (int i = 0; i < count; i++) {
        loop l = sorted[i];
        if (joined > 0 && sorted[joined - 1].a_step == l.count * l.a_step && sorted[joined - 1].b_step == l.count * l.b_step)
            l.count *= sorted[--joined].count;
        sorted[joined++] = l;
    }
    return joined;
}

/* Transposes between loop `across` and the stretch of the array that the last loops cover. */
ROUTINE void move_transposed(mover *m, place array, real *buffer, loop *loops, int n, int across)
{
    int64_t offsets[STRETCH], unused[STRETCH];
    move_step *step = transpose_rows;
    if (makes_pairs(m))
        step = transpose_pairs;
    int first = n - 1;
    int64_t length = loops[first].count;
    m->outer = loops[across];
    m->offsets = offsets;
    loops[across].count = 1;
    if (length % LANES == 0 || length > STRETCH / 4 || first - 1 == across || loops[first - 1].a_step != length) {
        list_offsets(&(loop){LANES, 0, loops[first].b_step}, 1, unused, offsets);
        m->offsets_step = LANES * loops[first].b_step;
        m->inner.count = length;
        repeat_move(step, m, array, buffer, loops, first);
        return;
    }
    /* Short rows fill their blocks together with those that follow them, `most` at a time. */
    for (first--; first - 1 > across && loops[first - 1].a_step == length * loops[first].count && loops[first - 1].a_step <= STRETCH / 4;)
        length *= loops[first--].count;
    const loop rows = loops[first];
    const int64_t most = min_int(rows.count, STRETCH / length >= LANES ? STRETCH / length / LANES * LANES : STRETCH / length);
    loops[first].count = most;
    list_offsets(loops + first, n - first, unused, offsets);
    for (int64_t i = 0; i < rows.count; i += most) {
        m->inner.count = length * min_int(most, rows.count - i);
        repeat_move(step, m, advance(array, i * rows.a_step), buffer + i * rows.b_step, loops, first);
    }
}

/* Whether the pairs lie ready in the array, so that they can be moved as reals are. */
INLINE int are_whole_pairs(pairing pairs, const loop *loops, int n)
{
    int64_t steps = 0;
    while (n-- > 0)
        steps |= loops[n].a_step;
    return pairs.partner == 1 && steps % 2 == 0;
}

ROUTINE void move_with(int mode, int flags, pairing pairs, place array, real *buffer, const loop *given, int n)
{
    loop loops[MAX_LOOPS];
    if ((n = sort_loops(loops, given, n, mode)) < 0)
        return;
    if (mode == CLEAR)
        array = (place){(char *)buffer, 1};
    mover m = {.mode = mode, .padded = flags & PADDED, .outer = {1, 0, 0}, .inner = {1, 0, 0}, .pairs = pairs};
    if (makes_pairs(&m) && are_whole_pairs(pairs, loops, n)) {
        for (int i = 0; i < n; i++)
            loops[i].a_step /= 2;
        move_with(mode, flags, (pairing){0, 0}, (place){array.at, 1}, buffer, loops, n);
        return;
    }
    int across = 0;
    while (across < n - 1 && (loops[across].b_step != 1 || loops[across].count <= LANES / 8 + 1))
        across++;
    if (LANES > 1 && across < n - 1 && loops[n - 1].a_step == 1 && loops[n - 1].b_step != 1) {
        move_transposed(&m, array, buffer, loops, n, across);
        return;
    }
    if (n > 0)
        m.inner = loops[--n];
    /* A step with a few short rows would be mostly its own overhead. */
    for (int i = n - 2; i >= 0 && m.inner.count <= LANES && loops[n - 1].count < 8; i--)
        if (loops[i].count > loops[n - 1].count) {
            const loop longer = loops[i];
            loops[i] = loops[n - 1], loops[n - 1] = longer;
        }
    if (n > 0)
        m.outer = loops[--n];
    if (makes_pairs(&m)) {
        const int adjacent = m.inner.a_step == 1 && m.inner.b_step == 1;
        repeat_move(adjacent ? pair_rows : pair_singly, &m, array, buffer, loops, n);
        return;
    }
    if (m.inner.a_step == 1 && m.inner.b_step == 1) {
        repeat_move(copy_rows, &m, array, buffer, loops, n);
        return;
    }
    if (LANES > 1 && m.inner.a_step == 2 && m.inner.b_step == 1 && m.inner.count > 2 && (mode == LOAD || flags & OWNS_GAPS)) {
        repeat_move(copy_alternate, &m, array, buffer, loops, n);
        return;
    }
    if (m.inner.count < m.outer.count && m.inner.count < 8) {
        const loop longer = m.outer;
        m.outer = m.inner;
        m.inner = longer;
    }
    repeat_move(copy_singly, &m, array, buffer, loops, n);
}

/* Stores and additions may read up to a vector past the buffer's last element. */
INLINE void move(int mode, int flags, place array, real *buffer, const loop *loops, int n)
{
    move_with(mode, flags, (pairing){0, 0}, array, buffer, loops, n);
}

/* Loads neighbours along one of the loops as pairs. Its `b_step` is from one pair to the next. */
ROUTINE void load_pairs(int flags, place array, real *buffer, loop *loops, int n, int along)
{
    const loop given = loops[along];
    loops[along] = (loop){given.count / 2, 2 * given.a_step, given.b_step};
    move_with(LOAD, flags, (pairing){given.a_step, BOTH_HALVES}, array, buffer, loops, n);
    loops[along].count = given.count % 2;
    if (given.count % 2)
        move_with(LOAD, given.b_step == 1 ? 0 : flags, (pairing){0, FIRST_HALF}, advance(array, (given.count - 1) * given.a_step),
            buffer + given.count / 2 * given.b_step, loops, n);
    loops[along] = given;
}

/* Part of the weight, and its layout in a buffer. */
typedef struct weight_block {
    struct range group, g, x, taps;
    int flags;
} weight_block;

INLINE struct range all_taps(const layer *l, int64_t pitch) { return (struct range){0, l->taps, pitch}; }

/* Sets the four loops over a block, and returns where it starts in the weight. */
ROUTINE int64_t weight_loops(const layer *l, const weight_block *b, loop *loops)
{
    const int64_t group_stride = l->g.channels * l->w_g_stride;
    loops[0] = (loop){b->group.count, group_stride, b->group.pitch};
    loops[1] = (loop){b->g.count, l->w_g_stride, b->g.pitch};
    loops[2] = (loop){b->x.count, l->w_x_stride, b->x.pitch};
    loops[3] = (loop){b->taps.count, l->w_tap_stride, b->taps.pitch};
    return b->group.first * group_stride + b->g.first * l->w_g_stride + b->x.first * l->w_x_stride + b->taps.first * l->w_tap_stride;
}

ROUTINE void move_weights(int mode, const layer *l, place weight, const weight_block *b, real *buffer)
{
    loop loops[4];
    const int64_t first = weight_loops(l, b, loops);
    if (PAIRS && b->flags & IN_PAIRS)
        load_pairs(b->flags, advance(weight, first), buffer, loops, 4, l->adjoint ? 1 : 2);
    else
        move(mode, b->flags, advance(weight, first), buffer, loops, 4);
}

#endif
