/* Long sums. A running sum of n equal terms can be off by 0.37 n units of rounding, so at most
 * BLOCK terms are summed in registers, at most CARRY_EVERY such blocks in memory, and beyond that
 * without error. Shorter blocks may be more, for the same total. Together that stays under 120
 * units: 7.1e-6 in float32. */
#ifndef SAMPLE_RUN_SUMS_H
#define SAMPLE_RUN_SUMS_H

#include "../plan/layer.h"

enum { BLOCK = 256, CARRY_EVERY = 64 };

/* Adds `low` to `high`, and returns what that addition lost (Knuth's two-sum). */
INLINE vec two_sum(vec *high, vec low)
{
    const vec sum = *high + low, taken = sum - *high;
    const vec lost = (*high - (sum - taken)) + (low - taken);
    *high = sum;
    return only(lost, where_equal(sum - sum, splat(0))); /* an infinite sum is not to become NaN */
}

/* Moves the running sums in `low` into `high`, leaving only the rounding errors. */
ROUTINE void carry(real *low, real *high, int64_t vectors)
{
    for (int64_t i = 0; i < vectors * LANES; i += LANES) {
        vec sum = load(high + i);
        store(low + i, two_sum(&sum, load(low + i)));
        store(high + i, sum);
    }
}

/* Ends a carried sum: the totals are left in `low`. */
ROUTINE void settle(real *low, const real *high, int64_t vectors)
{
    for (int64_t i = 0; i < vectors * LANES; i += LANES)
        store(low + i, load(low + i) + load(high + i));
}

INLINE void clear(real *buffer, int64_t count) { memset(buffer, 0, (size_t)count * sizeof(real)); }

/* Sums each of `count` vectors across its lanes, in place: the sums are the first `count` reals. */
ROUTINE void sum_lanes(vec *lanes, int count)
{
    for (int width = LANES; width > 1; width /= 2, count = (count + 1) / 2)
        for (int i = 0; i < count; i += 2) {
            const vec a = lanes[i], b = lanes[i + 1 < count ? i + 1 : i];
            lanes[i / 2] = even_lanes(a, b) + odd_lanes(a, b);
        }
}

ROUTINE int all_finite(place array, int64_t count)
{
    mask finite = ~(mask){0};
    for (int64_t i = 0; i < count; i += LANES) {
        const vec value = read_up_to(advance(array, i), (int)min_int(LANES, count - i));
        finite &= where_equal(value - value, splat(0));
    }
    return lanes_below(only(splat(1), finite), splat(1)) == 0;
}

#endif
