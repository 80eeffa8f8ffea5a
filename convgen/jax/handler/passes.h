/* The passes that Python has planned, found by the key that a compiled program holds. */
#ifndef CONVGEN_PASSES_H
#define CONVGEN_PASSES_H

#include <stddef.h>
#include <stdint.h>

typedef int forward_function(const void *problem, const void *input, const void *weight,
    const void *bias, void *result, void *workspace, size_t workspace_size, int threads);
typedef int gradient_function(const void *problem, const void *first, const void *second,
    void *result, void *workspace, size_t workspace_size, int threads);

/* Python fills this in as `_Pass`, and never frees it. */
typedef struct pass {
    int64_t key;
    union {
        forward_function *forward;
        gradient_function *gradient;
    };
    const char *(*status_text)(int status);
    const void *problem;
    int64_t item_size;
    int64_t elements[3]; /* of the two operands, and of the result */
    int64_t weight;      /* which of them is the weight */
    int64_t weight_rows; /* 0, or the rows of the matrix whose transpose XLA holds */
    size_t workspace;
    int threads, takes_bias, wants_huge_pages;
    int64_t calls;
    struct pass *next;
} pass;

enum { BUCKETS = 4096 };

static pass *buckets[BUCKETS];

/* One thread adds at a time, while any number look up. */
static void add_pass(pass *p)
{
    pass **bucket = &buckets[(uint64_t)p->key % BUCKETS];
    p->next = *bucket;
    __atomic_store_n(bucket, p, __ATOMIC_RELEASE);
}

static pass *find_pass(int64_t key)
{
    pass *p = __atomic_load_n(&buckets[(uint64_t)key % BUCKETS], __ATOMIC_ACQUIRE);
    while (p != NULL && p->key != key)
        p = p->next;
    return p;
}

#endif
