/* The peers that have a C interface, each as a function of one argument, so that a loop in C can time it. */
#include "opf_pthreadpool.h"
#include <cblas.h>
#include <dnnl.h>
#include <libxsmm.h>
#include <stdio.h>
#include <stdlib.h>

void repeat(int (*function)(void *), void *argument, long count) {
  for (long call = 0; call < count; call++) {
    function(argument);
  }
}

void parallel_for(void *pool, opf_task task, void *context, size_t parts) {
  opf_pthreadpool_for(pool, task, context, parts);
}

typedef struct {
  int m, n, k;
  const float *a, *b;
  float *c;
  libxsmm_smmfunction kernel;
} product;

/* libxsmm is column-major, so it computes the transpose. */
product *new_product(int m, int n, int k, const float *a, const float *b, float *c) {
  const float zero = 0;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  product *made = malloc(sizeof *made);
  *made = (product){m, n, k, a, b, NULL, libxsmm_smmdispatch(n, m, k, NULL, NULL, NULL, NULL, &zero, NULL, &prefetch)};
  made->c = c;
  openblas_set_num_threads(1);
  return made;
}

int run_libxsmm(const product *p) {
  p->kernel(p->b, p->a, p->c);
  return 0;
}

int run_openblas(const product *p) {
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, p->m, p->n, p->k, 1, p->a, p->k, p->b, p->n, 0, p->c, p->n);
  return 0;
}

enum { IMAGE, FILTERS, RESULT, TENSORS };

typedef struct {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  dnnl_primitive_t primitive;
  dnnl_memory_t given[TENSORS];
  dnnl_exec_arg_t arguments[TENSORS];
} convolution;

static void must(dnnl_status_t status) {
  if (status != dnnl_success) {
    fprintf(stderr, "oneDNN failed with the status %d\n", status);
    exit(1);
  }
}

static void reorder(const convolution *c, dnnl_memory_t from, dnnl_memory_t to) {
  const_dnnl_memory_desc_t source;
  const_dnnl_memory_desc_t target;
  dnnl_primitive_desc_t description;
  dnnl_primitive_t primitive;
  must(dnnl_memory_get_memory_desc(from, &source));
  must(dnnl_memory_get_memory_desc(to, &target));
  must(dnnl_reorder_primitive_desc_create(&description, source, c->engine, target, c->engine, NULL));
  must(dnnl_primitive_create(&primitive, description));
  must(dnnl_primitive_execute(primitive, c->stream, 2, (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}));
}

static dnnl_primitive_desc_t describe(const convolution *c, int written, const dnnl_memory_desc_t *t, int64_t pad) {
  const dnnl_dims_t ones = {1, 1};
  const dnnl_dims_t pads = {pad, pad};
  const dnnl_alg_kind_t kind = dnnl_convolution_auto;
  const dnnl_prop_kind_t mode = written == RESULT ? dnnl_forward_inference : dnnl_forward_training;
  dnnl_primitive_desc_t made;
  must(dnnl_convolution_forward_primitive_desc_create(&made, c->engine, mode, kind, t[IMAGE], t[FILTERS], NULL,
                                                      t[RESULT], ones, NULL, pads, pads, NULL));
  if (written == IMAGE) {
    must(dnnl_convolution_backward_data_primitive_desc_create(&made, c->engine, kind, t[IMAGE], t[FILTERS], t[RESULT],
                                                              ones, NULL, pads, pads, made, NULL));
  } else if (written == FILTERS) {
    must(dnnl_convolution_backward_weights_primitive_desc_create(&made, c->engine, kind, t[IMAGE], t[FILTERS], NULL,
                                                                 t[RESULT], ones, NULL, pads, pads, made, NULL));
  }
  return made;
}

/* Padded to keep its size. It computes the tensor `written`, or its gradient, from the other two. `sizes` has the
   batch, channels, filters, side, taps and groups. Images are given as NHWC; with `is_blocked`, oneDNN has copies in
   its own layout, as it always has of the filters. */
convolution *new_convolution(int written, int is_blocked, const int64_t *sizes, float *const *data) {
  static const int plain[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  static const int gradient[] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST};
  const int64_t groups = sizes[5];
  const dnnl_dims_t shapes[] = {{sizes[0], sizes[1], sizes[3], sizes[3]},
                                {groups, sizes[2] / groups, sizes[1] / groups, sizes[4], sizes[4]},
                                {sizes[0], sizes[2], sizes[3], sizes[3]}};
  convolution *c = calloc(1, sizeof *c);
  must(dnnl_engine_create(&c->engine, dnnl_cpu, 0));
  must(dnnl_stream_create(&c->stream, c->engine, dnnl_stream_default_flags));
  dnnl_memory_desc_t wanted[TENSORS];
  for (int tensor = 0; tensor < TENSORS; tensor++) {
    const int has_groups = tensor == FILTERS && groups > 1;
    const int64_t *shape = shapes[tensor] + (tensor == FILTERS && !has_groups);
    const dnnl_format_tag_t filters = has_groups ? dnnl_goihw : dnnl_oihw;
    const dnnl_format_tag_t layout = tensor == FILTERS ? filters : dnnl_nhwc;
    dnnl_memory_desc_t given;
    must(dnnl_memory_desc_create_with_tag(&given, 4 + has_groups, shape, dnnl_f32, layout));
    must(dnnl_memory_create(&c->given[tensor], given, c->engine, data[tensor]));
    must(dnnl_memory_desc_create_with_tag(&wanted[tensor], 4 + has_groups, shape, dnnl_f32,
                                          tensor == FILTERS || is_blocked ? dnnl_format_tag_any : layout));
  }
  dnnl_primitive_desc_t description = describe(c, written, wanted, sizes[4] / 2);
  must(dnnl_primitive_create(&c->primitive, description));
  for (int tensor = 0; tensor < TENSORS; tensor++) {
    dnnl_exec_arg_t *argument = &c->arguments[tensor];
    argument->arg = (written != RESULT && (tensor == written || tensor == RESULT) ? gradient : plain)[tensor];
    must(dnnl_memory_create(&argument->memory,
                            dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, argument->arg), c->engine,
                            DNNL_MEMORY_ALLOCATE)); /* NOLINT(performance-no-int-to-ptr) */
    reorder(c, c->given[tensor], argument->memory);
  }
  return c;
}

int run_onednn(const convolution *c) {
  return dnnl_primitive_execute(c->primitive, c->stream, TENSORS, c->arguments) != dnnl_success;
}

void fetch_result(const convolution *c, int written) { reorder(c, c->arguments[written].memory, c->given[written]); }
