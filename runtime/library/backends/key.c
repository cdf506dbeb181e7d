#include "key.h"

#include <float.h>

enum { MAX_BOUND_QUERIES = 8, WORDS_PER_TENSOR = OPF_RANK_LIMIT + 2, STEP_INPUT = 2 };

/* A key starts with the op's address, whose low bits are free for flags, and the numbers of sources and targets. */
enum { OP_WORD, COUNTS_WORD, FIRST_TENSOR_WORD };
enum { HAS_OPTIONS = 1, IS_BACKWARD = 2, SAVES = 4 };

static inline int64_t *add_words(call *c, size_t count) {
  if (!grow(c->context, &c->context->key, (c->length + count + MAX_BOUND_QUERIES) * 8, c->length * 8)) {
    return NULL;
  }
  c->length += count;
  return (int64_t *)c->context->key.memory + c->length - count;
}

static inline int add_bytes(call *c, const void *bytes, size_t count) {
  int64_t *words = add_words(c, count / 8 + 2);
  if (!words) {
    return OPF_NO_MEMORY;
  }
  words[0] = bytes ? (int64_t)count : -1;
  words[count / 8 + 1] = 0;
  memcpy(words + 1, bytes ? bytes : "", count);
  return OPF_OK;
}

static int add_string(call *c, const char *string) { return add_bytes(c, string, string ? strlen(string) : 0); }

static int add_list(call *c, const opf_attribute *attribute, const void *member) {
  opf_ints list;
  memcpy(&list, member, sizeof list);
  /* The planner rejects a count that is out of range. */
  const bool is_readable = (unsigned)list.count <= MOST_ITEMS;
  const bool has_strings = is_readable && attribute->kind == OPF_SOME_STRINGS;
  int status = has_strings || !is_readable ? add_bytes(c, &list.count, sizeof list.count)
                                           : add_bytes(c, list.at, (size_t)list.count * 8);
  for (int item = 0; has_strings && item < list.count && status == OPF_OK; item++) {
    status = add_string(c, ((const opf_strings *)member)->at[item]);
  }
  return status;
}

/* The planner validates the other options, but sees neither this one nor the value of an optimizer's step. */
static int set_learning_rate(const call *c, double rate) {
  c->context->learning_rate = (rate_slot){rate, (float)rate};
  return rate >= 0 && rate <= FLT_MAX ? OPF_OK
                                      : refuse_request(c->context, c->request, OPF_BAD_SIZE,
                                                       "lr must be finite and cannot be negative, but is %g", rate);
}

static int check_optimizer_step(const call *c) {
  const opf_tensor *step_input = c->request->source_count > STEP_INPUT ? c->request->sources[STEP_INPUT] : nullptr;
  if (!step_input) {
    return OPF_OK;
  }
  opf_tensor steps = *step_input;
  int status = opf_copy_back(c->context, &steps);
  const int64_t count = (int64_t)tensor_bytes(&steps) / type_bytes[steps.type];
  for (int64_t index = 0; index < count && status == OPF_OK; index++) {
    const double number = read_element(&steps, index);
    status = number >= 1 ? OPF_OK
                         : refuse_request(c->context, c->request, OPF_BAD_SIZE, "step counts updates from 1, but is %g",
                                          number);
  }
  return status;
}

static int add_options(call *c) {
  const opf_op *op = c->request->op;
  int status = OPF_OK;
  for (int index = 0; c->request->options && index < op->attribute_count && status == OPF_OK; index++) {
    const opf_attribute *attribute = &op->attributes[index];
    const void *member = member_of(c->request->options, attribute);
    int64_t *word = NULL;
    if (is_learning_rate(op, attribute)) {
      status = set_learning_rate(c, *(const double *)member);
    } else if (attribute->kind >= OPF_A_STRING && *(const void *const *)member) {
      status = attribute->kind == OPF_A_STRING ? add_string(c, *(const char *const *)member)
                                               : add_list(c, attribute, member);
    } else if ((word = add_words(c, 1)) == NULL) {
      status = OPF_NO_MEMORY;
    } else if (attribute->kind >= OPF_A_BOOL) {
      *word = attribute->kind == OPF_A_BOOL ? *(const bool *)member : -1;
    } else {
      memcpy(word, member, sizeof *word);
    }
  }
  return status;
}

