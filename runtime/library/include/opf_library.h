/* libopforge's tensors, memory and backends. opforge.h adds a function for each op, and docs/library.md explains them.
   A function that returns an int gives 0 or a status; one that returns a pointer gives null. opf_message then says why.
 */
#ifndef OPF_LIBRARY_H
#define OPF_LIBRARY_H

#include "opf_status.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPF_API __attribute__((visibility("default")))

/* ---- Contexts. One thread uses a context at a time, and contexts share nothing. */

typedef struct opf_context opf_context;

/* Where a context gets all its host memory. Null functions mean aligned_alloc and free. */
typedef struct {
  void *(*allocate)(void *user, size_t bytes); /* aligned for any type, and best to 64 */
  void (*release)(void *user, void *memory);
  void *user;
  bool is_uncached; /* a tensor's memory goes straight back */
} opf_allocator;

typedef struct {
  size_t busy_bytes, free_bytes;
} opf_memory_use;

/* What random ops depend on. Each call of one advances `draws`. */
typedef struct {
  uint64_t seed;
  int64_t step, draws, position;
} opf_random;

/* It starts on the processor, with one thread. `allocator` may be null. */
OPF_API opf_context *opf_context_new(const opf_allocator *allocator);
/* Frees its tensors, backends and graphs too. */
OPF_API void opf_context_free(opf_context *context);
OPF_API const char *opf_message(const opf_context *context);
OPF_API opf_random *opf_random_state(opf_context *context);
OPF_API opf_memory_use opf_memory(const opf_context *context);
/* Takes back every tensor but those of graphs and DLPack. Using one of them afterwards is an error. */
OPF_API void opf_memory_reset(opf_context *context, bool keeps_memory);

/* ---- Tensors */

enum { OPF_RANK_LIMIT = 8 };

typedef enum {
  OPF_TYPE_F32,
  OPF_TYPE_F64,
  OPF_TYPE_F16,
  OPF_TYPE_I64,
  OPF_TYPE_I32,
  OPF_TYPE_I8,
  OPF_TYPE_U8,
  OPF_TYPE_BOOL
} opf_element;

/* Dense and row-major. The first four members wrap the caller's memory. As an output, all zero lets the library choose
   the shape and the memory, at that call and at later ones. */
typedef struct {
  void *data; /* null while it is only on a device */
  opf_element type;
  int rank;
  int64_t shape[OPF_RANK_LIMIT];
  struct opf_storage *storage;
  uint32_t generation;
  bool is_result;
} opf_tensor;

typedef enum { OPF_ON_HOST, OPF_ON_DEVICE, OPF_ON_BOTH } opf_location;

OPF_API opf_tensor opf_tensor_wrap(void *data, opf_element type, int rank, const int64_t *shape);
/* Host memory, not cleared. */
OPF_API int opf_tensor_new(opf_context *context, opf_element type, int rank, const int64_t *shape, opf_tensor *tensor);
OPF_API int opf_tensor_new_like(opf_context *context, const opf_tensor *like, opf_tensor *tensor);
/* Gives up the library's memory, if it has any, and leaves it all zero. */
OPF_API void opf_tensor_release(opf_tensor *tensor);
OPF_API size_t opf_tensor_bytes(const opf_tensor *tensor);
OPF_API opf_location opf_tensor_location(const opf_tensor *tensor);

/* Keeps the tensor in the memory of the backend in use, where calls then read and write it. */
OPF_API int opf_pin(opf_context *context, opf_tensor *tensor);
/* The same for a tensor that is about to be written: nothing is uploaded. */
OPF_API int opf_prepare(opf_context *context, opf_tensor *tensor, bool clears);
/* Brings `data` up to date, and waits for that. */
OPF_API int opf_copy_back(opf_context *context, opf_tensor *tensor);
/* Says that the caller has written to `data` of a tensor that is on a device too. */
OPF_API int opf_copy_in(opf_context *context, opf_tensor *tensor);
OPF_API int opf_wait(opf_context *context);

struct DLManagedTensorVersioned;
/* Both share the memory. The first takes `source` over, unless it fails. A read-only tensor cannot be an output. */
OPF_API int opf_from_dlpack_versioned(opf_context *context, struct DLManagedTensorVersioned *source,
                                      opf_tensor *tensor);
OPF_API struct DLManagedTensorVersioned *opf_to_dlpack_versioned(opf_context *context, opf_tensor *tensor);

