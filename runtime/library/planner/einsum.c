/* Evaluates einsum as a sequence of pairwise contractions. */
#include "builder.h"

/* A label is a letter's character code or, for an axis within "...", its distance from the last such axis. */
enum { LABEL_COUNT = 128 };

typedef struct {
  view values;
  int labels[MAX_AXES];
} labelled_view;

static bool is_letter(char letter) { return (letter | 32) >= 'a' && (letter | 32) <= 'z'; }

/* Returns the end of `term`. If `rank` is negative, "..." expands to `ellipsis_rank` axes. */
static const char *parse_term(builder *b, const char *term, int rank, int ellipsis_rank, int *labels, int *count) {
  int letter_count = 0;
  const char *end = term;
  for (; *end && *end != ',' && *end != '-'; end++) {
    letter_count += is_letter(*end);
  }
  ellipsis_rank = rank < 0 ? ellipsis_rank : rank - letter_count;
  *count = 0;
  for (bool has_ellipsis = false; term < end; term++) {
    const bool is_ellipsis = !has_ellipsis && strncmp(term, "...", 3) == 0;
    if (!is_ellipsis && *term != ' ' && !is_letter(*term)) {
      raise_error(b, "a term of the equation should be letters, with at most one '...'");
    }
    for (int label = (is_ellipsis ? ellipsis_rank : is_letter(*term)) - 1; label >= 0; label--) {
      if (*count == OPF_RANK_LIMIT) {
        raise_error(b, "a term of the equation has more than %d axes", OPF_RANK_LIMIT);
      }
      labels[(*count)++] = is_ellipsis ? label : *term;
    }
    term += is_ellipsis ? 2 : 0;
    has_ellipsis = has_ellipsis || is_ellipsis;
  }
  return end;
}

static int find_label(const int *labels, int count, int label) {
  int index = 0;
  while (index < count && labels[index] != label) {
    index++;
  }
  return index;
}

/* The result has the first `result_rank` labels of `result_labels`. */
static labelled_view contract_operands(builder *b, int count, const labelled_view *operands, const int *result_labels,
                                       int result_rank, const int64_t *sizes) {
  labelled_view result = {.values.rank = result_rank};
  memcpy(result.labels, result_labels, (size_t)result_rank * sizeof *result_labels);
  view views[2] = {{0}};
  for (int operand_index = 0; operand_index < count; operand_index++) {
    const view *values = &operands[operand_index].values;
    views[operand_index] = (view){values->buffer, values->offset};
    for (int axis = 0; axis < values->rank; axis++) {
      const int index = find_label(result.labels, result.values.rank, operands[operand_index].labels[axis]);
      result.values.rank += index == result.values.rank;
      result.labels[index] = operands[operand_index].labels[axis];
      views[operand_index].strides[index] += values->shape[axis] == 1 ? 0 : values->strides[axis];
    }
  }
  for (int index = 0; index < result.values.rank; index++) {
    views[0].shape[index] = views[1].shape[index] = sizes[result.labels[index]];
  }
  views[0].rank = views[1].rank = result.values.rank;
  const view products = count == 2 ? *operate(b, TIMES, tensor(b, views[0]), tensor(b, views[1]))->view : views[0];
  /* NOLINTNEXTLINE(*NullDereference): there is at least one operand. */
  result.values = new_view(b, products.buffer->type, result_rank, products.shape);
  view target = result.values;
  for (; target.rank < products.rank; target.rank++) {
    target.shape[target.rank] = products.shape[target.rank];
  }
  store_values(b, target, NULL, products, SUM, false, NULL);
  return result;
}

static const char *parse_operands(builder *b, const char *term, value tensors, labelled_view *operands, int64_t *sizes,
                                  int *use_counts) {
  for (int operand_index = 0; operand_index < tensors->count; operand_index++) {
    labelled_view *current = &operands[operand_index];
    int count = 0;
    current->values = resolve_weak_type(b, tensors->items[operand_index]);
    term = parse_term(b, term, current->values.rank, 0, current->labels, &count);
    if (count != current->values.rank || (*term == ',') != (operand_index + 1 < tensors->count)) {
      raise_error(b, "the equation does not fit its operands");
    }
    term += *term == ',';
    for (int axis = 0; axis < count; axis++) {
      const int label = current->labels[axis];
      const int64_t size = current->values.shape[axis];
      if (use_counts[label]++ > 0 && size != sizes[label] && size != 1 && sizes[label] != 1) {
        raise_error(b, "a label stands for both %lld and %lld", (long long)sizes[label], (long long)size);
      }
      sizes[label] = use_counts[label] == 1 || size != 1 ? size : sizes[label];
    }
  }
  return term;
}

