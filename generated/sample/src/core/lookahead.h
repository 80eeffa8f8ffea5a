/* Fetching ahead. Packing reads many short stretches, each of which would wait for memory. So a
 * task lists the cache lines that the next one needs, and its arithmetic fetches them on the side. */

enum { MAX_LINES = 12288 };

typedef struct lookahead {
    const void **lines, **next, **end; /* room for MAX_LINES and BLOCK more; NULL switches it off */
} lookahead;

static const real zeros[2 * PANEL];

/* What the micro-kernel fetches when there is nothing to fetch. */
static const void *const no_lines[BLOCK] = {[0 ... BLOCK - 1] = zeros};

INLINE void forget_lines(lookahead *ahead) { ahead->next = ahead->end = ahead->lines; }

/* Hands out the next `count` lines, at most BLOCK. */
INLINE const void *const *take_lines(lookahead *ahead, int64_t count)
{
    const void **const lines = ahead->next;
    if (lines == ahead->end)
        return no_lines;
    for (const void **spare = ahead->end; spare < lines + count; spare++)
        *spare = zeros;
    ahead->next += min_int(count, ahead->end - lines);
    return lines;
}

/* For kernels that do not fetch: a burst between their calls. */
INLINE void fetch_lines(lookahead *ahead, int64_t count)
{
    const void **line = ahead->next, **const end = line + min_int(count, ahead->end - line);
    for (; line != end; line++)
        fetch(*line);
    ahead->next = end;
}

ROUTINE void list_lines(lookahead *ahead, place array, const loop *loops, int n, int64_t length)
{
    const void **const limit = ahead->lines + MAX_LINES;
    if (n > 0) {
        for (int64_t i = 0; i < loops->count && ahead->end != limit; i++)
            list_lines(ahead, advance(array, i * loops->a), loops + 1, n - 1, length);
        return;
    }
    typedef uintptr_t addresses __attribute__((vector_size(sizeof(vec)), aligned(sizeof(uintptr_t)), may_alias));
    enum { AT_ONCE = sizeof(addresses) / sizeof(uintptr_t) };
    const uintptr_t first = (uintptr_t)array.at & -64, past = (uintptr_t)advance(array, length).at;
    const int64_t count = min_int((int64_t)((past - first + 63) / 64), limit - ahead->end);
    addresses lines = {0};
#pragma GCC unroll 8
    for (int i = 0; i < AT_ONCE; i++)
        lines[i] = 64 * (uintptr_t)i;
    lines += first;
    for (int64_t i = 0; i < count; i += AT_ONCE, lines += 64 * AT_ONCE)
        *(addresses *)(ahead->end + i) = lines;
    ahead->end += count;
}

/* Lists the lines that nested loops reach through their `a`. */
ROUTINE void expect(lookahead *ahead, place array, loop *given, int n)
{
    loop loops[MAX_LOOPS];
    for (int i = 0; i < n; i++)
        given[i].b = given[i].a;
    if (!ahead->lines || (n = sort_loops(loops, given, n, LOAD)) <= 0)
        return;
    int64_t length = 1;
    for (; n > 0 && loops[n - 1].a < length + LINE; n--)
        length += (loops[n - 1].count - 1) * loops[n - 1].a;
    list_lines(ahead, array, loops, n, length);
}

ROUTINE void expect_weights(lookahead *ahead, const layer *l, place weight, const weight_block *b)
{
    loop loops[4];
    const int64_t first = weight_loops(l, b, loops);
    expect(ahead, advance(weight, first), loops, 4);
}

ROUTINE void expect_window(lookahead *ahead, const tensor *t, const window *w, struct range channels)
{
    int64_t piece[AXES] = {0}, pieces[AXES];
    for (int a = 0; a < AXES; a++)
        pieces[a] = w->axes[a].pieces;
    do {
        loop loops[AXES + 1] = {[AXES] = {channels.count, t->channel_stride, 0}};
        int64_t from = channels.first * t->channel_stride;
        for (int a = 0; a < AXES; a++) {
            const clipped c = clip(&w->axes[a], piece[a]);
            loops[a] = (loop){c.count, w->axes[a].step * t->stride[a], 0};
            from += c.position * t->stride[a];
        }
        expect(ahead, advance(t->data, from), loops, AXES + 1);
    } while (next_index(piece, pieces, AXES));
}
