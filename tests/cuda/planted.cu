/* Small kernels with one bug each, and the emulator's warp instructions, callable from Python. */
#include "launch/queue.h"
#include "plan/product.h"

using namespace planted_cuda;

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Bug {
    const float *source;
    float *result;
    int which;
};

/* In the order of BUGS in the test. */
enum {
    NONE,
    READ_PAST_THE_END,
    READ_BEFORE_THE_START,
    WRITE_PAST_THE_END,
    WRITE_TO_AN_OPERAND,
    SHARED_OVERFLOW,
    MISALIGNED_VECTOR,
    MISALIGNED_SCALAR,
    MISSING_BARRIER,
    MISSING_SECOND_BARRIER,
    TWO_WRITERS_IN_A_BLOCK,
    TWO_WRITERS_IN_A_GRID,
    MISSING_WAIT,
    WAIT_FOR_TOO_LITTLE,
    MISSING_BARRIER_AFTER_A_WAIT,
    UNWRITTEN_SHARED,
    LEFT_FROM_THE_LAST_BLOCK,
    UNWRITTEN_RESULT,
    BARRIER_IN_A_BRANCH,
    TWO_BARRIERS,
    EARLY_EXIT,
    HALF_A_WARP_IN_LDMATRIX,
    BANK_CONFLICT,
};

constexpr int THREADS = 64, BLOCKS = 2;

/* Without a bug: each block reverses its piece of the source, twice, through shared memory. */
static __global__ void reverse(const Bug __grid_constant__ bug)
{
    float *const shared = shared_memory<float[2 * THREADS]>();
    const int t = threadIdx.x, i = blockIdx.x * THREADS + t, other = THREADS - 1 - t,
              which = bug.which;

    mark_main_loop(true);
    if (!(which == UNWRITTEN_SHARED && t == 5)
        && !(which == LEFT_FROM_THE_LAST_BLOCK && blockIdx.x == 1))
        shared[which == TWO_WRITERS_IN_A_BLOCK ? t / 2
               : which == BANK_CONFLICT        ? 2 * t
                                               : t] =
            bug.source[i + (which == READ_PAST_THE_END) - (which == READ_BEFORE_THE_START)];
    mark_main_loop(false);
    if (which == BANK_CONFLICT || (which == EARLY_EXIT && t >= 32)) return;
    if (which == WRITE_TO_AN_OPERAND) const_cast<float *>(bug.source)[i] = 0;
    if (which == SHARED_OVERFLOW) shared[THREADS + t + 1] = 0;
    if (which == MISALIGNED_VECTOR) load_global<4>(bug.source + 1);
    if (which == MISALIGNED_SCALAR)
        bug.result[i] =
            *reinterpret_cast<const float *>(reinterpret_cast<const char *>(bug.source) + 2);
    if (which == TWO_BARRIERS && t < 32)
        __syncthreads();
    else if (which != MISSING_BARRIER && !(which == BARRIER_IN_A_BRANCH && t == 7))
        __syncthreads();
    const float first = shared[other];
    uint32_t matrices[4];
    if (which == HALF_A_WARP_IN_LDMATRIX && t % 32 < 16) load_matrices<false>(matrices, shared);
    if (which != MISSING_SECOND_BARRIER) __syncthreads();

    if (t % 4 == 0) copy_async<16>(shared + t, bug.source + i, true);
    commit_copies();
    if (which == WAIT_FOR_TOO_LITTLE)
        wait_for_copies<1>();
    else if (which != MISSING_WAIT)
        wait_for_copies<0>();
    if (which != MISSING_BARRIER_AFTER_A_WAIT) __syncthreads();
    const float sum = first + shared[other] + (which == UNWRITTEN_RESULT ? bug.result[i] : 0);
    bug.result[which == TWO_WRITERS_IN_A_GRID ? t : i + (which == WRITE_PAST_THE_END)] = sum;
}

template <class Job> static const char *run(Function<Job> function, int64_t blocks, int phases,
                                            const Job &job)
{
    Queue queue(nullptr);
    queue.launch(function, blocks, phases, job);
    forget_arrays();
    return queue.status() == PLANTED_OK ? "" : failure_text();
}

EXPORT const char *run_with_bug(int which, const float *source, float *result)
{
    declare_array(source, 4 * BLOCKS * THREADS);
    declare_result(result, 4 * BLOCKS * THREADS, false);
    return run<Bug>({reverse, "reverse", "", THREADS, 8 * THREADS}, BLOCKS, 1,
                    {source, result, which});
}

template <int BYTES> struct Parameters {
    char bytes[BYTES];
};
template <int BYTES> static __global__ void idle(const Parameters<BYTES> __grid_constant__) {}

