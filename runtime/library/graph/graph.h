/* The graph's internal types. Traversals neither recurse nor allocate: each operation embeds the links that they
   need. */
#ifndef OPF_GRAPH_H
#define OPF_GRAPH_H

#include "context.h"

typedef struct operation operation;

/* The caller's setting of whether a node needs a gradient. */
typedef enum { IF_AN_INPUT_DOES, ALWAYS, NEVER } gradient_wish;

/* One result of an operation. */
struct opf_node {
  operation *maker;
  operation **consumers;
  int consumer_count, consumer_room;
  gradient_wish wish;
  bool needs_grad;
  uint64_t gradient_pass; /* the backward pass that `gradient` belongs to */
  opf_tensor *gradient;   /* points to `sum`, or to the only contribution */
  opf_tensor value, sum;
  opf_tensor like; /* only the type and the shape */
  char *name;
  const char *name_in_spec; /* valid only while a spec is written */
};

/* A variable's optimizer. The sources and targets of `request` point to `state`. */
typedef struct {
  opf_request request;
  int64_t updates;
  opf_tensor step;
  const opf_tensor **sources;
  opf_tensor *state;
} trainer;

/* One call of an op, or a variable. If it is stale, so are all its consumers. */
struct operation {
  opf_graph *graph;
  const opf_op *op;
  const void *options;
  int input_count, result_count;
  opf_node **inputs;
  const opf_tensor **sources; /* the inputs, the results and their gradients */
  opf_tensor **targets;       /* null for a result that has not been requested */
  opf_tensor **gradient_targets;
  opf_tensor *input_gradients;
  opf_tensor saved; /* saved by the last forward run for the backward pass */
  bool is_computed, draws, awaits_update;
  int cursor;
  uint64_t visit, gradient_pass;
  operation *parent, *earlier, *later; /* traversal links */
  operation *next;                     /* in creation order, which is topological */
  opf_random random;                   /* the generator's state before the last run */
  trainer *trainer;
  opf_node results[];
};

struct opf_graph {
  owned owned;
  opf_context *context;
  arena memory;
  int status;
  operation *first, *last;
  device_memory *device; /* the device that the tensors were last pinned to */
  const opf_op *add;
  uint64_t visit, pass;
  const operation *differentiated; /* null unless the gradients of the last backward pass are valid */
  bool is_stepping;
};

typedef enum { THE_STALE, THE_DIFFERENTIABLE, ALL_OF_THEM } selection;

/* A list of operations in topological order, linked by `later` and `earlier`. */
typedef struct {
  operation *first, *last;
} walk;

static inline bool may_have_gradient(const opf_tensor *tensor) {
  return tensor->type == OPF_TYPE_F32 || tensor->type == OPF_TYPE_F64;
}

static inline int position_of(const opf_node *node) { return (int)(node - node->maker->results); }

/* Starts an empty traversal, and invalidates the previous one. */
walk start_walk(opf_graph *graph);
/* Appends `end` and its selected ancestors, except those that the traversal has already visited. */
void extend_walk(walk *extended, operation *end, selection selected);

/* Marks the descendants of `changed` as stale, and also `changed` unless it is a variable. */
void invalidate(operation *changed);
int evaluate(operation *end, bool recomputes);

/* Makes `tensor` keep its memory across calls and memory resets. */
static inline void hold(opf_tensor *tensor) {
  tensor->is_result = false;
  tensor->storage->is_held = true;
}

/* Allocates and zero-fills `tensor`, which must have no memory. On failure, the struct is cleared. */
int make_zeros(opf_graph *graph, const opf_tensor *like, opf_tensor *tensor);
/* `source` must be validated, and have the type and the shape of `tensor`. */
int overwrite(opf_context *context, opf_tensor *tensor, const opf_tensor *source);
/* Call before writing `tensor->data`: updates the host copy, and marks the device copy as stale. */
int open_for_writing(opf_context *context, opf_tensor *tensor);
int check_alike(opf_context *context, const char *function, const opf_node *node, const opf_tensor *given);
/* Stops at the first tensor for which `visit` does not return OPF_OK. */
int visit_tensors(opf_graph *graph, int (*visit)(opf_context *context, opf_tensor *tensor));
void release_trainer(operation *variable);

/* Appends the options and the closing parenthesis of `call`. */
void append_call_end(text *to, const operation *call);
/* Returns the input count without the trailing null inputs. */
int shown_inputs(const operation *call);

#endif