/* Without "->", the result has the axes of "..." and then the letters that occur once, in sorted order. */
static int parse_result(builder *b, const char *rest, const int *use_counts, int *result_labels) {
  char implied[LABEL_COUNT] = "...";
  int ellipsis_rank = 0;
  int count = 0;
  while (use_counts[ellipsis_rank] > 0) {
    ellipsis_rank++;
  }
  for (int letter = 'A', length = 3; letter < LABEL_COUNT; letter++) {
    implied[length] = (char)(use_counts[letter] == 1 ? letter : 0);
    length += use_counts[letter] == 1;
  }
  const char *end = parse_term(b, strncmp(rest, "->", 2) == 0 ? rest + 2 : (*rest ? "?" : implied), -1, ellipsis_rank,
                               result_labels, &count);
  for (int index = 0; index < count; index++) {
    if (use_counts[result_labels[index]] == 0 || find_label(result_labels, count, result_labels[index]) != index ||
        *end) {
      raise_error(b, "each label of the result must stand once there, and also in an operand");
    }
  }
  return count;
}

static double estimate_work(const labelled_view *a, const labelled_view *other, const int64_t *sizes) {
  double work = 1;
  for (int axis = 0; axis < a->values.rank; axis++) {
    work *= (double)sizes[a->labels[axis]];
  }
  for (int axis = 0; axis < other->values.rank; axis++) {
    work *= find_label(a->labels, a->values.rank, other->labels[axis]) == a->values.rank
                ? (double)sizes[other->labels[axis]]
                : 1;
  }
  return work;
}

/* Moves the cheapest pair to the end of `operands`. */
static void choose_pair(labelled_view *operands, int count, const int64_t *sizes) {
  int best[2] = {0, 1};
  for (int second = 1; second < count; second++) {
    for (int first = 0; first < second; first++) {
      if (estimate_work(&operands[first], &operands[second], sizes) <
          estimate_work(&operands[best[0]], &operands[best[1]], sizes)) {
        best[0] = first;
        best[1] = second;
      }
    }
  }
  for (int side = 1; side >= 0; side--) {
    const labelled_view moved = operands[best[side]];
    operands[best[side]] = operands[count - 2 + side];
    operands[count - 2 + side] = moved;
  }
}

value special_einsum(builder *b, value arguments) {
  int count = arguments->items[0]->count;
  if (count > 64) {
    raise_error(b, "it takes at most 64 operands");
  }
  labelled_view *operands = allocate(b, (size_t)count * sizeof *operands);
  int64_t sizes[LABEL_COUNT] = {0};
  int use_counts[LABEL_COUNT] = {0};
  int result_labels[MAX_AXES];
  const int rank =
      parse_result(b, parse_operands(b, arguments->items[1]->text, arguments->items[0], operands, sizes, use_counts),
                   use_counts, result_labels);
  for (; count > 2; count--) {
    choose_pair(operands, count, sizes);
    int kept_labels[2 * MAX_AXES];
    int kept_count = 0;
    for (const labelled_view *current = &operands[count - 2]; current < operands + count; current++) {
      for (const int *label = current->labels; label < current->labels + current->values.rank; label++) {
        bool is_needed = find_label(result_labels, rank, *label) < rank;
        for (const labelled_view *other = operands; other < operands + count - 2; other++) {
          is_needed = is_needed || find_label(other->labels, other->values.rank, *label) < other->values.rank;
        }
        kept_labels[kept_count] = *label;
        kept_count += is_needed && find_label(kept_labels, kept_count, *label) == kept_count;
      }
    }
    if (kept_count > OPF_RANK_LIMIT) {
      raise_error(b, "a product on the way would have more than %d axes", OPF_RANK_LIMIT);
    }
    operands[count - 2] = contract_operands(b, 2, &operands[count - 2], kept_labels, kept_count, sizes);
  }
  return tensor(b, contract_operands(b, count, operands, result_labels, rank, sizes).values);
}
