/* Pairs: two bfloat16 elements in the room of one real, the first in its low half. A dot product
 * takes both terms at once, and adds them to a sum in float32. Other types have no pairs. */
#ifndef SAMPLE_MICRO_PAIRS_H
#define SAMPLE_MICRO_PAIRS_H

#include "transpose.h"

enum { PAIRS = 0 };

/* Where a pair's second element lies, counted from its first, and which halves of it are there. */
typedef struct pairing {
    int64_t partner;
    uint32_t halves;
} pairing;

#define FIRST_HALF 0xffffu
#define SECOND_HALF 0xffff0000u
#define BOTH_HALVES 0xffffffffu

INLINE int pairs_pay(void) { return 0; }

INLINE real read_pair(place first, pairing p) { return (void)first, (void)p, 0; }
INLINE vec read_pairs(place first, pairing p, int count) { return (void)first, (void)p, (void)count, (vec){0}; }
INLINE void load_pair_block(block_row r, pairing p, int rows, int columns, int lanes) { (void)r, (void)p, (void)rows, (void)columns, (void)lanes; }

#endif
