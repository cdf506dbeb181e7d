/* The plan builder. The rules that are generated from the op table call these functions, on values of the table's
   language. An error leaves them through longjmp, and all their memory is in one arena. */
#ifndef OPF_BUILDER_H
#define OPF_BUILDER_H

#include "plan.h"
#include "primitives.h"
#include <setjmp.h>

typedef struct builder builder;
typedef const struct datum *value;

/* ---- Tensors are views of buffers. Within an index statement, a view has one axis for each variable. */

typedef struct buffer {
  opf_element type;
  int64_t count;
  int slot;
  struct buffer *alias_base; /* the buffer whose memory it shares, or null */
  const void *constant;
  const struct view *base_view;        /* the view that it was allocated for */
  bool is_active;                      /* it depends on an input whose gradient is requested */
  bool has_custom_gradient;            /* a specialized kernel replaces the current op's declared derivatives */
  const struct view *pending_gradient; /* its gradient, until `gradient` is allocated */
  struct buffer *gradient;
  const struct view *uncleared_region; /* the part of `gradient` that is not zeroed yet */
  int64_t max_offset;                  /* the maximum element, if it holds checked and scaled indices */
  bool is_provided, is_needed;
  bool is_live_across_loop; /* it is in scratch memory, but not private to an inner loop */
  int use_count, last_use;  /* `last_use` is a step index */
  int64_t offset, capacity, saved_offset;
  struct buffer *next_expiring;
} buffer;

/* Maps the positions of a formula's subscript to the tensor's axes, which may be in another order. */
typedef struct {
  const value *name;
  int axes[MAX_AXES], group_sizes[MAX_AXES], group_count;
} axis_map;

/* If `buffer` is null, the view is an affine index, whose value is the element's address. */
typedef struct view {
  buffer *buffer;
  int64_t offset;
  int rank;
  bool is_weak; /* like a literal, it takes the type of the other operand */
  int64_t shape[MAX_AXES], strides[MAX_AXES];
  const struct producer *producer; /* the expression that a store or a reduction may fuse */
  const axis_map *axis_map;
} view;

typedef enum { NOTHING, TRUTH, WHOLE, REAL, TEXT, LIST, INDEX, TENSOR } kind;

struct datum {
  kind kind;
  int count;
  union {
    int64_t whole;
    double real;
    const char *text;
    const value *items;
    const view *view;
  };
  int capacity; /* of a growable list; the items past `count` are null until a longer list uses them */
};

typedef enum { NO_REDUCER, SUM, PRODUCT, MAXIMUM, MINIMUM, LAST, REDUCERS } reducer;

struct builder {
  arena memory;
  const backend_info *backend;
  const plan_request *plan_request;
  opf_element float_type; /* the type in which f32 is computed */
  jmp_buf error_jump;
  int status;
  char error_message[MESSAGE_SIZE / 2];
  step *steps;
  int step_count, step_capacity, scan_depth, used_bound_count;
  struct statement *statement;
  struct tape_entry *tape;
  struct packing *packings;
  bool is_in_backward_pass, is_trial, needs_unrolling;
  int64_t draw_count;
  buffer *random;
  const view *bound_query;
};

/* ---- Elementwise kernels */

/* The kernels of one expression. `operand_indices` selects its operands from a formula's leaves, its result and that
   result's gradient. */
typedef struct {
  opf_element type;
  int count;
  uint8_t operand_indices[OPERANDS - 1];
  int map, along, across; /* kernel numbers; `along` and `across` also reduce the expression */
  reducer reducer;
  bool is_operand, is_product;
} site;

/* The constraint on a formula's leaf: a tensor of `type`, one with a single element, any number, an integer, or the
   value `fixed`. */
typedef struct {
  enum { A_TENSOR, ONE_ELEMENT, ANY_NUMBER, A_WHOLE_NUMBER, EXACTLY } constraint;
  opf_element type;
  struct datum fixed;
} leaf;

