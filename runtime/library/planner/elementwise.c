/* Elementwise arithmetic on views: type promotion, and the selection of formulas that have kernels. */
#include "builder.h"

#include <math.h>

typedef struct {
  tape_entry entry;
  const formula *applied;
  view result;
  view leaves[];
} map_entry;

bool is_float(opf_element type) { return type == OPF_TYPE_F32 || type == OPF_TYPE_F64; }

opf_element get_type(const builder *b, value x, bool *is_weak) {
  if (x->kind == NOTHING || x->kind == TEXT || x->kind == LIST) {
    raise_status((builder *)b, OPF_NULL_POINTER, "expected a number or a tensor, but got %s",
                 format_value((builder *)b, x));
  }
  *is_weak = x->kind == TENSOR ? x->view->is_weak : x->kind != TRUTH;
  if (x->kind == TENSOR) {
    return x->view->buffer->type;
  }
  return x->kind == REAL ? OPF_TYPE_F64 : (x->kind == TRUTH ? OPF_TYPE_BOOL : OPF_TYPE_I64);
}

opf_element get_common_type(const builder *b, int count, const value *operands, bool *is_weak) {
  opf_element types[2] = {OPF_TYPE_BOOL, OPF_TYPE_BOOL};
  bool seen[2] = {false, false};
  for (const value *x = operands; x < operands + count; x++) {
    const opf_element type = get_type(b, *x, is_weak);
    types[*is_weak] = promotions[types[*is_weak]][type];
    seen[*is_weak] = true;
  }
  const bool is_integer = !is_float(types[0]) && types[0] != OPF_TYPE_F16;
  *is_weak = seen[1] && (types[0] == OPF_TYPE_BOOL || (is_integer && is_float(types[1])));
  return types[*is_weak];
}

view new_constant(builder *b, opf_element type, int rank, int64_t count, const void *bytes) {
  const view result = new_view(b, type, rank, &count);
  result.buffer->slot = SLOT_CONSTANTS;
  result.buffer->constant = duplicate(b, bytes, (size_t)(count * type_bytes[type]));
  return result;
}

/* Evaluates `expression` at planning time, with its portable kernel, if all `inputs` are scalar constants. */
static bool constant_fold(builder *b, const site *expression, const view *inputs, view *result) {
  int64_t element = 0;
  void *pointers[OPERANDS] = {&element};
  for (int input = 0; input < expression->count; input++) {
    const buffer *source = get_base_buffer(inputs[input].buffer);
    pointers[input + 1] = source->count == 1 ? (void *)source->constant : NULL;
    if (!pointers[input + 1]) {
      return false;
    }
  }
  kernel_function *run = c_set.kernels[expression->map].run;
  if (run) {
    run(pointers, (const int64_t[]){1, 1}, (const int64_t[2 * OPERANDS]){0}, 0);
    *result = new_constant(b, expression->type, 0, 1, &element);
  }
  return run != NULL;
}

static view apply_site(builder *b, const site *expression, const view *sources) {
  producer *new_producer = allocate(b, sizeof *new_producer + (size_t)(expression->count + 1) * sizeof(view));
  view *inputs = new_producer->inputs;
  int largest = 0;
  for (int input = 0; input < expression->count; input++) {
    inputs[input] = sources[expression->operand_indices[input]];
  }
  view result = get_broadcast_shape(b, expression->count, inputs);
  const view shape = result;
  if (expression->is_operand || constant_fold(b, expression, inputs, &result)) {
    return expression->is_operand ? inputs[0] : broadcast_to(result, &shape);
  }
  view guides[OPERANDS + 1];
  int guide_count = 1;
  for (int input = 0; input < expression->count; input++) {
    guides[guide_count++] = inputs[input] = broadcast_to(inputs[input], &shape);
    const view distinct[] = {collapse_broadcast(inputs[input]), collapse_broadcast(inputs[largest])};
    largest = count_elements(&distinct[0]) > count_elements(&distinct[1]) ? input : largest;
  }
  guides[0] = expression->count > 0 ? inputs[largest] : shape;
  if (get_statement_layout(b) && get_statement_layout(b)->rank == shape.rank) {
    guides[guide_count++] = *get_statement_layout(b);
  }
  result = new_view_like(b, expression->type, &shape, guide_count, guides);
  write_map(b, result, expression, inputs);
  new_producer->site = expression;
  result.producer = new_producer;
  return result;
}

