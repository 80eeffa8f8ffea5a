/* Choosing a kernel, and the workspace that it needs. */

/* The scratch bound, in reals: a little under 64 MiB, 1 MiB a thread and ten weights. */
enum { SHARED_ALLOWANCE = (60 << 20) / sizeof(real), THREAD_ALLOWANCE = (1 << 20) / sizeof(real) };

/* Less work than this does not pay for one more thread, or for having several at all. */
enum { WORK_PER_THREAD = 50000, WORK_FOR_THREADS = 200000 };

enum { MAX_ENGINES = 9 }; /* two may come in a streaming form as well */

typedef struct pass {
    layer layer;
    schedule chosen;
    schedule exact; /* what runs instead if the chosen kernel would multiply padding by an infinity */
    int border;
    int guarded;         /* the operands' values may make the chosen kernel give up */
    int64_t padded_size; /* reals in the padded copy of x */
} pass;

INLINE int64_t allowance(const layer *l) { return SHARED_ALLOWANCE + 10 * l->weights; }

/* Winograd's rounding would let later inputs leak into the earlier outputs of such a layer. */
INLINE int has_causal_axis(const form *f)
{
    for (const form_axis *x = f->axes; x != f->axes + DIMS; x++)
        if (is_causal(x->taps, x->stride, x->dilation, x->pad_before, x->pad_after, f->transposed))
            return 1;
    return 0;
}

/* Describes the layer that the kernels will see. */
ROUTINE int begin_pass(pass *p, const form *f)
{
    p->border = has_border(f);
    p->guarded = 0;
    p->chosen = p->exact = (schedule){.threads = 1};
    const form inner = p->border ? without_border(*f) : *f;
    describe(&p->layer, &inner);
    p->padded_size = p->border ? round_up(p->layer.x.size[0] * p->layer.x.stride[0], LINE) : 0;
    if (p->border && p->layer.adjoint) {
        p->layer.x.data.wide = 1;
        p->layer.accumulate = 0;
    }
    /* No machine holds a larger weight, and buffer sizes could overflow. */
    return p->layer.weights <= (int64_t)1 << 36 ? SAMPLE_OK : SAMPLE_BAD_SIZE;
}

/* A quarter is left for the splits of a weight gradient. */
INLINE double share_of_allowance(const layer *l, const schedule *s) { return (double)(s->each.shared + s->each.scratch) / (double)(allowance(l) / 4 * 3); }

/* Lists the kernels that can take the layer, uncut. Returns how many, or 0 with the reason. */
ROUTINE int list_candidates(const layer *l, const form *f, const engine *const *engines, schedule *list, const char **refusal)
{
    const int direct_only = f->algorithm == SAMPLE_DIRECT || (f->algorithm == SAMPLE_AUTO && has_causal_axis(f));
    int count = 0;
    *refusal = "this library holds no Winograd kernel, which takes 1 to 3 axes";
    for (const engine *const *e = engines; *e; e++) {
        if ((*e)->algorithm == SAMPLE_WINOGRAD ? direct_only : f->algorithm == SAMPLE_WINOGRAD)
            continue;
        schedule *const s = &list[count];
        *s = (schedule){.engine = *e, .unfetched = 8 * CACHE, .option[0] = f->algorithm == SAMPLE_WINOGRAD};
        const char *const why_not = (*e)->outline(l, s);
        if (!why_not)
            take_whole(l, s), count++;
        else if (e == engines || e[-1]->algorithm != (*e)->algorithm)
            *refusal = why_not;
    }
    if (count > 0)
        *refusal = "the transformed operands would exceed the scratch bound";
    return count;
}

/* Picks the cheapest of the kernels that can run the layer, or the one that the form asks for. The
 * first of `engines` runs anything. Planning is part of each call, so hopeless kernels are not cut. */
