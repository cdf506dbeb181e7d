/* Part of opforge's runtime: a parallel_for whose pool is a pthreadpool_t. Link with -lpthreadpool. */
#ifndef OPF_PTHREADPOOL_H
#define OPF_PTHREADPOOL_H

#include "opf_threads.h"
#include <pthreadpool.h>

static inline void opf_pthreadpool_for(void *pool, opf_task task, void *context, size_t parts) {
  pthreadpool_parallelize_1d((pthreadpool_t)pool, task, context, parts, 0);
}

#endif