static void reverse_map(builder *b, const tape_entry *self) {
  const map_entry *map = (const map_entry *)self;
  const int count = map->applied->count;
  view sources[OPERANDS + 2];
  if (!has_gradient(&map->result)) {
    return;
  }
  memcpy(sources, map->leaves, (size_t)count * sizeof *sources);
  sources[count] = map->result;
  sources[count + 1] = get_gradient(b, map->result);
  for (int index = 0; index < count; index++) {
    const site *gradient_site = map->applied->gradients[index];
    if (gradient_site && sources[index].buffer->is_active) {
      const view values = broadcast_to(apply_site(b, gradient_site, sources), &map->result);
      add_gradient(b, broadcast_to(sources[index], &values), NULL, values);
    }
  }
}

view apply_formula(builder *b, const formula *applied, const view *leaves) {
  view result = apply_site(b, applied->forward, leaves);
  result.is_weak = false;
  result.axis_map = NULL;
  const size_t bytes = (size_t)applied->count * sizeof *leaves;
  view sources[OPERANDS];
  int count = 0;
  for (int index = 0; applied->gradients && index < applied->count; index++) {
    sources[count] = leaves[index];
    count += applied->gradients[index] != NULL;
  }
  map_entry *map = record_tape_entry(b, &result, count, sources, sizeof *map + bytes, reverse_map);
  if (map) {
    map->applied = applied;
    map->result = result;
    memcpy(map->leaves, leaves, bytes);
  }
  return result;
}

view as_type(builder *b, value x, opf_element type) {
  bool is_weak = false;
  const opf_element source_type = get_type(b, x, &is_weak);
  view converted;
  if (x->kind >= INDEX) {
    converted = x->kind == INDEX ? materialize_index(b, x->view) : restrict_view(b, *x->view);
  } else {
    converted =
        new_constant(b, source_type, 0, 1, x->kind == TRUTH ? (const void *)&(uint8_t){x->whole != 0} : &x->whole);
  }
  converted.is_weak = false;
  converted.axis_map = NULL;
  return source_type == type ? converted : apply_formula(b, cast_formulas[source_type][type], &converted);
}

view resolve_weak_type(builder *b, value x) {
  bool is_weak = false;
  const opf_element type = get_type(b, x, &is_weak);
  return as_type(b, x, is_weak && type == OPF_TYPE_F64 ? b->float_type : type);
}

view get_identity(builder *b, reducer reducer_kind, opf_element type) {
  const double identities[REDUCERS] = {
      [PRODUCT] = 1, [MAXIMUM] = type == OPF_TYPE_BOOL ? 0 : -INFINITY, [MINIMUM] = INFINITY};
  return as_type(b, real(b, identities[reducer_kind]), type);
}

/* Arithmetic on literals returns a weakly typed value. */
static value to_weak_value(builder *b, view result) {
  const void *bytes = result.rank == 0 ? get_base_buffer(result.buffer)->constant : NULL;
  if (bytes && get_base_buffer(result.buffer)->count == 1) {
    return result.buffer->type == OPF_TYPE_F64 ? real(b, *(const double *)bytes) : whole(b, *(const int64_t *)bytes);
  }
  result.is_weak = true;
  return tensor(b, result);
}

