/* Runs passes for remote.py, in a process that may be sanitized, emulated, or about to crash.
 *
 * Each array lies against a page that cannot be touched, and operands cannot be written. Under
 * AddressSanitizer its other end is watched too. The page stays, for the masked vector loads and
 * stores that the sanitizer does not see. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, size) (void)0
#endif

enum { MOST_ARRAYS = 4, ABSENT = -1 };

typedef struct plan {
    size_t size, workspace;
    int64_t tasks;
    int32_t algorithm, candidates;
    const char *kernel, *reason, *target, *source;
} plan;

typedef int planner(void *problem, int threads, plan *);
typedef int pass2(void *problem, void *, void *, void *workspace, size_t, int threads);
typedef int pass3(void *problem, void *, void *, void *, void *workspace, size_t, int threads);
typedef int pass4(void *problem, void *, void *, void *, void *, void *workspace, size_t, int);

typedef struct block {
    char *data, *mapping;
    size_t size, mapped;
} block;

static void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "runner: %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static block allocate(size_t size, int guard_end)
{
    const size_t page = sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    char *mapping = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapping != MAP_FAILED, "mmap");
    require(!mprotect(mapping + page, inner, PROT_READ | PROT_WRITE), "mprotect");
    char *data = mapping + page + (guard_end ? inner - size : 0);
    ASAN_POISON_MEMORY_REGION(mapping + page, inner);
    ASAN_UNPOISON_MEMORY_REGION(data, size);
    return (block){data, mapping, size, inner + 2 * page};
}

static void protect(block b)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    if (b.mapping)
        require(!mprotect(b.mapping + page, b.mapped - 2 * page, PROT_READ), "mprotect");
}

static void release(block b)
{
    ASAN_UNPOISON_MEMORY_REGION(b.mapping, b.mapped);
    if (b.mapping)
        munmap(b.mapping, b.mapped);
}

static int64_t read_number(void)
{
    int64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1)
        exit(EXIT_SUCCESS);
    return number;
}

static block read_block(int guard_end)
{
    const int64_t size = read_number();
    if (size == ABSENT)
        return (block){0};
    const block b = allocate(size, guard_end);
    require(fread(b.data, 1, b.size, stdin) == b.size, "a request was cut short");
    return b;
}

static void *read_symbol(void *library)
{
    const block name = read_block(1);
    void *symbol = dlsym(library, name.data);
    require(symbol != NULL, name.data);
    release(name);
    return symbol;
}

static void serve(void)
{
    const int threads = read_number(), guard_end = read_number(), count = read_number();
    const block path = read_block(1);
    void *library = dlopen(path.data, RTLD_NOW);
    require(library != NULL, dlerror());
    planner *make_plan = read_symbol(library);
    void *pass = read_symbol(library);
    const block problem = read_block(1);
    block a[MOST_ARRAYS] = {{0}};
    for (int i = 0; i < count; i++)
        a[i] = read_block(guard_end);
    for (int i = 0; i < count - 1; i++)
        protect(a[i]);

    plan p = {.size = sizeof p, .kernel = "none", .target = "none"};
    int status = make_plan(problem.data, threads, &p);
    if (status == 0) {
        const block w = allocate(p.workspace, guard_end);
        memset(w.data, 0xff, w.size); /* NaN, should a kernel read what it never wrote */
        if (count == 2)
            status = ((pass2 *)pass)(problem.data, a[0].data, a[1].data, w.data, w.size, threads);
        else if (count == 3)
            status = ((pass3 *)pass)(problem.data, a[0].data, a[1].data, a[2].data, w.data, w.size,
                threads);
        else
            status = ((pass4 *)pass)(problem.data, a[0].data, a[1].data, a[2].data, a[3].data,
                w.data, w.size, threads);
        release(w);
    }
    printf("%d %d %s %s\n", status, p.candidates, p.target, p.kernel);
    fwrite(a[count - 1].data, 1, a[count - 1].size, stdout);
    fflush(stdout);

    for (int i = 0; i < count; i++)
        release(a[i]);
    release(problem);
    release(path);
}

int main(void)
{
    for (;;)
        serve();
}
