/* The patches kernel for many channels. It is listed apart, and late, so that the candidates
 * before it keep the numbers by which callers force them. */
#ifndef SAMPLE_KERNELS_GATHER_WIDE_PATCHES_H
#define SAMPLE_KERNELS_GATHER_WIDE_PATCHES_H

#include "patches.h"

typedef patches_layout wide_patches_layout;

INLINE void lay_wide_patches(wide_patches_layout *p, const layer *l, const schedule *s) { lay_patches(p, l, s); }

static const char *wide_patches_applies(const layer *l, schedule *s) { return has_wide_patches(l) ? outline_patches(l, s) : "the channels are few"; }

static const kernel wide_patches = {
    .name = "patches",
    .source = "src/kernels/gather/wide_patches.h",
    .reason = "the windows tile the image, so the pass is one product with the weight as it lies",
    .algorithm = SAMPLE_DIRECT,
    .applies = wide_patches_applies,
    .cost = patches_cost,
    .run = &patches_executor,
};

#endif