static view check_divisor(builder *b, view divisor) {
  value is_zero = tensor(b, apply_formula(b, primitive_formulas[PRIMITIVE_eq][0][divisor.buffer->type],
                                          (view[]){divisor, as_type(b, whole(b, 0), divisor.buffer->type)}));
  value zeros = tensor(b, check_and_scale_indices(b, as_type(b, is_zero, OPF_TYPE_I64), 1, 1, OPF_DIVISION_BY_ZERO));
  const view addends[] = {divisor, as_type(b, zeros, divisor.buffer->type)};
  return apply_formula(b, primitive_formulas[PRIMITIVE_add][0][divisor.buffer->type], addends);
}

value primitive(builder *b, primitive_number primitive_id, value operands) {
  const int condition_count = primitive_id == PRIMITIVE_select;
  bool is_weak = false;
  const opf_element common =
      get_common_type(b, operands->count - condition_count, operands->items + condition_count, &is_weak);
  const formula *applied = primitive_formulas[primitive_id][is_weak][common];
  if (!applied) {
    raise_status(b, OPF_BAD_TYPE, "it cannot compute with %s", type_names[common]);
  }
  view leaves[OPERANDS];
  for (int index = 0; index < applied->count; index++) {
    leaves[index] = as_type(b, operands->items[index], applied->leaves[index].type);
  }
  if ((primitive_id == PRIMITIVE_div || primitive_id == PRIMITIVE_fmod) && !is_float(applied->forward->type) &&
      (operands->items[1]->kind != WHOLE || operands->items[1]->whole == 0)) {
    leaves[1] = check_divisor(b, leaves[1]);
  }
  const view result = apply_formula(b, applied, leaves);
  return is_weak && type_bytes[result.buffer->type] == 8 ? to_weak_value(b, result) : tensor(b, result);
}

static bool matches_leaf(const leaf *expected, value actual) {
  if (expected->constraint == A_TENSOR || expected->constraint == ONE_ELEMENT) {
    return actual->kind == TENSOR && !actual->view->is_weak && actual->view->buffer->type == expected->type &&
           (expected->constraint == A_TENSOR || count_elements(actual->view) == 1);
  }
  return expected->constraint == EXACTLY
             ? is_equal_scalar(&expected->fixed, actual)
             : actual->kind == WHOLE || (actual->kind == REAL && expected->constraint == ANY_NUMBER);
}

/* A backend may have a formula's forward kernel only because a primitive shares it, and lack its gradient kernels. */
static bool has_gradient_kernel(const builder *b, const formula *candidate, int index) {
  const site *gradient_site = candidate->gradients ? candidate->gradients[index] : NULL;
  return candidate->gradients &&
         (!gradient_site || gradient_site->is_operand || find_kernel_code(b, gradient_site->map));
}

static bool matches_formula(const builder *b, const formula *candidate, const value *leaves) {
  for (int index = 0; index < candidate->count; index++) {
    const bool is_active =
        leaves[index]->kind == TENSOR && leaves[index]->view->buffer->is_active && !b->is_in_backward_pass;
    if (!matches_leaf(&candidate->leaves[index], leaves[index]) ||
        (is_active && !has_gradient_kernel(b, candidate, index))) {
      return false;
    }
  }
  return find_kernel_code(b, candidate->forward->map) != NULL;
}

value fused(builder *b, int formula_count, const formula *formulas, const value *leaves) {
  for (const formula *candidate = formulas; candidate < formulas + formula_count && !b->backend->is_reference;
       candidate++) {
    if (matches_formula(b, candidate, leaves)) {
      view views[OPERANDS];
      for (int index = 0; index < candidate->count; index++) {
        const leaf *expected = &candidate->leaves[index];
        views[index] = as_type(b, expected->constraint == EXACTLY ? whole(b, 0) : leaves[index], expected->type);
      }
      const view shape = get_broadcast_shape(b, candidate->count, views);
      return tensor(b, broadcast_to(apply_formula(b, candidate, views), &shape));
    }
  }
  return NULL;
}
