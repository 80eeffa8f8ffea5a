/* Vectors of the type that sums are kept in. */
#ifndef SAMPLE_MICRO_VECTOR_H
#define SAMPLE_MICRO_VECTOR_H

#include <stdint.h>
#include <string.h>

#ifndef __clang__
#pragma GCC target("avx2,fma,f16c")
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define ROUTINE static __attribute__((noinline, unused))
#define LIKELY(condition) __builtin_expect(condition, 1)
#define UNLIKELY(condition) __builtin_expect(condition, 0)
#define INFINITE __builtin_inf()

typedef float real;
enum { LANES = 8, LINE = 64 / sizeof(real) }; /* reals in a vector and in a cache line */

enum { MASKS = 0 }; /* whether part of a vector moves as fast as a whole one */
enum { FETCHES = 1 }; /* whether memory can be asked for ahead of its use */
#define LOSES_STREAMS __builtin_cpu_is("intel") /* whether rows that are read by turns go unfetched */

/* How often a loop runs, and its steps through two arrays. */
typedef struct loop {
    int64_t count, a_step, b_step;
} loop;

/* A run of terms in a sum: how many, and where they start in two arrays. */
typedef struct term_run {
    int64_t count, a_start, b_start;
} term_run;

static const real zeros[4 * LANES] = {0}; /* as wide as any tile */

typedef real vec __attribute__((vector_size(32)));
typedef real unaligned_vec __attribute__((vector_size(32), aligned(2), may_alias));
typedef int mask __attribute__((vector_size(32)));

INLINE vec load(const real *from) { return *(const unaligned_vec *)from; }
INLINE void store(real *to, vec value) { *(unaligned_vec *)to = value; }
INLINE vec splat(real value) { return value - (vec){0}; }
INLINE mask first_lanes(int count) { return (mask)((mask){0, 1, 2, 3, 4, 5, 6, 7} < count); }
INLINE mask where_less(vec a, vec b) { return (mask)(a < b); }
INLINE mask where_equal(vec a, vec b) { return (mask)(a == b); }
INLINE real lane_of(vec value, int lane) { return value[lane]; }
INLINE int lowest_lane(unsigned lanes) { return __builtin_ctz(lanes); }
INLINE vec only(vec value, mask lanes) { return (vec)((mask)value & lanes); }
INLINE void add_to(real *to, vec value) { store(to, load(to) + value); }
INLINE vec either(vec a, vec b) { return (vec)((mask)a | (mask)b); } /* whichever is not zero; if both, some value that is not */
INLINE void add_lanes(real *to, vec value, mask lanes) { store(to, load(to) + only(value, lanes)); }
INLINE vec magnitudes(vec value) { return only(value, ~(mask)splat((real)-0.0)); }

/* The larger of each pair, neither of which is NaN. */
INLINE vec larger_lanes(vec a, vec b)
{
    __asm__("vmaxps %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
}

/* The smaller of each pair, neither of which is NaN. */
INLINE vec smaller_lanes(vec a, vec b)
{
    __asm__("vminps %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
}

/* One bit for each lane in which a < b. */
INLINE unsigned lanes_below(vec a, vec b)
{
    return (unsigned)__builtin_ia32_movmskps256((vec)(a < b));
}

/* Stops the compiler from reading a value from memory again at each of its uses. */
INLINE vec in_register(vec value)
{
    __asm__("" : "+x"(value));
    return value;
}

/* sum + a*b, in the register of `sum`. Left to itself, gcc moves unrolled sums around and spills them. */
INLINE vec add_product(vec sum, vec a, vec b)
{
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* The same with a scalar in memory. All tiles must round alike, whatever the compiler would fuse. */
INLINE vec add_multiple(vec sum, const real *a, vec b)
{
    return add_product(sum, splat(*a), b);
}

/* Stops the compiler from deriving a pointer or an index from others, which takes more registers
 * or more instructions. */
INLINE const real *opaque(const real *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

INLINE int64_t opaque_index(int64_t index)
{
    __asm__("" : "+r"(index));
    return index;
}

INLINE vec next_vector(const real **from, int64_t step)
{
    const vec value = in_register(load(*from));
    *from = opaque(*from + step);
    return value;
}

/* Asks for a line that is about to be written. Intel's processors wait for each store that misses the level-1
 * cache in turn, but fetch many lines at once. */
INLINE void will_write(const void *line) { __builtin_prefetch(line, 1, 3); }

/* Stores one of several vectors that lie far apart, and returns where the next belongs. */
INLINE real *store_next(real *to, int64_t step, vec value)
{
    will_write(to);
    store(to, value);
    to += step;
    __asm__("" : "+r"(to));
    return to;
}

/* The first `count` lanes only. Nothing beyond them is touched, and the other lanes load as zero. */
INLINE vec load_some(const real *from, int count)
{
    return __builtin_ia32_maskloadps256((const void *)from, first_lanes(count));
}

INLINE void store_some(real *to, vec value, int count)
{
    if (count > 0) to[0] = value[0];
    if (count > 1) to[1] = value[1];
    if (count > 2) to[2] = value[2];
    if (count > 3) to[3] = value[3];
    if (count > 4) to[4] = value[4];
    if (count > 5) to[5] = value[5];
    if (count > 6) to[6] = value[6];
    if (count > 7) to[7] = value[7];
}

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif
INLINE vec zip_low(vec a, vec b) { return SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13); }
INLINE vec zip_high(vec a, vec b) { return SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15); }
INLINE vec even_parts(vec a, vec b) { return SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11); }
INLINE vec odd_parts(vec a, vec b) { return SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15); }
INLINE vec even_lanes(vec a, vec b) { return SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14); }
INLINE vec odd_lanes(vec a, vec b) { return SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15); }
INLINE vec first_pairs(vec a, vec b) { return SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11); }
INLINE vec last_pairs(vec a, vec b) { return SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15); }

#endif
