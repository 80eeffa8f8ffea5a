/* Reading and writing the caller's arrays. One that is `wide` holds reals, not elements. */
#ifndef SAMPLE_MICRO_ELEMENTS_H
#define SAMPLE_MICRO_ELEMENTS_H

#include "vector.h"

typedef real element;
enum { NARROW = 0 };

INLINE vec widen(const element *from) { return load(from); }
INLINE void narrow(element *to, vec value) { store(to, value); }
INLINE vec widen_some(const element *from, int count) { return load_some(from, count); }
INLINE void narrow_some(element *to, vec value, int count) { store_some(to, value, count); }

/* A place in an array of either kind. */
typedef struct place {
    char *at;
    int wide;
} place;

INLINE int is_wide(place p) { return !NARROW || p.wide; }

INLINE place advance(place p, int64_t count)
{
    p.at += count * (int64_t)(is_wide(p) ? sizeof(real) : sizeof(element));
    return p;
}

INLINE vec read_vector(place p) { return is_wide(p) ? load((real *)p.at) : widen((element *)p.at); }

INLINE vec read_some(place p, int count)
{
    return is_wide(p) ? load_some((real *)p.at, count) : widen_some((element *)p.at, count);
}

INLINE real read_one(place p)
{
    real value;
    if (is_wide(p))
        return memcpy(&value, p.at, sizeof value), value;
    return lane_of(read_some(p, 1), 0);
}

INLINE void write_vector(place p, vec value)
{
    if (is_wide(p))
        store((real *)p.at, value);
    else
        narrow((element *)p.at, value);
}

INLINE void write_some(place p, vec value, int count)
{
    if (is_wide(p))
        store_some((real *)p.at, value, count);
    else
        narrow_some((element *)p.at, value, count);
}

INLINE void write_one(place p, real value)
{
    if (is_wide(p))
        *(real *)p.at = value;
    else
        write_some(p, splat(value), 1);
}

/* For a count of 1 to LANES. */
INLINE vec read_up_to(place p, int count)
{
    return !MASKS && count == LANES ? read_vector(p) : read_some(p, count);
}

INLINE void write_up_to(place p, vec value, int count)
{
    if (!MASKS && count == LANES)
        write_vector(p, value);
    else
        write_some(p, value, count);
}

#endif
