/* Cutting a grid into tasks. The planner halves boxes until they fit the cache, and then for as long
 * as that helps the threads. The second step never changes the order of any sum, so the bits do not
 * depend on the thread count. */
#ifndef SAMPLE_PLAN_CUTS_H
#define SAMPLE_PLAN_CUTS_H

#include "schedule.h"

ROUTINE double total_cost(const schedule *s)
{
    return s->each.cost * (double)count_boxes(s, 0, s->dims) + s->each.prepare;
}

/* Halves the dimension, of those from `from` to `to`, that leaves the best `score`. */
ROUTINE int halve(const kernel *k, const layer *l, schedule *s, int from, int to, double (*score)(const schedule *))
{
    int best = -1;
    double best_score = 0;
    estimate best_each = s->each;
    for (int d = from; d < to; d++) {
        const int64_t whole = s->box[d];
        if (whole == 1)
            continue;
        s->box[d] = (whole + 1) / 2;
        s->each = k->cost(l, s);
        const double value = score(s);
        if (best < 0 || value < best_score)
            best = d, best_score = value, best_each = s->each;
        s->box[d] = whole;
    }
    s->each = best_each;
    if (best >= 0)
        s->box[best] = (s->box[best] + 1) / 2;
    return best >= 0;
}

/* A cut that makes no room is worth less than one that does. */
static double crowded_cost(const schedule *s) { return total_cost(s) * (1 + s->each.fill / (s->each.fill + 4) / 4); }

/* Undoes one halving in exchange for another, or for none, if that is cheaper and still fits. */
ROUTINE int trade_cuts(const kernel *k, const layer *l, schedule *s, const int64_t *uncut)
{
    const schedule start = *s;
    for (int grown = 0; grown < start.dims; grown++) {
        if (start.box[grown] == uncut[grown])
            continue;
        schedule trial = start;
        for (trial.box[grown] = uncut[grown]; (trial.box[grown] + 1) / 2 > start.box[grown];)
            trial.box[grown] = (trial.box[grown] + 1) / 2;
        for (int cut = 0; cut < start.dims; cut++) {
            const int64_t whole = trial.box[cut];
            if (whole == 1)
                continue;
            trial.box[cut] = cut == grown ? whole : (whole + 1) / 2;
            trial.each = k->cost(l, &trial);
            if (trial.each.fill <= 1 && total_cost(&trial) < 0.995 * total_cost(s))
                *s = trial;
            trial.box[cut] = whole;
        }
    }
    return total_cost(s) < total_cost(&start);
}

/* Starts with a box of the whole grid. Cutting it seldom lowers the cost, and never by much. */
ROUTINE void take_whole(const kernel *k, const layer *l, schedule *s)
{
    /* Far larger boxes need no estimate, and their sizes could overflow. */
    enum { MOST_POSITIONS = 1 << 15 };
    memcpy(s->box, s->size, (size_t)s->positional * sizeof(int64_t));
    for (int d = 0; volume_of(s->box, s->positional) > MOST_POSITIONS; d = 0) {
        for (int other = 1; other < s->positional && s->box[0] == 1; other++)
            if (s->box[other] > s->box[d] * (other == s->positional - 1 ? 4 : 1))
                d = other;
        s->box[d] = (s->box[d] + 1) / 2;
    }
    s->each = k->cost(l, s);
    s->cost = total_cost(s);
}

/* Cuts that box until it fits the cache. This depends on the problem alone. It gives up on
 * improving the cuts once the cost is hopeless beside `to_beat`. */
ROUTINE void fit_cache(const kernel *k, const layer *l, schedule *s, double to_beat)
{
    enum { WORTH_TRADING = 4000000 };
    int64_t uncut[MAX_GRID];
    memcpy(uncut, s->box, sizeof uncut);
    while (s->each.fill > 1 && halve(k, l, s, 0, s->dims, crowded_cost))
        continue;
    for (int round = 0; round < 3 && total_cost(s) > WORTH_TRADING && total_cost(s) < 1.5 * to_beat; round++)
        if (!trade_cuts(k, l, s, uncut))
            break;
    s->cost = total_cost(s);
}

ROUTINE int64_t count_tasks(const schedule *s)
{
    return s->splits ? s->samples * s->splits * count_boxes(s, s->positional, s->dims) : count_boxes(s, 0, s->dims);
}

/* How long the threads take: they wait for the last round of tasks, and a little for each other. */
static double finish_time(const schedule *s)
{
    const int64_t tasks = count_tasks(s);
    return total_cost(s) / (double)tasks * ((double)pieces_of(tasks, s->threads) + STRAGGLING);
}

/* Cuts on, from dimension `from`, while that brings the end nearer. */
ROUTINE void feed_threads(const kernel *k, const layer *l, schedule *s, int from)
{
    schedule trial = *s;
    while (s->threads > 1 && count_tasks(&trial) < 16 * s->threads && halve(k, l, &trial, from, s->dims, finish_time)) {
        if (finish_time(&trial) < finish_time(s))
            *s = trial;
        else if (count_tasks(&trial) > 2 * s->threads)
            break;
    }
    s->tasks = count_tasks(s);
}

#endif
