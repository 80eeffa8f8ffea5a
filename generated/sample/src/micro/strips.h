/* The operands of the kernels in which each lane is a channel of its own. */
#ifndef SAMPLE_MICRO_STRIPS_H
#define SAMPLE_MICRO_STRIPS_H

#include "elements.h"
#include "fetcher.h"

enum { STRIP = 2 * LANES, STENCIL_ROWS = 6, QUAD_ROWS = 3 };

/* A strip of bfloat16 is one vector, which splits into its even and its odd elements without a shuffle. */
enum { SPLITS = 0 };

typedef struct lane_product {
    mask lanes[2]; /* in a weight gradient, those of each strip that are added to */
    const real *a, *b, *start;
    real *c;
    const int64_t *a_terms, *b_terms;
    int64_t terms, width; /* the width is whole strips */
} lane_product;

typedef void stencil_kernel(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f);

#endif
