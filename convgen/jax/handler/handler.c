/* What XLA calls for a convolution: two operands, one result, and the attribute `key`.
 *
 * It is written against XLA's C interface, whose header comes with jaxlib. Whatever goes wrong is
 * returned as an error, which JAX raises. */
#include <stdio.h>

#include "memory.h"
#include "passes.h"
#include "team.h"
#include "weights.h"

#define EXPORTED __attribute__((visibility("default")))

enum { RESULT = 2, LINE_BYTES = 64 };

/* A problem is shared by the threads that run it, so it cannot hold the frame as its context. */
static _Thread_local const XLA_FFI_CallFrame *running_frame;

static XLA_FFI_Error *fail(const XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code, const char *message)
{
    return frame->api->XLA_FFI_Error_Create(&(XLA_FFI_Error_Create_Args){
        .struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE, .message = message, .errc = code});
}

/* XLA asks this when the handler is registered. */
static void tell_version(XLA_FFI_Metadata *metadata)
{
    metadata->api_version = (XLA_FFI_Api_Version){
        .struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
        .major_version = XLA_FFI_API_MAJOR, .minor_version = XLA_FFI_API_MINOR};
    metadata->traits = 0;
}

static pass *pass_of(const XLA_FFI_Attrs *attributes)
{
    if (attributes->size != 1 || attributes->types[0] != XLA_FFI_AttrType_SCALAR)
        return NULL;
    const XLA_FFI_Scalar *key = attributes->attrs[0];
    return key->dtype == XLA_FFI_DataType_S64 ? find_pass(*(const int64_t *)key->value) : NULL;
}

static int fits(const XLA_FFI_Buffer *buffer, int64_t item_size, int64_t elements)
{
    int64_t count = 1;
    for (int64_t axis = 0; axis < buffer->rank; axis++)
        count *= buffer->dims[axis];
    const XLA_FFI_DataType type = buffer->dtype;
    const int64_t size = type == XLA_FFI_DataType_F64 ? 8 : type == XLA_FFI_DataType_F32 ? 4
        : type == XLA_FFI_DataType_F16 || type == XLA_FFI_DataType_BF16 ? 2 : 0;
    return count == elements && size == item_size;
}

/* The operands' and the result's memory, if they are what the pass was planned for. */
static int find_arrays(const XLA_FFI_CallFrame *frame, const pass *p, void *arrays[3])
{
    if (frame->args.size != 2 || frame->rets.size != 1)
        return 0;
    const XLA_FFI_Buffer *buffers[3] = {frame->args.args[0], frame->args.args[1], frame->rets.rets[0]};
    for (int b = 0; b < 3; b++) {
        if (!fits(buffers[b], p->item_size, p->elements[b]))
            return 0;
        arrays[b] = buffers[b]->data;
    }
    return 1;
}

static int run_kernel(const pass *p, void *arrays[3], void *scratch)
{
    if (p->takes_bias)
        return p->forward(p->problem, arrays[0], arrays[1], NULL, arrays[2], scratch, p->workspace, p->threads);
    return p->gradient(p->problem, arrays[0], arrays[1], arrays[2], scratch, p->workspace, p->threads);
}

/* The bytes for a transposed weight, with room to align it. */
static size_t weight_room(const pass *p)
{
    return p->weight_rows ? (size_t)(p->elements[p->weight] * p->item_size) + LINE_BYTES : 0;
}

static int run_pass(const XLA_FFI_CallFrame *frame, const pass *p, void *arrays[3], char *scratch)
{
    if (!p->weight_rows)
        return run_kernel(p, arrays, scratch);
    char *const theirs = arrays[p->weight], *const ours = scratch + -(uintptr_t)scratch % LINE_BYTES;
    const int64_t rows = p->weight_rows, columns = p->elements[p->weight] / rows;
    if (p->weight != RESULT)
        transpose(frame, (transposition){theirs, ours, columns, rows, p->item_size, 0}, p->threads);
    arrays[p->weight] = ours;
    const int status = run_kernel(p, arrays, scratch + weight_room(p));
    if (p->weight == RESULT && status == 0)
        transpose(frame, (transposition){ours, theirs, rows, columns, p->item_size, 0}, p->threads);
    return status;
}

EXPORTED void convgen_add_pass(pass *p) { add_pass(p); }

EXPORTED void convgen_run_team(void *context, int members, void (*member)(void *, int), void *job)
{
    (void)context;
    run_team(running_frame, members, member, job);
}

EXPORTED XLA_FFI_Error *convgen_handle(XLA_FFI_CallFrame *frame)
{
    if (frame->extension_start != NULL && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        tell_version(((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata);
        return NULL;
    }
    pass *p = pass_of(&frame->attrs);
    if (p == NULL)
        return fail(frame, XLA_FFI_Error_Code_NOT_FOUND,
            "convgen: this process has not planned that convolution. An executable from another "
            "process needs its function lowered here too, with convgen.jax enabled");
    void *arrays[3];
    if (!find_arrays(frame, p, arrays))
        return fail(frame, XLA_FFI_Error_Code_INVALID_ARGUMENT,
            "convgen: the arrays are not those that the convolution was planned for");
    workspace *w = take_workspace(weight_room(p) + p->workspace);
    if (w == NULL)
        return fail(frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED,
            "convgen: there is no memory for a convolution's workspace");
    if (p->wants_huge_pages)
        prefer_huge_pages(arrays[RESULT], (size_t)(p->elements[RESULT] * p->item_size));
    running_frame = frame;
    const int status = run_pass(frame, p, arrays, w->bytes);
    return_workspace(w);
    if (status != 0) {
        char message[256];
        snprintf(message, sizeof message, "convgen: %s", p->status_text(status));
        return fail(frame, XLA_FFI_Error_Code_INTERNAL, message);
    }
    __atomic_add_fetch(&p->calls, 1, __ATOMIC_RELAXED);
    return NULL;
}
