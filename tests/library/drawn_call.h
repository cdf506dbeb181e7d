/* Random calls of any op, from its description alone. Few sizes are used at a time, so that many calls make sense. */
#ifndef DRAWN_CALL_H
#define DRAWN_CALL_H

#include "fixture.h"

enum { MOST_INPUTS = 12, MOST_RESULTS = 6, MOST_OPTIONS = 24, LONGEST_LIST = 8 };

typedef struct {
  opf_request request;
  bool is_wild; /* its options may be absurd */
  bool saves;
  opf_tensor saved;
  int size, rank, other_rank;
  opf_element type;
  opf_tensor tensors[MOST_INPUTS + 2 * MOST_RESULTS], results[MOST_INPUTS];
  const opf_tensor *sources[MOST_INPUTS + 2 * MOST_RESULTS];
  opf_tensor *targets[MOST_INPUTS];
  int64_t options[2 * MOST_OPTIONS];
  union {
    int64_t ints[LONGEST_LIST];
    double numbers[LONGEST_LIST];
    const char *strings[LONGEST_LIST];
  } lists[MOST_OPTIONS];
} drawn_call;

#define ONE_OF(type, ...)                                                                                              \
  ((const type[]){__VA_ARGS__})[draw(0, (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)) - 1)]

static inline int64_t draw_whole(const drawn_call *c) {
  return c->is_wild && !draw(0, 3)
             ? ONE_OF(int64_t, INT64_MIN + 1, INT64_MAX, -((int64_t)1 << 40), (int64_t)1 << 40, -9, 9)
             : ONE_OF(int64_t, -1, 0, 0, 1, 1, 1, 2, 2, 3, c->size);
}

static inline double draw_number(const drawn_call *c) {
  return c->is_wild && !draw(0, 2) ? ONE_OF(double, NAN, INFINITY, -INFINITY, 1e300, -1, 1e-300)
                                   : ONE_OF(double, 0, 0.25, 0.5, 1, 2);
}

static inline const char *draw_string(const opf_attribute *attribute) {
  typedef const char *string;
  int count = 0;
  while (attribute->choices && attribute->choices[count]) {
    count++;
  }
  return count > 0 && draw(0, 20)
             ? attribute->choices[draw(0, count - 1)]
             : ONE_OF(string, "ij,jk->ik", "...i,...i", "ii->i", "ij->", "Tanh", "Relu", "", "%s%n\"", "->->,", NULL);
}

static inline void draw_option(drawn_call *c, int position) {
  const opf_attribute *attribute = &c->request.op->attributes[position];
  void *member = (char *)c->options + attribute->offset;
  const int spatial = c->rank > 2 ? c->rank - 2 : 1;
  const int count = ONE_OF(int, 0, 1, 1, 2, c->rank, 2 * c->rank, spatial, spatial, 2 * spatial) % (LONGEST_LIST + 1);
  switch (attribute->kind) {
  case OPF_AN_INT:
    *(int64_t *)member = draw_whole(c);
    return;
  case OPF_A_NUMBER:
    *(double *)member = draw_number(c);
    return;
  case OPF_A_BOOL:
    *(bool *)member = draw(0, 1);
    return;
  case OPF_A_STRING:
    *(const char **)member = draw_string(attribute);
    return;
  default:
    memcpy(member, &(opf_ints){c->lists[position].ints, count}, sizeof(opf_ints));
  }
  for (int item = 0; item < count; item++) {
    if (attribute->kind == OPF_SOME_INTS) {
      c->lists[position].ints[item] = draw_whole(c);
    } else if (attribute->kind == OPF_SOME_NUMBERS) {
      c->lists[position].numbers[item] = draw_number(c);
    } else {
      c->lists[position].strings[item] = draw_string(attribute);
    }
  }
}