typedef struct {
  int count;
  const leaf *leaves;
  const site *forward;
  const site *const *gradients; /* null if none were generated; an item is null if that gradient is zero */
} formula;

typedef struct producer {
  const site *site;
  view inputs[];
} producer;

/* Computes the gradient of a reduction's operand. Each helper is first reduced over the same axes as the operand. */
typedef struct {
  int helper_count;
  bool divides; /* the gradient is divided by the first helper */
  const formula *helpers[2], *chain;
  reducer reducers[2];
} reducer_rule;

/* The numbers of the kernels that copy and reduce one element type. 0 means no kernel. */
typedef struct {
  int copy, strided, every_other, interleave, transpose, gather_rows, gather_elements, running_along, running_across,
      running_strided;
  int product, largest, smallest;
  int along[REDUCERS], across[REDUCERS], land_rows[REDUCERS], land_elements[REDUCERS];
  const reducer_rule *gradients[REDUCERS];
} type_kernels;

extern const formula *const primitive_formulas[PRIMITIVE_COUNT][2][TYPE_COUNT]; /* by weakness and common type */
extern const formula *const cast_formulas[TYPE_COUNT][TYPE_COUNT];
extern const opf_element promotions[TYPE_COUNT][TYPE_COUNT];
extern const type_kernels kernels_by_type[TYPE_COUNT];
extern const int ramp_kernel;

/* ---- Ops */

struct opf_rules {
  value (*build)(builder *b, const value *arguments); /* returns the list of results */
  int parameter_count;                                /* the inputs, followed by the attributes */
  const char *const *names;
  unsigned optional;
  bool takes_a_list, is_variadic, is_elementwise, aliases, accepts_nan;
};

typedef struct {
  const char *name;
  value argument;
} keyword;

extern const opf_op *const all_ops[];
extern const opf_op *const op_of_floor_div, *const op_of_mod, *const op_of_pow, *const op_of_max, *const op_of_min;

/* ---- value.c */

extern const struct datum none[1];

__attribute__((noreturn)) PRINTS(3) void raise_status(builder *b, int status, const char *format, ...);
#define raise_error(b, ...) raise_status(b, OPF_BAD_SIZE, __VA_ARGS__)
/* Each {} in `message` is replaced by the next item of the list `argument`. */
__attribute__((noreturn)) void refuse_showing(builder *b, const char *message, value argument);
__attribute__((returns_nonnull)) void *allocate(builder *b, size_t bytes);
void *duplicate(builder *b, const void *source, size_t bytes);
const char *format_value(builder *b, value argument);

value truth(builder *b, bool is_true);
value whole(builder *b, int64_t number);
value real(builder *b, double number);
value string(builder *b, const char *characters);
value list(builder *b, int count, const value *items);
/* The caller must initialize `*items`. */
value new_list(builder *b, int64_t count, value **items);
value wholes(builder *b, int count, const int64_t *numbers);
value tensor(builder *b, view source);
#define LIST_OF(b, ...) list(b, (int)(sizeof((value[]){__VA_ARGS__}) / sizeof(value)), (value[]){__VA_ARGS__})

value known(builder *b, value nullable, const char *name);
value items_of(builder *b, value expected);
int64_t whole_of(builder *b, value expected);
double to_double(value number);
bool holds(builder *b, value condition);
/* Whether `condition` can equal `outcome`, so that the branch must be evaluated. */
bool may_be(value condition, bool outcome);
bool is_equal_scalar(value a, value other);
/* Flattens `lists` by one level. Items that are not lists are kept. */
value spliced(builder *b, value lists);

/* ---- operators.c */

typedef enum {
  PLUS,
  MINUS,
  TIMES,
  OVER,
  FLOOR_OVER,
  MODULO,
  POWER,
  BELOW,
  AT_MOST,
  EQUAL,
  UNEQUAL,
  BOTH,
  EITHER,
  LARGER,
  SMALLER
} operation;