ROUTINE int choose(pass *p, const form *f, const engine *const *engines, sample_plan *plan)
{
    const layer *l = &p->layer;
    const char *refusal;
    schedule list[MAX_ENGINES];
    int cut[MAX_ENGINES] = {0}, likeliest = 0;
    const int count = list_candidates(l, f, engines, list, &refusal);
    for (int i = 1; i < count; i++)
        likeliest = list[i].cost < list[likeliest].cost ? i : likeliest;
    double best = 1e300;
    for (int turn = 0; turn < count; turn++) {
        const int i = (likeliest + turn) % count;
        cut[i] = f->candidate || list[i].cost < 1.4 * best || share_of_allowance(l, &list[i]) > 0.4;
        if (cut[i])
            fit_cache(l, &list[i], f->candidate ? 1e300 : best);
        if (list[i].engine != engines[0] && share_of_allowance(l, &list[i]) > 1)
            list[i].engine = NULL;
        else if (list[i].cost < best)
            best = list[i].cost;
    }
    plan->candidates = 0;
    for (const schedule *s = list; s != list + count; s++)
        if (s->engine && (++plan->candidates == f->candidate || (!f->candidate && !p->chosen.engine && s->cost <= best)))
            p->chosen = *s;
    if (!p->chosen.engine) {
        plan->reason = plan->candidates ? "" : refusal;
        return plan->candidates ? SAMPLE_BAD_CANDIDATE : SAMPLE_BAD_ALGORITHM;
    }
    if (p->chosen.engine->multiplies_padding) {
        p->exact = list[0];
        if (!cut[0])
            fit_cache(l, &p->exact, 0);
    }
    p->guarded = p->chosen.engine->algorithm == SAMPLE_WINOGRAD && f->algorithm != SAMPLE_WINOGRAD;
    plan->algorithm = p->chosen.engine->algorithm;
    plan->kernel = p->chosen.engine->name;
    plan->source = p->chosen.engine->source;
    plan->reason = p->chosen.engine->reason;
    return SAMPLE_OK;
}

/* The plan of a pass that has nothing to sum. */
ROUTINE int choose_nothing(const form *f, sample_plan *plan)
{
    plan->workspace = 0;
    plan->tasks = 0;
    plan->algorithm = SAMPLE_DIRECT;
    plan->candidates = 1;
    plan->kernel = "empty";
    plan->source = "src/core/choose.h";
    plan->reason = "an array is empty, so there is nothing to sum";
    return f->candidate > 1 ? SAMPLE_BAD_CANDIDATE : SAMPLE_OK;
}

/* Gives a schedule as many of the threads as its work and the scratch bound allow. Dimensions from
 * `from` on may be cut for them. */
ROUTINE int64_t share_out(const layer *l, schedule *s, int threads, int from)
{
#ifdef _OPENMP
    const double worthwhile = s->cost < WORK_FOR_THREADS ? 1 : 1 + s->cost / WORK_PER_THREAD;
    s->threads = threads > 0 ? threads : omp_get_max_threads();
    s->threads = worthwhile < s->threads ? (int)worthwhile : s->threads;
#else
    (void)threads;
    s->threads = 1;
#endif
    feed_threads(l, s, from);
    s->each.shared += s->staged;
    const int64_t elements = l->x.positions * l->x.all_channels + l->g.positions * l->g.all_channels + l->weights;
    s->lines = elements > s->unfetched ? reals_for(MAX_LINES + LINE, sizeof(int64_t)) : 0;
    const int64_t excess = s->each.scratch + s->lines - THREAD_ALLOWANCE;
    if (excess > 0)
        s->threads = (int)max_int(1, min_int(s->threads, (allowance(l) - s->each.shared) / excess));
    return s->each.shared + s->threads * (s->each.scratch + s->lines);
}

INLINE size_t workspace_bytes(const pass *p, int64_t reals) { return (size_t)(p->padded_size + reals + LINE) * sizeof(real); }

INLINE real *align_workspace(void *workspace) { return (real *)((char *)workspace + (-(uintptr_t)workspace & 63)); }

INLINE job job_for(const pass *p, const schedule *s, real *workspace)
{
    real *const shared = workspace + p->padded_size;
    return (job){.layer = &p->layer, .schedule = s, .shared = shared, .scratch = shared + s->each.shared};
}

/* What is staged lies at the end of the shared scratch. */
INLINE real *staged_of(const job *j) { return j->shared + j->schedule->each.shared - j->schedule->staged; }

/* An empty array may be NULL, to which not even 0 may be added. */
INLINE char *address_of(void *array) { return array ? array : (void *)zeros; }

/* Points the layer at the arrays, or for x at its padded copy. Returns the caller's x. */
ROUTINE tensor bind_arrays(pass *p, const form *f, const form_arrays *arrays, real *workspace)
{
    layer *const l = &p->layer;
    l->g.data.at = address_of(arrays->g);
    l->w.at = address_of(arrays->w);
    l->bias.at = p->border && l->adjoint ? NULL : arrays->bias;
    l->x.data.at = p->border ? (char *)workspace : address_of(arrays->x);
    tensor plain = l->x;
    if (p->border) {
        for (int a = 1; a < AXES; a++)
            plain.size[a] = f->axes[a - 1].x_size;
        set_strides(&plain, f->groups, f->x_channels, f->x_last);
        plain.data = (place){arrays->x, 0};
        if (!l->adjoint && p->padded_size > 0) {
            const job j = job_for(p, &p->chosen, workspace);
            pad_copy(&j, f, &plain, &l->x);
        }
    }
    return plain;
}
