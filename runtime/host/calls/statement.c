/* Interprets a statement, a block of its last loop at a time. Both sides of a guard are computed, so a load outside
   its tensor gives zero. */
#include "program.h"

#include "opf_scalar.h"
#include <stdlib.h>

enum { LANES = 128 };

typedef struct {
  cell value;
  int64_t position;
} candidate;

typedef struct {
  const statement *run;
  const opf_tensor *tensors;
  int64_t counter;
  int64_t at[MOST_LOOPS];
  uint64_t last_loop; /* its bit */
  cell *values;       /* LANES for each node */
  cell *totals;       /* the target's elements, until they are whole */
  cell running;
  candidate *row;
} walk;

#define WHOLE_TYPES(X)                                                                                                 \
  X(OPF_TYPE_F16, uint16_t, whole)                                                                                     \
  X(OPF_TYPE_I64, int64_t, whole)                                                                                      \
  X(OPF_TYPE_I32, int32_t, whole)                                                                                      \
  X(OPF_TYPE_I8, int8_t, whole)                                                                                        \
  X(OPF_TYPE_U8, uint8_t, whole)                                                                                       \
  X(OPF_TYPE_BOOL, uint8_t, whole)
#define TYPES(X) X(OPF_TYPE_F32, float, real) X(OPF_TYPE_F64, double, real) WHOLE_TYPES(X)

/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */
#define DEFINE_ACCESS(name, type, member)                                                                              \
  static void load_##name(cell *results, const void *data, int64_t size, const cell *addresses, int count) {           \
    for (int i = 0; i < count; i++) {                                                                                  \
      results[i].member =                                                                                              \
          (uint64_t)addresses[i].whole < (uint64_t)size ? ((const type *)data)[addresses[i].whole] : 0;                \
    }                                                                                                                  \
  }                                                                                                                    \
  static void store_##name(void *data, int64_t address, cell value) { ((type *)data)[address] = (type)value.member; }  \
  static void narrow_##name(cell *values, int count) {                                                                 \
    for (int i = 0; i < count; i++) {                                                                                  \
      values[i].member = (type)values[i].member;                                                                       \
    }                                                                                                                  \
  }
#define LIST_ACCESS(name, type, member) [name] = {load_##name, store_##name, narrow_##name},

TYPES(DEFINE_ACCESS)
/* NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse, cert-str34-c) */

static const struct {
  void (*load)(cell *results, const void *data, int64_t size, const cell *addresses, int count);
  void (*store)(void *data, int64_t address, cell value);
  void (*narrow)(cell *values, int count);
} by_type[] = {TYPES(LIST_ACCESS)};

static int64_t size_of(const opf_tensor *tensor) {
  int64_t size = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    size *= tensor->shape[axis];
  }
  return size;
}

static cell converted(cell value, opf_element from, opf_element to) {
  static const int64_t most[] = {
      [OPF_TYPE_I64] = INT64_MAX, [OPF_TYPE_I32] = INT32_MAX, [OPF_TYPE_I8] = 127, [OPF_TYPE_U8] = 255};
  if (from == to) {
    return value;
  }
  if (from == OPF_TYPE_F16) {
    value.real = opf_from_half((uint16_t)value.whole);
  } else if (!is_real(from)) {
    const int64_t whole = from == OPF_TYPE_BOOL || to == OPF_TYPE_BOOL ? value.whole != 0 : value.whole;
    return is_real(to) ? (cell){.real = (double)whole} : (cell){.whole = whole};
  }
  if (to == OPF_TYPE_F16 || to == OPF_TYPE_BOOL) {
    return (cell){.whole = to == OPF_TYPE_BOOL ? value.real != 0 : opf_to_half(value.real)};
  }
  return is_real(to) ? value
                     : (cell){.whole = opf_saturate(value.real, to == OPF_TYPE_U8 ? 0 : -most[to] - 1, most[to])};
}