value operate(builder *b, operation operation_kind, value x, value y);
value negate(builder *b, value x);
value invert(builder *b, value x);
value choose(builder *b, value condition, value chosen, value otherwise);
int64_t checked_add(builder *b, int64_t x, int64_t y);
int64_t checked_multiply(builder *b, int64_t x, int64_t y);
int64_t floor_divide(int64_t x, int64_t y);

/* ---- functions.c: the built-in functions of the table's language */

#define FUNCTION(name, ...) value function_##name(builder *b, __VA_ARGS__)
FUNCTION(given, value x);
FUNCTION(rank, value x);
FUNCTION(shape_of, value x);
FUNCTION(type_of, value x);
FUNCTION(is_float, value x);
FUNCTION(is_known, value x);
FUNCTION(below, value index, value limit);
FUNCTION(which, value conditions);
FUNCTION(tensor_of, value sizes);
FUNCTION(len, value items);
FUNCTION(prod, value items);
FUNCTION(sum, value items);
FUNCTION(count, value items);
FUNCTION(all, value items);
FUNCTION(same, value x, value y);
FUNCTION(is_one, value size);
FUNCTION(is_rounded_f32, value number);
FUNCTION(upto, value count);
FUNCTION(repeat, value item, value count);
FUNCTION(scaled, value size, value factor);
FUNCTION(flat, value index, value shape);
FUNCTION(broadcast, value x, value y);
FUNCTION(aligned, value index, value shape);
FUNCTION(reshaped, value x, value shape);
value function_training(builder *b);
value part_of_list(builder *b, value items, value first, value limit);
/* Returns an item of a list, or a slice of a tensor along its first axis. */
value pick(builder *b, value base, value index);

/* ---- call.c */

value call(builder *b, const opf_op *op, value positional, int keyword_count, const keyword *keywords);
const opf_op *op_called(builder *b, value name);
value result_of(builder *b, value results, int index);
value results_of(builder *b, value outputs);
/* enter_elementwise converts the inputs for a scalar formula, and leave_elementwise converts its result. */
void enter_elementwise(builder *b, int count, value *inputs, unsigned types);
value leave_elementwise(builder *b, int count, const value *inputs, value result);

/* ---- shapes.c */

typedef struct {
  value *name; /* the variable to bind, unless it is already bound */
  bool is_pack;
  value sizes, axes; /* of a pack that is an expression; and the axes after `at` */
} shape_item;

typedef struct {
  value *name;
  const char *label, *declared;
  value *type; /* null if the type is fixed */
  unsigned types;
  int item_count;
  const shape_item *items;
} port;

void match_port(builder *b, const port *declared);
/* Returns the size, or the list of sizes, that `input` has for `item` of its declared shape. */
value size_at(builder *b, value input, int item, bool is_pack);
void expect_size(builder *b, value input, int item, value expected, const char *label, const char *declared);
/* Returns an uninitialized view that represents the declared shape. */
value declare(builder *b, const value *name, value type, int item_count, const shape_item *items);
value declare_like(builder *b, const value *name, value input);
value as_declared(builder *b, const char *name, value output, value declared);
opf_element parse_type(builder *b, value name);

/* ---- statement.c, load.c and scatter.c */

typedef struct {
  value *variable; /* null for an expression */
  bool is_pack;
} index_item;

/* A subscript: `name` holds the tensor, and `declared` is the output of that name, if there is one. */
typedef struct {
  const value *name;
  value declared;
  int item_count;
  const index_item *items;
} subscript;

void begin_statement(builder *b, const value *name, reducer reducer_kind, value declared, value initial_value);
value range_over(builder *b, value extents);
void take_ranges(builder *b, int count, const subscript *uses);
void aim(builder *b, value index);
/* An out-of-bounds index reads `outside`, or is an error if that is null. If `outside` is `none`, the element is
   skipped. */
value load(builder *b, const value *name, value declared, value index, value outside);
/* Equivalent to `skip`, for a load that is the entire right side. */
value reducer_identity(builder *b, value like);
/* Stores `right_side`. Returns true if a condition has partitioned the loops, and the right side must be evaluated
   again for the next partition. */
