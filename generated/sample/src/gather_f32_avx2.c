/* The gather passes in float32 for avx2. Each file builds on those above it. */

/* The kernels are unrolled already. With gcc they run as fast with few passes, and build in under half the time. */
#if defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC optimize("O1", "expensive-optimizations", "fp-contract=fast", "strict-aliasing", "align-loops=16", \
    "no-tree-dominator-opts", "no-thread-jumps", "no-tree-pta", "no-dse", "no-tree-dse", "no-tree-bit-ccp", \
    "no-tree-sink", "no-tree-slsr", "no-tree-reassoc", "no-ipa-reference", "no-ssa-backprop", "no-inline-functions-called-once")
#endif

#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "form.h"
#include "relations.h"

#include "f32_avx2/vector.h"
#include "f32_avx2/fetcher.h"
#include "f32_avx2/elements.h"
#include "f32_avx2/transpose.h"
#include "f32_avx2/tiles.h"
#include "f32_avx2/gather_slides.h"
#include "f32_avx2/gather_stencils.h"
#include "f32_avx2/gather_quads.h"
#include "core/layer.h"
#include "core/sums.h"
#include "core/move.h"
#include "core/window.h"
#include "core/lookahead.h"
#include "core/multiply.h"
#include "core/schedule.h"
#include "core/phases.h"
#include "core/regions.h"
#include "core/lanes.h"
#include "core/strips.h"
#include "core/borders.h"
#include "core/choose.h"
#include "gather/results.h"
#include "gather/panels.h"
#include "gather/fold.h"
#include "gather/strips.h"
#include "gather/dense.h"
#include "gather/planar.h"
#include "gather/patches.h"
#include "gather/overlaps.h"
#include "gather/depthwise.h"
#include "gather/stencil.h"
#include "gather/grouped.h"
#include "gather/passes.h"

/* Plan a pass, and run it unless `arrays` is NULL. */
__attribute__((visibility("hidden"))) int sample_gather_f32_avx2(const form *f,
    const form_arrays *arrays, void *workspace, size_t workspace_size, int threads, sample_plan *plan)
{
    pass p;
    const int status = plan_pass(&p, f, threads, plan);
    plan->target = "avx2";
    if (status != SAMPLE_OK || !arrays)
        return status;
    if (workspace_size < plan->workspace)
        return SAMPLE_BAD_WORKSPACE;
    run_pass(&p, f, arrays, workspace);
    return SAMPLE_OK;
}
