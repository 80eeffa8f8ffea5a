/* How a data pass starts and ends its sums. */
#ifndef SAMPLE_RUN_RESULTS_H
#define SAMPLE_RUN_RESULTS_H

#include "job.h"

/* Whether a kernel can write whole vectors of `channels` straight into the result. */
INLINE int writes_in_place(const layer *l, int64_t channels)
{
    return usable_in_place(result_of(l)) && !l->accumulate && channels % LANES == 0;
}

/* The bias of `count` channels that are `step` apart, or zeros, in whole vectors. */
ROUTINE void load_bias(const job *j, int64_t channel, int64_t count, int64_t step, real *bias)
{
    clear(bias, round_up(count, LANES));
    if (j->bias.at)
        move(LOAD, 0, advance(j->bias, channel), bias, &(loop){count, step, 1}, 1);
}

#endif