/* Writes one item of `words` for each target. */
static int add_targets(call *c, int64_t *words) {
  const opf_request *request = c->request;
  for (int index = 0; index < request->target_count; index++) {
    const opf_tensor *target = request->targets[index];
    if (target && target == c->saved) {
      return refuse_request(c->context, request, OPF_BAD_SIZE, "output %d is also the tensor of opf_saving", index);
    }
    const bool is_reused = target && can_reuse_memory(c->context, target);
    if (is_reused && (!is_describable(target) || !is_live(c->context, target))) {
      return refuse_request(c->context, request, OPF_NULL_POINTER, "output %d is malformed or released", index);
    }
    if (is_reused && is_read_only(target)) {
      return refuse_request(c->context, request, OPF_BAD_TYPE, "output %d is read-only", index);
    }
    c->overwrites[index] = -1;
    c->tensors[request->source_count + index] = is_reused ? target : nullptr;
  }
  const int status = find_overwritten_sources(c);
  for (int index = 0; index < request->target_count; index++) {
    words[index] = request->targets[index] ? c->overwrites[index] : -3;
  }
  return status;
}

static int add_tensors(call *c) {
  const opf_request *request = c->request;
  int64_t *const start =
      add_words(c, 3 + (size_t)request->source_count * WORDS_PER_TENSOR + (size_t)request->target_count);
  int64_t *word = start;
  if (!start) {
    return OPF_NO_MEMORY;
  }
  *word++ = (int64_t)(intptr_t)request->op + (c->saved ? SAVES : 0) + (request->is_backward ? IS_BACKWARD : 0) +
            (request->options ? HAS_OPTIONS : 0);
  *word++ = (int64_t)request->source_count << 32 | request->target_count;
  for (int index = 0; index < request->source_count; index++) {
    const opf_tensor *source = c->tensors[index] = request->sources[index];
    if (source && !is_describable(source)) {
      return refuse_request(c->context, request, OPF_BAD_SIZE, "input %d %s", index, shape_problem(source));
    }
    if (source && (source->storage ? !is_live(c->context, source) : !source->data && tensor_bytes(source) > 0)) {
      return refuse_request(c->context, request, OPF_NULL_POINTER,
                            "input %d has no data, was released or is of another context", index);
    }
    *word++ = source ? (int64_t)source->rank * TYPE_COUNT + source->type : -1;
    for (int axis = 0; source && axis < source->rank; axis++) {
      *word++ = source->shape[axis];
    }
    c->inputs_end = index < input_count(request) ? (size_t)(word - start) : c->inputs_end;
  }
  const int status = add_targets(c, word);
  word += request->target_count;
  if (c->saved && request->is_backward) {
    *word++ = (int64_t)c->saved->storage->saver;
  }
  c->length = c->options_start = (size_t)(word - start);
  return status;
}

int start_call(call *c) {
  const opf_request *request = c->request;
  const size_t target_count = (size_t)request->target_count;
  const size_t pointer_count = (size_t)request->source_count + target_count + 1;
  if (!grow(c->context, &c->context->results, target_count * (sizeof(opf_tensor) + sizeof(int)) + pointer_count * 8,
            0)) {
    return OPF_NO_MEMORY;
  }
  c->new_targets = c->context->results.memory;
  c->tensors = (const opf_tensor **)(c->new_targets + target_count);
  c->overwrites = (int *)(c->tensors + pointer_count);
  int status = add_tensors(c);
  status = status || !request->op->is_optimizer ? status : check_optimizer_step(c);
  return status ? status : add_options(c);
}

bool matches_forward_plan(const call *c, const plan *forward_plan) {
  const int64_t *key = c->context->key.memory;
  const size_t option_word_count = c->length - c->options_start;
  return forward_plan->key[OP_WORD] + IS_BACKWARD == key[OP_WORD] &&
         forward_plan->key[COUNTS_WORD] >> 32 == input_count(c->request) && forward_plan->inputs_end == c->inputs_end &&
         forward_plan->key_length - forward_plan->options_start == option_word_count &&
         memcmp(forward_plan->key + FIRST_TENSOR_WORD, key + FIRST_TENSOR_WORD,
                (c->inputs_end - FIRST_TENSOR_WORD) * 8) == 0 &&
         memcmp(forward_plan->key + forward_plan->options_start, key + c->options_start, option_word_count * 8) == 0;
}
