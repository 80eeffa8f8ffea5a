/* The passes whose result is g or x: each result gathers from its source, and no two tasks write
 * the same element. */

static const engine *const engines[] = {
    &dense,
    &dense_streaming,
    &planar,
    &patches,
    &overlaps,
    &depthwise,
    &stencil,
    &grouped,
    NULL,
};

static void refit(const layer *l, schedule *s)
{
    if (!s->engine || s->engine->outline(l, s))
        return;
    take_whole(l, s);
    fit_cache(l, s, 1e300);
}

static int plan_pass(pass *p, const form *f, int threads, sample_plan *plan)
{
    int status = begin_pass(p, f);
    const layer *l = &p->layer;
    if (status != SAMPLE_OK)
        return status;
    if (result_of(l)->positions == 0 || result_of(l)->channels == 0)
        return choose_nothing(f, plan);
    form asked = *f;
    if (source_of(l)->channels == 0)
        asked.algorithm = SAMPLE_DIRECT;
    /* The bits must not depend on the order that the result is wanted in, so neither may the kernel. */
    tensor *const result = l->adjoint ? &p->layer.x : &p->layer.g;
    const tensor wanted = *result;
    set_strides(result, l->groups, wanted.channels, source_of(l)->last);
    if ((status = choose(p, &asked, engines, plan)) != SAMPLE_OK)
        return status;
    const int reordered = result->last != wanted.last;
    *result = wanted;
    if (reordered) {
        refit(l, &p->chosen);
        refit(l, &p->exact);
    }
    /* Results that may be given up must not be added to the caller's values yet. */
    const int64_t results = result->positions * result->all_channels;
    p->chosen.staged = p->guarded && l->accumulate && results <= SHARED_ALLOWANCE / 4 ? round_up(results + LANES, LINE) : 0;
    int64_t reals = share_out(l, &p->chosen, threads, 0);
    if (p->exact.engine)
        reals = max_int(reals, share_out(l, &p->exact, p->chosen.threads, p->exact.dims));
    plan->workspace = workspace_bytes(p, reals);
    plan->tasks = p->chosen.tasks;
    return SAMPLE_OK;
}

static void run_box(job *j, int64_t index)
{
    const schedule *s = j->schedule;
    box b;
    if (j->next >= 0 && j->ahead.lines) {
        struct range source, result;
        find_box(s, j->next, 0, s->dims, &b);
        s->engine->find_channels(j->layer, s, &b, &source, &result);
        expect_box(j, &b, source, result);
    }
    find_box(s, index, 0, s->dims, &b);
    s->engine->run(j, &b);
}

ROUTINE void run_boxes(const job *j)
{
    if (j->schedule->engine->prepare)
        j->schedule->engine->prepare(j);
    run_tasks(j, run_box, j->schedule->tasks);
}

ROUTINE void finish_pass(const pass *p, const job *j, const form *f, const form_arrays *arrays, const tensor *plain)
{
    if (p->border && p->layer.adjoint)
        fold_copy(j, f, plain, &p->layer.x, (place){arrays->bias, 0});
}

static void run_pass(pass *p, const form *f, const form_arrays *arrays, void *given)
{
    if (!p->chosen.engine)
        return;
    const layer *l = &p->layer;
    real *const workspace = align_workspace(given);
    const tensor plain = bind_arrays(p, f, arrays, workspace);
    const job j = job_for(p, p->exact.engine && !all_finite(l->w, l->weights) ? &p->exact : &p->chosen, workspace);
    run_boxes(&j);
    finish_pass(p, &j, f, arrays, &plain);
}