static operand operand_at(const walk *w, int position) {
  return (operand){w->values + (ptrdiff_t)position * LANES, w->run->nodes[position].loops & w->last_loop ? -1 : 0};
}

static cell item(operand values, int i) { return values.at[i & values.mask]; }

static void compute(const walk *w, const node *one, cell *results, int count) {
  const operand first = operand_at(w, one->operands[0]);
  const operand second = operand_at(w, one->operands[1]);
  switch (one->kind) {
  case PRIMITIVE:
    one->apply(results, first, second, count);
    break;
  case LOAD:
    by_type[one->type].load(results, w->tensors[one->literal.whole].data, size_of(&w->tensors[one->literal.whole]),
                            first.at, count);
    return;
  case SELECT: {
    const operand third = operand_at(w, one->operands[2]);
    for (int i = 0; i < count; i++) {
      results[i] = item(first, i).whole ? item(second, i) : item(third, i);
    }
    return;
  }
  case CAST:
    for (int i = 0; i < count; i++) {
      results[i] = converted(first.at[i], w->run->nodes[one->operands[0]].type, one->type);
    }
    break;
  case VARIABLE:
    for (int i = 0; i < count; i++) {
      results[i].whole = w->at[one->literal.whole] + i;
    }
    break;
  default:
    *results = one->kind == COUNTER ? (cell){.whole = w->counter} : one->literal;
  }
  by_type[one->type].narrow(results, count);
}

static inline cell combined(reducer how, bool are_real, cell total, cell term) {
  if (how == SUM || how == PRODUCT) {
    const uint64_t a = (uint64_t)total.whole;
    const uint64_t b = (uint64_t)term.whole;
    return are_real ? (cell){.real = how == SUM ? total.real + term.real : total.real * term.real}
                    : (cell){.whole = (int64_t)(how == SUM ? a + b : a * b)};
  }
  if (are_real && (isnan(total.real) || isnan(term.real))) {
    return (cell){.real = NAN};
  }
  const bool is_larger = are_real ? total.real > term.real : total.whole > term.whole;
  return is_larger == (how == MAXIMUM) ? total : term;
}

static int by_value(const void *first, const void *second) {
  const candidate *a = first;
  const candidate *b = second;
  if (a->value.whole != b->value.whole) {
    return a->value.whole < b->value.whole ? -1 : 1;
  }
  return a->position < b->position ? -1 : 1;
}

/* A whole number that sorts as the value should: the best first, with NaN as the largest. */
static cell rank_key(cell value, bool are_real, reducer how) {
  if (are_real && (isnan(value.real) || value.real <= 0)) {
    value.whole = isnan(value.real) ? INT64_MAX : -(value.whole & INT64_MAX);
  }
  return (cell){.whole = how == MAXIMUM ? ~value.whole : value.whole};
}

static void rank(const walk *w, int count) {
  const statement *run = w->run;
  const opf_tensor *target = &w->tensors[run->target];
  const int64_t first = w->at[run->loop_count - 1];
  for (int i = 0; i < count; i++) {
    const cell key = rank_key(item(operand_at(w, run->value), i), is_real(run->nodes[run->value].type), run->reducer);
    w->row[first + i] = (candidate){key, first + i};
  }
  if (first + count == run->extents[run->loop_count - 1]) {
    qsort(w->row, (size_t)(first + count), sizeof *w->row, by_value);
    for (int64_t best = 0; best < target->shape[target->rank - 1]; best++) {
      ((int64_t *)target->data)[operand_at(w, run->address).at->whole + best] = w->row[best].position;
    }
  }
}

/* Nearly all the time of a large kernel goes here. */
static void add_reals(const walk *w, int count) {
  const operand addresses = operand_at(w, w->run->address);
  const operand values = operand_at(w, w->run->value);
  const operand conditions = operand_at(w, w->run->condition);
  const uint64_t size = (uint64_t)size_of(&w->tensors[w->run->target]);
  for (int i = 0; i < count; i++) {
    if (item(conditions, i).whole && (uint64_t)item(addresses, i).whole < size) {
      w->totals[item(addresses, i).whole].real += item(values, i).real;
    }
  }
}

