/* Part of opforge's runtime: how the caller lends its threads. */
#ifndef OPF_THREADS_H
#define OPF_THREADS_H

#include <stddef.h>

typedef void (*opf_task)(void *context, size_t part);

/* Calls task(context, part) once for each part below `parts`, in any order and on any threads, and returns when all
   have returned. It is never called from within a task that it runs. */
typedef void (*opf_parallel_for)(void *pool, opf_task task, void *context, size_t parts);

#endif