struct DLManagedTensor;
/* The same for the struct that DLPack has deprecated. */
OPF_API int opf_from_dlpack(opf_context *context, struct DLManagedTensor *source, opf_tensor *tensor);
OPF_API struct DLManagedTensor *opf_to_dlpack(opf_context *context, opf_tensor *tensor);

/* ---- Ops as data, for bindings and backends */

/* In options, a null list or string has the op's default. */
/* clang-format off */
typedef struct { const int64_t *at; int count; } opf_ints;
typedef struct { const double *at; int count; } opf_numbers;
typedef struct { const char *const *at; int count; } opf_strings;
#define OPF_LIST(list, item, ...) ((list){(item[]){__VA_ARGS__}, (int)(sizeof((item[]){__VA_ARGS__}) / sizeof(item))})
/* clang-format on */
#define OPF_INTS(...) OPF_LIST(opf_ints, const int64_t, __VA_ARGS__)
#define OPF_NUMBERS(...) OPF_LIST(opf_numbers, const double, __VA_ARGS__)
#define OPF_STRINGS(...) OPF_LIST(opf_strings, const char *const, __VA_ARGS__)
/* A whole number that is left to the op. For other numbers that is NaN. */
#define OPF_UNSET INT64_MIN

/* In this order: int64_t, double, bool, const char *, and the three lists. */
typedef enum {
  OPF_AN_INT,
  OPF_A_NUMBER,
  OPF_A_BOOL,
  OPF_A_STRING,
  OPF_SOME_INTS,
  OPF_SOME_NUMBERS,
  OPF_SOME_STRINGS
} opf_attribute_kind;

typedef struct {
  const char *name;
  opf_attribute_kind kind;
  size_t offset;              /* in the op's options */
  bool may_be_unset;          /* its default is no plain number */
  bool is_required;           /* it has no default */
  const char *const *choices; /* of a string, if they are limited; null at the end */
} opf_attribute;

typedef struct {
  const char *name;
  int input_count; /* -1 for any number */
  const char *const *inputs;
  int result_count; /* -1 if the arguments decide it */
  int attribute_count;
  const opf_attribute *attributes;
  size_t options_size;
  const void *defaults;
  bool is_optimizer; /* its inputs are a param, its gradient, the count of updates and its state */
  const struct opf_rules *rules;
} opf_op;

/* One call. Going forward, the sources are the inputs and the targets the results. Going backward, the sources are the
   inputs, the results and the results' gradients, and the targets the inputs' gradients. Null is left out. */
typedef struct {
  const opf_op *op;
  const void *options;
  bool is_backward;
  int source_count, target_count;
  const opf_tensor *const *sources;
  opf_tensor *const *targets;
} opf_request;

/* Null past the last, or for an unknown name. */
OPF_API const opf_op *opf_op_at(int position);
OPF_API const opf_op *opf_op_named(const char *name);
OPF_API int opf_apply(opf_context *context, const opf_request *request);
/* For the next call of an op, and gives `context`. Going forward, it keeps in `saved` what the backward pass would
   compute again, and going backward it reads that. `saved` starts all zero, and is released like a result. */
OPF_API opf_context *opf_saving(opf_context *context, opf_tensor *saved);
/* Gives the targets their types and shapes, and no memory. The sources need none either. */
OPF_API int opf_infer(opf_context *context, const opf_request *request);

/* ---- Backends */

/* A call goes on to `inner` if `run` gives OPF_NO_TARGET. One of the caller's own sets the first four members. */
typedef struct opf_backend {
  const char *name;
  opf_context *context;
  int (*run)(struct opf_backend *self, const opf_request *request);
  struct opf_backend *inner;
  struct opf_device_memory *device;
  bool runs_inner; /* `run` calls `inner` itself, so nothing goes on */
} opf_backend;

typedef struct {
  const char *backend; /* the one that computed it */
  int64_t operations, bytes;
  int results; /* how many it has */
} opf_work;

typedef struct {
  const char *name;
  int64_t calls, operations, bytes;
  double seconds;
} opf_tally;

/* Gets each line, without its end. Null means standard error. */
typedef void (*opf_printer)(void *user, const char *line);

/* `instructions` is "avx512", "avx2", "neon", "c", or null for the best that the processor has. */
OPF_API opf_backend *opf_cpu_backend(opf_context *context, const char *instructions, int threads);
/* Computes in float64, with nothing fused, and rounds at the end. */
OPF_API opf_backend *opf_reference_backend(opf_context *context);
/* On `queue`, a cl_command_queue, or else the first GPU or any device. `fallback`, which may be null, gets the ops
   that it cannot run, and all of them if there is no device. */
