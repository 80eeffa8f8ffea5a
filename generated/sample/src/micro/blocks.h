/* The blocks of taps that the depthwise kernels hold in registers. */
#ifndef SAMPLE_MICRO_BLOCKS_H
#define SAMPLE_MICRO_BLOCKS_H

#include "fetcher.h"

enum { BLOCK_TAPS = 7, BLOCK_ROWS = 3 };

/* By a block's taps along the last axis: the most rows that it may have. */
static const int block_heights[BLOCK_TAPS + 1] = {0, 3, 3, 3, 2, 2, 1, 1};

#endif