/* Past the launcher, which would ask for the shared memory and refuses large parameters. */
EXPORT const char *launch_directly(unsigned threads, unsigned blocks_y, int shared_bytes, int ask,
                                   int large)
{
    Parameters<4100> job;
    void *arguments[] = {&job};
    const dim3 grid(1, blocks_y), block(threads);
    cudaError_t error =
        ask ? cudaFuncSetAttribute(idle<4>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   shared_bytes)
            : cudaSuccess;
    if (!error && large)
        error = cudaLaunchKernel(idle<4100>, grid, block, arguments, shared_bytes, nullptr);
    else if (!error)
        error = cudaLaunchKernel(idle<4>, grid, block, arguments, shared_bytes, nullptr);
    cudaFuncSetAttribute(idle<8>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         0); /* forget the permission */
    forget_arrays();
    return error ? cudaGetErrorString(error) : "";
}

/* Returns the status, and in `devices` where the kernel ran and which device is
 * current afterwards. */
EXPORT int launch_in_scenario(const char *name, int devices[2])
{
    const char result = 0, operand = 0;
    const auto is = [&](const char *other) { return strcmp(name, other) == 0; };
    emulator::Scenario &s = emulator::scenario();
    s = {};
    s.launched_on = -1;
    s.launch_error = is("no driver") ? cudaErrorInsufficientDriver
                     : is("old GPU") ? cudaErrorNoKernelImageForDevice
                     : is("failure") ? cudaErrorLaunchFailure
                                     : cudaSuccess;
    s.on_host = is("host operand") ? &operand : nullptr;
    s.on_device_1 = is("other device") ? &result : is("mixed devices") ? &operand : nullptr;
    int status;
    {
        Queue queue(nullptr);
        queue.admit(&result, "the result");
        if (!is("other device")) queue.admit(&operand, "an operand");
        queue.launch<Parameters<4>>({idle<4>, "idle", "", 32, 0}, 1, 1, {});
        status = queue.status();
    }
    devices[0] = s.launched_on, devices[1] = s.current_device;
    s = {};
    forget_arrays();
    return status;
}

EXPORT const char *last_failure() { return failure_text(); }

/* Each lane's registers, by lane. `kind` is 0 for m16n8k8, 1 for m16n8k16, and 2 for that in
 * bfloat16. */
struct Fragments {
    const uint32_t *a, *b;
    float *c;
    int kind;
};

static __global__ void multiply(const Fragments __grid_constant__ p)
{
    uint32_t a[4], b[2];
    float c[4];
    for (int i = 0; i < 4; i++) c[i] = p.c[4 * threadIdx.x + i];
    for (int i = 0; i < 4; i++)
        a[i] = p.a[4 * threadIdx.x + i], b[i / 2] = p.b[2 * threadIdx.x + i / 2];
    if (p.kind == 0)
        mma_16x8x8(Half{}, c, a, b);
    else if (p.kind == 1)
        mma_16x8x16(Half{}, c, a, b);
    else if (p.kind == 2)
        mma_16x8x16(Bfloat{}, c, a, b);
    else
        mma_16x8x8(float{}, c, a, b);
    for (int i = 0; i < 4; i++) p.c[4 * threadIdx.x + i] = c[i];
}

EXPORT const char *run_mma(int kind, const uint32_t *a, const uint32_t *b, float *c)
{
    declare_array(a, 32 * 16), declare_array(b, 32 * 8), declare_result(c, 32 * 16, true);
    return run<Fragments>({multiply, "multiply", "", 32, 0}, 1, 1, {a, b, c, kind});
}

/* Lane l names the line lines[8*l ...], and its registers go to loaded[4*l ...]. */
struct Load {
    const uint16_t *lines;
    uint32_t *loaded;
    int transpose;
};

static __global__ void load(const Load __grid_constant__ l)
{
    uint16_t *const line = shared_memory<uint16_t[256]>() + 8 * threadIdx.x;
    for (int i = 0; i < 8; i++) line[i] = l.lines[8 * threadIdx.x + i];
    __syncthreads();
    uint32_t registers[4];
    if (l.transpose)
        load_matrices<true>(registers, line);
    else
        load_matrices<false>(registers, line);
    for (int i = 0; i < 4; i++) l.loaded[4 * threadIdx.x + i] = registers[i];
}

EXPORT const char *run_ldmatrix(int transpose, const uint16_t *lines, uint32_t *loaded)
{
    declare_array(lines, 512), declare_result(loaded, 512, false);
    return run<Load>({load, "load", "", 32, 512}, 1, 1, {lines, loaded, transpose});
}

EXPORT void convert(int count, const float *values, uint16_t *halves, uint16_t *bfloats,
                    float *widened)
{
    for (int i = 0; i < count; i++) {
        halves[i] = narrow<Half>(values[i]).bits, bfloats[i] = narrow<Bfloat>(values[i]).bits;
        widened[i] = widen(Half{halves[i]});
    }
}

/* Replaces each number by its quotient and each base by the remainder. */
EXPORT void divide(int count, uint64_t *numbers, uint64_t *bases)
{
    for (int i = 0; i < count; i++) bases[i] = take_digit(numbers[i], divisor(bases[i]));
}
