/* What the planner takes each piece of work to cost, in the time of one vector multiply-add. The numbers
 * rank kernels and choose their cuts. Unless a group says otherwise they are estimates, not measurements:
 * `Conv(algorithm="tune")` times every candidate, and so shows where they are wrong. */
#ifndef SAMPLE_PLAN_COSTS_H
#define SAMPLE_PLAN_COSTS_H

/* The micro-kernel. */
static const int TILE_COST = 4;            /* starting and storing a vector of sums */
static const int PACK_COST = 14;           /* packing a vector of the weight */
static const int STORE_COST = 20;          /* storing a vector of its gradient */
static const int USUAL_TILE_ROWS = 6;      /* the height of a usual tile */
static const double TILE_LOAD_COST = 1.25; /* loading an operand of a tile */
static const int TERM_LATENCY = 6;         /* the least that one term of a tile takes */
static const double FAR_LANES_COST = 0.15; /* more for a product whose vector comes from the level-2 cache */

/* Memory, and moving windows. */
static const double LINE_COST = 9.0;   /* a cache line from memory */
static const int STRETCH_COST = 36;    /* starting a stretch of memory */
static const int SINGLE_COST = 2;      /* copying one element */
static const int SINGLE_ROW_COST = 4;  /* starting a row of those */
static const int WINDOW_COPY_COST = 3; /* copying a vector of a window */
static const int PLANE_ROW_COST = 5;   /* starting a row of a plane */
static const int POSITION_COST = 2;    /* starting the channels of a position */
static const int TO_PLANES_COST = 9;   /* transposing a vector into planes */
static const int FROM_PLANES_COST = 8; /* transposing a vector out of them */
static const int EDGE_BLOCK_COST = 8;  /* a position of a partial block */
static const int ALTERNATE_FACTOR = 4; /* how many times as long it takes to copy every other element */
static const int PIECE_COST = 400;     /* starting a piece of a window */
static const int OVERLAP_FACTOR = 2;   /* how many times less traffic costs beside arithmetic */
static const double CLEAR_COST = 2.0;  /* clearing a vector */
static const double FOLD_FACTOR = 1.5; /* how many times as long it takes to load pairs of positions */

/* Dense data passes. */
static const int TILE_START_COST = 40;      /* starting a tile */
static const int RUN_COST = 3;              /* starting a run of its terms */
static const int REGION_COST = 350;         /* finding a region */
static const int REGION_TAP_COST = 6;       /* listing one of its taps */
static const int PANEL_COST = 1000;         /* starting a panel */
static const int PACKED_COST = 4;           /* reading or writing a vector of the packed weight */
static const int FAR_PANEL_COST = 3;        /* reading it again for a region, from beyond the cache */
static const double NEAR_PANEL_COST = 0.5;  /* the same from the cache */
static const int DENSE_TASK_COST = 1000;    /* starting a task */
static const int PATCHES_TASK_COST = 2000;  /* starting a task of patches */
static const double PATCH_LINE_COST = 12.0; /* storing a cache line of a patch */
static const int PATCH_ROW_COST = 10;       /* starting a channels-last row of one */
static const int SHARED_LINES_FACTOR = 2;   /* how many times as long it takes if tasks share cache lines */
static const int OVERLAP_RUN_COST = 6;      /* starting to add a run of a patch */
static const int OVERLAP_ADD_COST = 8;      /* adding a vector of it */

/* The planar data pass. */
static const double STRADDLE_COST = 0.6;   /* more for a load that straddles two cache lines */
static const double PLANAR_RUN_COST = 0.5; /* starting a run, for each sum */
static const int PLANE_COST = 150;         /* starting a plane */
static const int PLANE_TAP_COST = 4;       /* listing one of its taps */
static const int PLANE_VECTOR_COST = 4;    /* starting one of its vectors */
static const int PHASE_COST = 250;         /* finding a phase along one axis */
static const int ACROSS_ROWS_FACTOR = 6;   /* how many times as long it takes to read a large weight across its rows */
static const int PLANAR_TASK_COST = 2000;  /* starting a task */

/* The data pass with an unpacked weight. */
static const double COMBINE_COST = 1.45;    /* a multiply-add of the adjoint */
static const double DOT_COST = 1.25;        /* a multiply-add of a dot product */
static const int UNPACKED_TASK_COST = 3000; /* starting a task */
static const double SPREAD_FACTOR = 1.5;    /* how many times as long it takes to add patches up as to load them */
static const int SPREAD_STORE_COST = 12;    /* clearing and storing a vector of their sums */
static const int COMBINE_ROW_COST = 8;      /* starting a row for a tile */
static const int COMBINE_REST_COST = 4;     /* a vector that is left over of it */
static const int DOT_END_COST = 12;         /* ending a dot product, or a tile of them */
static const int ROW_JUMP_COST = 60;        /* jumping to part of another row of the weight */

