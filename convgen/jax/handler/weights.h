/* Flax stores a weight with its output channels last, and the kernels have them first. So one is
 * the transpose of the other, as a matrix. XLA would move it an element at a time, with a cache
 * miss for each, into fresh memory. This moves whole cache lines, and into the workspace. */
#ifndef CONVGEN_WEIGHTS_H
#define CONVGEN_WEIGHTS_H

#include <stdint.h>
#include <string.h>

#include "team.h"

enum { TILE = 32, ELEMENTS_PER_THREAD = 1 << 16 };

/* to[column][row] = from[row][column] */
typedef struct transposition {
    const char *from;
    char *to;
    int64_t rows, columns, item_size;
    int64_t taken; /* strips of TILE columns or rows, whichever are more */
} transposition;

/* Rows that are a power of two apart share a cache set, so each is visited once, by way of `tile`. */
static inline __attribute__((always_inline)) void move_tile(const transposition *t, int64_t row,
    int64_t column, int64_t rows, int64_t columns, int64_t size)
{
    char tile[TILE * TILE * sizeof(double)];
    const char *from = t->from + (row * t->columns + column) * size;
    char *to = t->to + (column * t->rows + row) * size;
    const int64_t from_pitch = t->columns * size, to_pitch = t->rows * size;
    for (int64_t r = 0; r < rows; r++)
        memcpy(tile + r * TILE * size, from + r * from_pitch, (size_t)(columns * size));
    for (int64_t c = 0; c < columns; c++)
#pragma GCC unroll 32
        for (int64_t r = 0; r < rows; r++)
            memcpy(to + c * to_pitch + r * size, tile + (r * TILE + c) * size, (size_t)size);
}

static inline __attribute__((always_inline)) void move_strip(const transposition *t, int64_t first, int64_t size)
{
    const int tall = t->rows > t->columns;
    for (int64_t along = 0; along < (tall ? t->columns : t->rows); along += TILE) {
        const int64_t row = tall ? first : along, column = tall ? along : first;
        const int64_t rows = t->rows - row, columns = t->columns - column;
        if (rows >= TILE && columns >= TILE)
            move_tile(t, row, column, TILE, TILE, size);
        else
            move_tile(t, row, column, rows < TILE ? rows : TILE, columns < TILE ? columns : TILE, size);
    }
}

static void move_strips(void *job, int member)
{
    (void)member;
    transposition *t = job;
    const int64_t length = t->rows > t->columns ? t->rows : t->columns;
    for (int64_t first; (first = TILE * __atomic_fetch_add(&t->taken, 1, __ATOMIC_RELAXED)) < length;) {
        if (t->item_size == 2)
            move_strip(t, first, 2);
        else if (t->item_size == 4)
            move_strip(t, first, 4);
        else
            move_strip(t, first, 8);
    }
}

static void transpose(const XLA_FFI_CallFrame *frame, transposition t, int threads)
{
    const int64_t worthwhile = 1 + t.rows * t.columns / ELEMENTS_PER_THREAD;
    run_team(frame, worthwhile < threads ? (int)worthwhile : threads, move_strips, &t);
}

#endif
