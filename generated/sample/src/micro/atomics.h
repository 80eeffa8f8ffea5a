/* The few values that threads share while tasks run. None of them orders other memory. */
#ifndef SAMPLE_MICRO_ATOMICS_H
#define SAMPLE_MICRO_ATOMICS_H

#include "vector.h"

INLINE void set_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELAXED); }
INLINE int read_flag(const int *flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }

/* Returns the count before the addition. */
INLINE int64_t add_shared(int64_t *count, int64_t more) { return __atomic_fetch_add(count, more, __ATOMIC_RELAXED); }

INLINE void raise_to(real *shared, real value)
{
    real seen;
    __atomic_load(shared, &seen, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange(shared, &seen, &value, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}

#endif