OPF_API opf_backend *opf_opencl_backend(opf_context *context, opf_backend *fallback, void *queue);
OPF_API opf_backend *opf_stats_backend(opf_backend *inner);
OPF_API opf_backend *opf_trace_backend(opf_backend *inner, opf_printer print, void *user);
/* Keeps the results of `inner`, and prints a line for each that `other` computes differently. */
OPF_API opf_backend *opf_compare_backend(opf_backend *inner, opf_backend *other, opf_printer print, void *user);

OPF_API int opf_use(opf_context *context, opf_backend *backend);
OPF_API opf_backend *opf_backend_in_use(const opf_context *context);
OPF_API int opf_backend_run(opf_backend *backend, const opf_request *request);
OPF_API opf_work opf_last_call(const opf_context *context);

/* For one op and pass, or with a null `op` for all. opf_memory_reset clears them too. */
OPF_API opf_tally opf_stats(const opf_backend *stats, const char *op, bool is_backward);
/* Like snprintf, it returns the length of the whole text. */
OPF_API size_t opf_stats_summary(const opf_backend *stats, char *text, size_t size);
OPF_API void opf_stats_clear(opf_backend *stats);
OPF_API int64_t opf_mismatches(const opf_backend *compare);

/* ---- Graphs */

typedef struct opf_graph opf_graph;
typedef struct opf_node opf_node;

OPF_API opf_graph *opf_graph_new(opf_context *context);
OPF_API void opf_graph_free(opf_graph *graph);
/* Once a node could not be made, no other is, until this has given the status of that failure. */
OPF_API int opf_graph_status(opf_graph *graph);
/* It holds a copy of `value`, or zeros if that has no memory. */
OPF_API opf_node *opf_variable(opf_graph *graph, const char *name, const opf_tensor *value, bool needs_grad);
OPF_API int opf_variable_set(opf_node *variable, const opf_tensor *value);
/* Its host memory, to be written before the next use of the graph. */
OPF_API opf_tensor *opf_variable_edit(opf_node *variable);
/* The node of the op's first result. `options` may be null, and is copied. */
OPF_API opf_node *opf_graph_apply(opf_graph *graph, const opf_op *op, int count, opf_node *const *inputs,
                                  const void *options);
OPF_API opf_node *opf_node_result(opf_node *node, int position);

/* The type and shape; the values are there only after opf_eval. */
OPF_API const opf_tensor *opf_node_tensor(const opf_node *node);
/* Null for a variable. */
OPF_API const opf_op *opf_node_op(const opf_node *node);
OPF_API int opf_node_input_count(const opf_node *node);
OPF_API opf_node *opf_node_input(const opf_node *node, int position);
/* Null past the last. */
OPF_API opf_node *opf_node_consumer(const opf_node *node, int position);
OPF_API const char *opf_node_name(const opf_node *node);
OPF_API int opf_node_set_name(opf_node *node, const char *name);
OPF_API bool opf_node_needs_grad(const opf_node *node);
OPF_API void opf_node_set_needs_grad(opf_node *node, bool needs_grad);
OPF_API opf_location opf_node_location(const opf_node *node);
OPF_API bool opf_node_is_computed(const opf_node *node);
OPF_API void opf_node_reset(opf_node *node);

/* Without `recomputes`, only what is out of date runs. */
OPF_API const opf_tensor *opf_eval(opf_node *node, bool recomputes);
/* The same, with the values in host memory. */
OPF_API const opf_tensor *opf_read(opf_node *node);
/* The gradients of `node`, weighted by `seed` or else by ones, for every node before it that needs them. */
OPF_API int opf_backward(opf_node *node, const opf_tensor *seed);
/* From the last opf_backward, summed over the node's consumers. Null if it has none, or the graph has changed since. */
OPF_API opf_tensor *opf_gradient(opf_node *node);
/* What that node alone gave one of its inputs. */
OPF_API opf_tensor *opf_input_gradient(opf_node *node, int position);
/* Updates each variable that has a gradient. The graph keeps the optimizer's state. */
OPF_API int opf_graph_step(opf_graph *graph, const opf_op *optimizer, const void *options);

/* Like snprintf, but it stops when `text` is full, and then returns `size`. */
OPF_API size_t opf_to_string(opf_node *node, char *text, size_t size);
/* Writes a spec whose one kernel computes `outputs`, and the gradients of the variables that need them. */
OPF_API int opf_graph_save(const char *path, const char *kernel, int count, opf_node *const *outputs);

#ifdef __cplusplus
}
#endif

#endif
