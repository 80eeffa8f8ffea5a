/* Long sums. A running sum of n equal terms can be off by 0.37 n units of rounding, so at most
 * BLOCK terms are summed in registers, at most CARRY_EVERY such blocks in memory, and beyond that
 * without error. Shorter blocks may be more, for the same total. Together that stays under 120
 * units: 7.1e-6 in float32. */

enum { BLOCK = 256, CARRY_EVERY = 64 };

/* Adds `low` to `high`, and returns what that addition lost (Knuth's two-sum). */
INLINE vec two_sum(vec *high, vec low)
{
    const vec sum = *high + low, taken = sum - *high;
    const vec lost = (*high - (sum - taken)) + (low - taken);
    *high = sum;
    return (vec)((mask)lost & (mask)(sum - sum == 0)); /* an infinite sum is not to become NaN */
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

ROUTINE int all_finite(place array, int64_t count)
{
    mask finite = ~(mask){0};
    for (int64_t i = 0; i < count; i += LANES) {
        const vec value = read_up_to(advance(array, i), (int)min_int(LANES, count - i));
        finite &= (mask)(value - value == 0);
    }
    for (int lane = 0; lane < LANES; lane++)
        if (!finite[lane])
            return 0;
    return 1;
}