static void land(walk *w, int count) {
  const statement *run = w->run;
  const opf_tensor *target = &w->tensors[run->target];
  const operand addresses = operand_at(w, run->address);
  const operand values = operand_at(w, run->value);
  const operand conditions = operand_at(w, run->condition);
  const uint64_t size = (uint64_t)size_of(target);
  const bool are_real = is_real(target->type);
  for (int i = 0; i < count; i++) {
    const int64_t address = item(addresses, i).whole;
    if (!item(conditions, i).whole || (uint64_t)address >= size) {
      continue;
    }
    if (w->totals) {
      w->totals[address] = combined(run->reducer, are_real, w->totals[address], item(values, i));
    } else {
      const bool goes_on = run->ordering == RUNNING && w->at[run->loop_count - 1] + i > 0;
      w->running = goes_on ? combined(run->reducer, are_real, w->running, item(values, i)) : item(values, i);
      by_type[target->type].store(target->data, address, w->running);
    }
  }
}

/* Returns the bits of the loops that have moved, or 0 at the end. */
static uint64_t advance(walk *w) {
  uint64_t moved = 0;
  uint64_t bit = w->last_loop;
  for (int loop = w->run->loop_count - 1; loop >= 0; loop--, bit >>= 1) {
    const int64_t next = w->at[loop] + (bit == w->last_loop ? LANES : 1);
    const bool goes_on = next < w->run->extents[loop];
    moved |= goes_on || w->at[loop] > 0 ? bit : 0;
    w->at[loop] = goes_on ? next : 0;
    if (goes_on) {
      return moved;
    }
  }
  return 0;
}

static void run_loops(walk *w) {
  const statement *run = w->run;
  for (uint64_t moved = UINT64_MAX; moved != 0; moved = advance(w)) {
    const int count = (int)opf_min(LANES, run->extents[run->loop_count - 1] - w->at[run->loop_count - 1]);
    for (int position = 0; position < run->node_count; position++) {
      const node *one = &run->nodes[position];
      if (moved == UINT64_MAX || (one->loops & moved)) {
        compute(w, one, w->values + (ptrdiff_t)position * LANES, one->loops & w->last_loop ? count : 1);
      }
    }
    if (run->ordering == RANKING) {
      rank(w, count);
    } else if (w->totals && run->reducer == SUM && is_real(w->tensors[run->target].type)) {
      add_reals(w, count);
    } else {
      land(w, count);
    }
  }
}

void run_statement(const statement *run, const opf_tensor *tensors, int64_t counter) {
  for (int loop = 0; loop < run->loop_count; loop++) {
    if (run->extents[loop] == 0) {
      return;
    }
  }
  const opf_tensor *target = &tensors[run->target];
  const int64_t total_count = run->reducer != LAST && run->ordering == PLAIN ? size_of(target) : 0;
  walk w = {.run = run,
            .tensors = tensors,
            .counter = counter,
            .last_loop = ((uint64_t)1 << (unsigned)run->loop_count % MOST_LOOPS) / 2};
  w.values = allocate((size_t)run->node_count * LANES, sizeof(cell));
  w.totals = total_count > 0 ? allocate((size_t)total_count, sizeof(cell)) : NULL;
  w.row = run->ordering == RANKING ? allocate((size_t)run->extents[run->loop_count - 1], sizeof(candidate)) : NULL;
  for (int64_t address = 0; address < total_count; address++) {
    by_type[target->type].load(&w.totals[address], target->data, total_count, &(cell){.whole = address}, 1);
  }
  run_loops(&w);
  for (int64_t address = 0; address < total_count; address++) {
    by_type[target->type].store(target->data, address, w.totals[address]);
  }
  free(w.row);
  free(w.totals);
  free(w.values);
}
