/* The two limits that no kernel can pass. The build defines REAL, VECTOR_BYTES, REGISTERS. */
#include <stdint.h>

typedef REAL vector __attribute__((vector_size(VECTOR_BYTES)));

/* Enough independent chains to hide the latency, and few enough for the registers. */
enum { CHAINS = REGISTERS * 3 / 4, LANES = VECTOR_BYTES / sizeof(REAL) };

/* Multiplies and adds in registers only, and returns how many operations that was. */
double multiply_add(int64_t steps, double factor, double *sink, int threads) {
    double total = 0, operations = 0;
    (void)threads;
#pragma omp parallel num_threads(threads) reduction(+ : total, operations)
    {
        const vector scale = (vector){0} + (REAL)factor;
        vector sums[CHAINS];
#pragma GCC unroll 32
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = scale + (REAL)chain;
        for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 32
            for (int chain = 0; chain < CHAINS; chain++)
                sums[chain] = sums[chain] * scale + scale;
        }
#pragma GCC unroll 32
        for (int chain = 0; chain < CHAINS; chain++)
            for (int lane = 0; lane < LANES; lane++)
                total += sums[chain][lane];
        operations += 2.0 * CHAINS * LANES * (double)steps;
    }
    *sink = total;
    return operations;
}

/* Reads two thirds of an aligned buffer and writes the rest, as a backward pass does. */
void stream(void *buffer, int64_t bytes, int threads) {
    const int64_t count = bytes / VECTOR_BYTES / 3;
    vector *data = buffer;
    (void)threads;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t i = 0; i < count; i++)
        data[i] = data[count + i] + data[2 * count + i];
}