/* Depthwise and grouped kernels. */
static const int SLIDE_STORE_COST = 4;      /* adding a block of taps to a result */
static const int SLIDE_PHASE_COST = 2;      /* more for a result between those of other phases */
static const int SLIDE_ROW_COST = 15;       /* starting a row for a block */
static const int SLIDE_TURN_COST = 3000;    /* starting a turn */
static const double TAP_LOAD_COST = 2.5;    /* the loads of a block of the weight gradient, at one position */
static const int TAP_ROW_COST = 20;         /* starting a row for it */
static const int TAP_BLOCK_COST = 30;       /* starting it on a patch */
static const int TAP_SUM_COST = 3;          /* adding one of its sums to memory */
static const int TAP_BOX_COST = 1500;       /* starting a box */
static const int GROUP_PACK_COST = 4;       /* packing an element of a grouped weight */
static const int STENCIL_STORE_COST = 3;    /* starting and storing a vector of a stencil */
static const double MANY_TAPS_COST = 2.2;   /* one of its taps, if they crowd the level-1 cache */
static const double STENCIL_TAP_COST = 1.7; /* one of a few */
static const double SPLIT_TAP_COST = 0.7;   /* more for a tap of bfloat16 in place */
static const int SPLIT_STORE_COST = 6;      /* and for its result */
static const int STRIP_POSITION_COST = 6;   /* listing a position */
static const int STRIP_REGION_COST = 600;   /* starting a region */
static const int STRIP_TASK_COST = 2000;    /* starting a task */
static const int STRIP_SUM_COST = 6;        /* adding a sum of a weight gradient to memory */

/* Dense weight gradients. */
static const int SUMS_COST = 1000;            /* starting and ending a block of sums */
static const double OPERAND_COPY_COST = 10.0; /* copying a vector of an operand */
static const int USUAL_TILE_SUMS = 20;        /* the vectors of sums in a usual tile */
static const int TERMS_COST = 250;            /* finding the terms of a tap */
static const int TERM_LINE_COST = 8;          /* listing a line of them */
static const int DENSE_BOX_COST = 1500;       /* starting a box */
static const int IM2COL_ROW_COST = 3;       /* listing a row of taps and channels */
static const int IM2COL_BOX_COST = 2000;    /* starting a box of those */
static const double FAR_PATCH_COST = 1.5;     /* reading a vector of a patch from the cache */
static const double LOW_DOTS_COST = 2.4;      /* a column of a low tile of dot products */
static const int LANE_SUM_COST = 16;          /* summing across the lanes */
static const int PLANAR_BOX_COST = 1000;      /* starting a planar box */
static const int BIAS_LINE_COST = 6;          /* summing a cache line for the bias */
static const int BIAS_STRETCH_COST = 30;      /* starting a stretch of those */
static const int BIAS_BOX_COST = 1000;        /* starting a box of them */

/* Winograd. */
static const double NEAR_FILTER_COST = 2.5;   /* reading a vector of the shared filter from the level-3 cache */
static const int FAR_FILTER_COST = 6;         /* the same from memory */
static const int POINT_COST = 40;             /* starting the product at a point */
static const int POINT_ROW_COST = 5;          /* starting one of its rows */
static const double POINTS_LINE_COST = 4.0;   /* a cache line of points that do not stay in the cache */
static const int FILTER_WRITE_FACTOR = 3;     /* how many times as long it takes to write the filter as to read it */
static const int WINOGRAD_BOX_COST = 3000;    /* starting a box */
static const int TRANSFORM_START_COST = 1500; /* setting up the transform of one side */

/* Threads. */
static const double STRAGGLING = 0.3;       /* the share of a task that threads wait for each other */
static const int WORK_PER_THREAD = 50000;   /* less work does not pay for one more thread */
static const int WORK_FOR_THREADS = 200000; /* or for having several at all */

/* From cycle counts on Zen 5, with operands in the level-2 cache. */
enum {
    MOVE_COST = 500,        /* setting up one `move` */
    ROW_COST = 12,          /* starting one of its rows */
    COPY_COST = 4,          /* copying a vector of a row */
    TRANSPOSE_COST = 10,    /* the same in a transposition */
    WEIGHT_STREAM_COST = 6, /* reading or writing a vector of a large weight, in order */
};

/* The FFT's. A stage costs its radix more than this. */
enum {
    FFT_STAGE_COST = 6, FFT_LANES_COST = 40, /* for a complex vector */
    FFT_MOVE_COST = 18,                      /* loading or storing a vector of a tile, and measuring it */
    FFT_PRODUCT_COST = 4,                    /* for a vector of a tile, if both factors are reused */
    FFT_CALL_COST = 2500,                    /* for a tile */
    FFT_AUDIT_COST = 5,                      /* for a result */
    FFT_ROW_COST = 20, FFT_AUDIT_ROW_COST = 80, /* for a row of a tile, to move it and to audit it */
    FFT_RISK_PERCENT = 12,                   /* a near tie goes to a kernel that no data can slow down */
    FFT_NEAR_COST = 1,                       /* for a multiply-add of a causal layer's nearest taps */
    FFT_TRIAL_COST = 8,                      /* for a vector of a doubtful result's terms */
    FFT_TWIDDLE_COST = 30                    /* for a real of the tables */
};

#endif