/* Whole numbers are mostly good indices, and floats are eighths. */
static inline void fill_drawn(const opf_tensor *tensor) {
  const bool is_float = tensor->type == OPF_TYPE_F32 || tensor->type == OPF_TYPE_F64;
  const int least = draw(0, 3) ? draw(0, 1) : -2;
  const int most = draw(0, 3) ? 1 : 3;
  for (int64_t position = count_of(tensor) - 1; position >= 0; position--) {
    set(tensor, position, is_float ? draw(least < 0 ? -16 : least, 8 * most) / 8.0 : draw(least, most));
  }
}

static inline void draw_tensor(const drawn_call *c, int position, opf_tensor *made) {
  const opf_element other = draw(0, 1) ? OPF_TYPE_I64 : (opf_element)draw(0, OPF_TYPE_BOOL);
  const int rank = position == 0 ? c->rank : (draw(0, 3) ? c->other_rank : ONE_OF(int, 0, 1, 2, c->rank));
  int64_t shape[OPF_RANK_LIMIT];
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = draw(0, 4) ? c->size : ONE_OF(int, 0, 1, 1, 1, 1, 2, 3, 4);
  }
  opf_tensor_new(context, position == 0 || draw(0, 3) ? c->type : other, rank, shape, made);
  fill_drawn(made);
}

static inline void draw_forward(drawn_call *c, const opf_op *op, bool is_wild) {
  *c = (drawn_call){.is_wild = is_wild, .saves = draw(0, 1), .rank = ONE_OF(int, 0, 1, 2, 2, 3, 3, 4, 4, 4, 5)};
  c->other_rank = ONE_OF(int, 0, 1, 1, 2, c->rank, c->rank, c->rank);
  c->size = c->rank < 4 ? ONE_OF(int, 1, 2, 3, 4, 9, 17) : draw(1, 4);
  c->type = draw(0, 2) ? OPF_TYPE_F32 : (opf_element)draw(0, OPF_TYPE_BOOL);
  const int inputs = op->input_count < 0 ? ONE_OF(int, 0, 1, 2, 2, 2, 2, 3) : op->input_count;
  const int results = op->result_count < 0 ? draw(1, 3) : op->result_count;
  if (inputs > MOST_INPUTS || results > MOST_RESULTS || op->attribute_count > MOST_OPTIONS) {
    ck_abort_msg("%s is too large for the fuzzer", op->name);
  }
  c->request = (opf_request){op, op->defaults ? c->options : NULL, false, inputs, results, c->sources, c->targets};
  memcpy(c->options, op->defaults ? op->defaults : "", op->options_size);
  for (int position = 0; position < op->attribute_count; position++) {
    if (op->attributes[position].is_required || !draw(0, op->attribute_count)) {
      draw_option(c, position);
    }
  }
  const int given = draw(0, 1) ? inputs : draw(1, inputs + 1);
  for (int position = 0; position < inputs && position < given; position++) {
    draw_tensor(c, position, &c->tensors[position]);
    c->sources[position] = &c->tensors[position];
  }
  for (int position = 0; position < results; position++) {
    c->targets[position] = position == 0 || draw(0, 3) ? &c->results[position] : NULL;
  }
}

/* After the forward call has worked. */
static inline void draw_backward(drawn_call *c) {
  const int inputs = c->request.source_count;
  const int results = c->request.target_count;
  for (int position = 0; position < results; position++) {
    opf_tensor *result = &c->tensors[inputs + position];
    opf_tensor *gradient = result + results;
    *result = c->results[position];
    c->results[position] = (opf_tensor){0};
    c->sources[inputs + position] = c->targets[position] && draw(0, 2) ? result : NULL;
    if (c->targets[position] && result->type <= OPF_TYPE_F64 &&
        opf_tensor_new_like(context, result, gradient) == OPF_OK) {
      fill_drawn(gradient);
      c->sources[inputs + results + position] = gradient;
    }
  }
  for (int position = 0; position < inputs; position++) {
    const bool is_wanted = c->sources[position] && c->tensors[position].type <= OPF_TYPE_F64 && draw(0, 4);
    c->targets[position] = is_wanted ? &c->results[position] : NULL;
  }
  c->request.is_backward = true;
  c->request.source_count += 2 * results;
  c->request.target_count = inputs;
}

#endif