bool land(builder *b, value right_side);
value end_statement(builder *b);
/* Returns 1 or 0 if `index >= 0` is true or false throughout the current partition, which it may first split. Otherwise
   returns -1. */
int decide_nonnegative(builder *b, const view *index);
void get_index_range(const builder *b, const view *index, int64_t *min, int64_t *max);
view materialize_index(builder *b, const view *index);
/* Restricts `loaded` to the current partition, which may have been split since the view was created. */
view restrict_view(const builder *b, view loaded);
const view *get_statement_layout(const builder *b);
void limit_reduction_extent(builder *b, const view *index, view limits);

/* ---- scan.c */

typedef struct {
  int64_t length, iteration;
} scan;

/* During a trial, a scan runs one iteration, and use_whole_kernel must replace its results. Otherwise the caller runs
   the op's rule again, which then unrolls the scan. */
void begin_trial(builder *b);
bool has_failed_trial(builder *b);
void begin_scan(builder *b, scan *loop, value ranges);
bool next_round(builder *b, scan *loop);
value round_of(builder *b, const scan *loop, value range);
void yield(builder *b, const scan *loop, value *stack, value yielded);

/* ---- elementwise.c */

bool is_float(opf_element type);
opf_element get_type(const builder *b, value x, bool *is_weak);
opf_element get_common_type(const builder *b, int count, const value *operands, bool *is_weak);
view new_constant(builder *b, opf_element type, int rank, int64_t count, const void *bytes);
view as_type(builder *b, value x, opf_element type);
/* Converts a weakly typed value to a concrete type. */
view resolve_weak_type(builder *b, value x);
view get_identity(builder *b, reducer reducer_kind, opf_element type);
value primitive(builder *b, primitive_number primitive_id, value operands);
/* Returns null if none of `formulas` has kernels for `leaves`. */
value fused(builder *b, int formula_count, const formula *formulas, const value *leaves);
view apply_formula(builder *b, const formula *applied, const view *leaves);

/* ---- view.c */

view new_view(builder *b, opf_element type, int rank, const int64_t *shape);
/* The new view's axes have the same memory order as those of `guides`. */
view new_view_like(builder *b, opf_element type, const view *shape, int guide_count, const view *guides);
int64_t count_elements(const view *input);
view broadcast_to(view source, const view *shape);
/* Returns a view with the shape that `views` broadcast to. */
view get_broadcast_shape(builder *b, int count, const view *views);
view slice_view(view source, int axis, int64_t first, int64_t count);
view collapse_broadcast(view source);
bool is_dense(const view *input);
bool is_same_view(const view *a, const view *other);
/* is_injective: no two elements share an address. covers_buffer: they also span the entire buffer. */
bool is_injective(const view *input);
bool covers_buffer(const view *input);
bool spans_base_buffer(const view *input);
buffer *get_base_buffer(buffer *alias);
view create_alias(builder *b, view aliased);
void order_axes(const view *shape, int guide_count, const view *guides, int *order);
/* For `views` of one shape: permutes the axes so that axis 0 is the innermost in the views from `first_guide` on, and
   merges contiguous axes. */
void simplify_views(int count, view *views, int first_guide);
void move_axis(int count, view *views, int from, int to);
/* Splits `axis` into full chunks of `chunk` elements, indexed by a new last axis. The remainder is dropped. */
view split_axis(view source, int axis, int64_t chunk);

/* ---- write.c. All views of a call have one shape, and a target has a stride of 0 along each reduction axis. */

const kernel_code *find_kernel_code(const builder *b, int kernel);
step *emit_kernel(builder *b, int kernel, int count, const view *views);
step *add_step(builder *b, int kernel, int operand_count, int size_count);
void write_map(builder *b, view target, const site *expression, const view *inputs);
void write_copy(builder *b, view target, view source);
/* The copy is dense and row-major. */
view copy_view(builder *b, view source);
/* These three return dense views with axis 0 innermost. pack_view does not expand broadcast axes. */
view new_packed(builder *b, opf_element type, const view *shape);
view pack_expanded_view(builder *b, view source);
view pack_view(builder *b, view source);
/* Stores `values` in `target`, or combines them with its elements if `accumulates`. `indirect_offsets` is added to the
   addresses. */
