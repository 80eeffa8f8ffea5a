/* The adjoint of padding: folding the border of the padded copy back in. */

INLINE int64_t count_slabs(const border_job *b)
{
    const tensor *t = b->padded;
    return t->size[0] * t->stride[0] / (t->size[b->axis] * t->stride[b->axis]);
}

/* Along one axis, adds each position of the border to its source. */
static void fold_slabs(job *j, int64_t index)
{
    const border_job *b = j->context;
    const form_axis *axis = &b->form->axes[b->axis - 1];
    const int64_t step = b->padded->stride[b->axis], length = b->padded->size[b->axis];
    const int64_t end = min_int((index + 1) * b->lines_per_task, count_slabs(b));
    const int64_t past = axis->x_size + axis->pad_after;
    const int mode = b->form->padding_mode;
    for (int64_t slab = index * b->lines_per_task; slab < end; slab++)
        for (int64_t lane = 0; lane < step; lane += LANES) {
            const place origin = advance(b->padded->data, (slab * length + axis->pad_before) * step + lane);
            const int count = (int)min_int(LANES, step - lane);
            for (int64_t i = -axis->pad_before; i < past;) {
                if (i == 0 && (i = axis->x_size) == past)
                    break;
                /* Replication sends any number of positions to one source. */
                const int64_t source = padded_source(i, axis->x_size, mode);
                vec high = read_up_to(advance(origin, source * step), count), low = {0};
                for (; i != 0 && i < past && padded_source(i, axis->x_size, mode) == source; i++)
                    low = two_sum(&high, low + read_up_to(advance(origin, i * step), count));
                write_up_to(advance(origin, source * step), high + low, count);
            }
        }
}

/* Copies the inside of the padded copy to the result, with the bias. */
static void crop_lines(job *j, int64_t index)
{
    const border_job *b = j->context;
    const form_axis *axes = b->form->axes;
    const int64_t depth = depth_of(b->padded), length = axes[DIMS - 1].x_size * depth;
    const int64_t lines = b->plain->size[0] * b->plain->stride[0] / length;
    const int64_t end = min_int((index + 1) * b->lines_per_task, lines);
    for (int64_t line = index * b->lines_per_task; line < end; line++) {
        int64_t rest = line, at = axes[DIMS - 1].pad_before * depth;
        for (int a = DIMS - 2; a >= 0; a--) {
            at += (rest % axes[a].x_size + axes[a].pad_before) * b->padded->stride[a + 1];
            rest /= axes[a].x_size;
        }
        real *const from = (real *)b->padded->data.at + at + rest * b->padded->size[1] * b->padded->stride[1];
        const int64_t channel = b->padded->last ? 0 : rest % b->padded->all_channels;
        for (int64_t c = 0; b->bias.at && c < depth; c++) {
            const real bias = read_one(advance(b->bias, channel + c));
            for (int64_t i = c; i < length; i += depth)
                from[i] += bias;
        }
        for (int64_t i = 0; i < length; i += LANES) {
            const int count = (int)min_int(LANES, length - i);
            const place to = advance(b->plain->data, line * length + i);
            const vec value = read_up_to((place){(char *)(from + i), 1}, count);
            write_up_to(to, b->form->accumulate ? read_up_to(to, count) + value : value, count);
        }
    }
}

ROUTINE void fold_copy(const job *j, const form *f, const tensor *plain, const tensor *padded, place bias)
{
    border_job b = {.job = *j, .plain = plain, .padded = padded, .form = f, .bias = bias};
    for (b.axis = 1; b.axis < AXES; b.axis++)
        if (padded->size[b.axis] > plain->size[b.axis])
            run_lines(&b, fold_slabs, count_slabs(&b), padded->size[b.axis] * padded->stride[b.axis]);
    const int64_t length = plain->size[DIMS] * depth_of(padded);
    run_lines(&b, crop_lines, plain->size[0] * plain->stride[0] / length, length);
}