void write_values(builder *b, view target, const view *indirect_offsets, view values, reducer reducer_kind,
                  bool accumulates);
view gather_values(builder *b, view source, const view *indirect_offsets);
view check_and_scale_indices(builder *b, view indices, int64_t limit, int64_t scale, int error_status);

/* ---- reduce.c and contraction.c */

void write_reduction(builder *b, view target, view values, reducer reducer_kind);
/* Returns false if the contraction is not a matrix multiplication. */
bool write_contraction(builder *b, view target, view left, view right);

/* ---- gradient.c */

typedef struct tape_entry {
  struct tape_entry *previous;
  void (*reverse)(builder *b, const struct tape_entry *self);
} tape_entry;

typedef value derivative(builder *b, void *frame);

typedef struct {
  int input_count;
  derivative *const *derivatives;
  /* Indices into the frame. */
  int result, gradient;
  bool covers_all_results;
} declared_derivatives;

/* Returns null if `result` needs no gradient. */
void *record_tape_entry(builder *b, const view *result, int count, const view *sources, size_t bytes,
                        void (*reverse)(builder *b, const tape_entry *self));
bool has_gradient(const view *input);
view get_gradient(builder *b, view primal);
/* Returns the gradient of the input `primal`, after run_tape. */
view get_final_gradient(builder *b, view primal);
/* Returns the gradient in a dedicated buffer, which the caller may modify. */
view materialize_gradient(builder *b, view primal);
void add_gradient(builder *b, view primal, const view *indirect_offsets, view values);
void run_tape(builder *b);
/* These two are recorded on the tape. `start` is null, or two views: the entire result and its initial values. */
void store_copy(builder *b, view target, view source);
void store_values(builder *b, view target, const view *indirect_offsets, view values, reducer reducer_kind,
                  bool accumulates, const view *start);
value stop_gradient(builder *b, value x);
/* The formula runs between these two calls. before_formula returns the original inputs. */
const value *before_formula(builder *b, const declared_derivatives *declared, value *frame);
void after_formula(builder *b, const declared_derivatives *declared, value *frame, const value *inputs);

/* ---- special.c and einsum.c: the primitives on entire tensors */

value special_cast(builder *b, value arguments);
value special_round_to_f32(builder *b, value arguments);
value special_stop_gradient(builder *b, value arguments);
value special_cumsum(builder *b, value arguments);
value special_ranking(builder *b, value arguments);
value special_random_sources(builder *b, value arguments);
value special_einsum(builder *b, value arguments);

/* ---- specialized.c */

typedef struct {
  int forward, backward;
  int saving; /* the forward kernel whose workspace the backward kernel reads, or 0 */
  int input_count, result_count;
  unsigned read_backward; /* a bit for each input, and then each result */
  bool has_custom_gradient;
} whole_kernel;

/* Replaces the `results` of the general rules with those of `kernel`, if the backend has it. */
void use_whole_kernel(builder *b, const whole_kernel *kernel, value sizes, const value *inputs, value *const *results);
bool is_same_value(builder *b, value x, value y);
value or_zeros(builder *b, value input, value declared);

/* ---- saved.c */

void select_saved_buffers(builder *b, plan *new_plan, const view *sources, value results);
void load_saved_buffers(builder *b, const plan *forward_plan);

/* ---- schedule.c and row_tiles.c */

buffer *get_operand_buffer(const step *current, int operand_index);
int64_t get_aligned_bytes(const buffer *allocation);
/* A step is live if it writes a buffer that is needed and not provided. Marks its inputs as needed if so, and returns
   whether it is. */
bool propagate_liveness(const step *current);
void *copy_to_plan(builder *b, plan *new_plan, const void *source, size_t bytes);
void schedule_steps(builder *b, plan *new_plan);
void tile_rows(builder *b);

#endif
