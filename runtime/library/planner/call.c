/* Binds the arguments of a call to an op's parameters. */
#include "builder.h"

static void check_choice(builder *b, const opf_attribute *attribute, value argument) {
  text allowed = {allocate(b, MESSAGE_SIZE), MESSAGE_SIZE, 0};
  for (const char *const *choice = attribute->choices; *choice; choice++) {
    if (argument->kind == TEXT && strcmp(argument->text, *choice) == 0) {
      return;
    }
    append(&allowed, "%s\"%s\"", allowed.length ? ", " : "", *choice);
  }
  raise_error(b, "'%s' should be one of %s, but is %s", attribute->name, allowed.at, format_value(b, argument));
}

static value convert_attribute(builder *b, const opf_attribute *attribute, value argument) {
  if (!argument && attribute->is_required) {
    raise_error(b, "the option '%s' is missing", attribute->name);
  }
  if (!argument || argument->kind == NOTHING) {
    return argument;
  }
  if (attribute->choices) {
    check_choice(b, attribute, argument);
  }
  if (attribute->kind >= OPF_SOME_INTS) {
    return items_of(b, argument);
  }
  return attribute->kind == OPF_AN_INT ? whole(b, whole_of(b, argument)) : argument;
}

static value build_op(builder *b, const opf_op *op, int count, const value *positional, int keyword_count,
                      const keyword *keywords) {
  const struct opf_rules *rules = op->rules;
  const int input_count = rules->parameter_count - op->attribute_count;
  if (count > rules->parameter_count) {
    raise_error(b, "%s takes at most %d arguments, but got %d", op->name, rules->parameter_count, count);
  }
  value *arguments = allocate(b, (size_t)rules->parameter_count * sizeof(value));
  for (int index = 0; index < rules->parameter_count; index++) {
    value argument = index < count ? positional[index] : NULL;
    for (const keyword *named = keywords; named && named < keywords + keyword_count; named++) {
      argument = strcmp(named->name, rules->names[index]) == 0 ? named->argument : argument;
    }
    if (index >= input_count) {
      argument = convert_attribute(b, &op->attributes[index - input_count], argument);
    } else if ((!argument || argument->kind == NOTHING) && !(rules->optional >> index & 1)) {
      raise_status(b, OPF_NULL_POINTER, "the input '%s' is missing", rules->names[index]);
    }
    arguments[index] = argument || index >= input_count ? argument : none;
  }
  return rules->build(b, arguments);
}

/* NOLINTBEGIN(misc-no-recursion): each level halves the list. */
/* Combining halves copies each element fewer times than a left fold. Elementwise ops must fold from the left. */
static value build_from_pairs(builder *b, const opf_op *op, int count, const value *inputs, int keyword_count,
                              const keyword *keywords) {
  const int left_count = op->rules->is_elementwise || count == 1 ? 1 : count / 2;
  value result = left_count > 1 ? build_from_pairs(b, op, left_count, inputs, keyword_count, keywords) : inputs[0];
  for (int next = left_count; next < count; next = op->rules->is_elementwise ? next + 1 : count) {
    value other = op->rules->is_elementwise
                      ? inputs[next]
                      : build_from_pairs(b, op, count - left_count, inputs + left_count, keyword_count, keywords);
    result = build_op(b, op, 2, (value[]){result, other}, keyword_count, keywords)->items[0];
  }
  return result;
}
/* NOLINTEND(misc-no-recursion) */

value call(builder *b, const opf_op *op, value positional, int keyword_count, const keyword *keywords) {
  if (op->rules->is_variadic && positional->count > 0 && positional->count != 2) {
    return LIST_OF(b, build_from_pairs(b, op, positional->count, positional->items, keyword_count, keywords));
  }
  if (op->rules->takes_a_list && positional->count > 0) {
    return build_op(b, op, 1, &positional, keyword_count, keywords);
  }
  return build_op(b, op, positional->count, positional->items, keyword_count, keywords);
}

const opf_op *op_called(builder *b, value name) {
  for (const opf_op *const *op = all_ops; *op && name->kind == TEXT; op++) {
    if (strcmp((*op)->name, name->text) == 0 && (!b->statement || (*op)->rules->is_elementwise)) {
      return *op;
    }
  }
  raise_error(b, "unknown op %s", format_value(b, name));
}

value result_of(builder *b, value results, int index) {
  if (index >= results->count) {
    raise_error(b, "there is no result %d", index);
  }
  return results->items[index];
}

value results_of(builder *b, value outputs) {
  (void)b;
  return outputs->count == 1 && outputs->items[0]->kind == LIST ? outputs->items[0] : outputs;
}

static int collect_provided_inputs(int count, const value *inputs, value *provided) {
  int provided_count = 0;
  for (int input = 0; input < count; input++) {
    provided[provided_count] = inputs[input];
    provided_count += inputs[input]->kind != NOTHING;
  }
  return provided_count;
}

void enter_elementwise(builder *b, int count, value *inputs, unsigned types) {
  for (int input = 0; input < count; input++) {
    inputs[input] = inputs[input]->kind == INDEX ? tensor(b, materialize_index(b, inputs[input]->view)) : inputs[input];
  }
  value provided[OPERANDS];
  bool is_weak = false;
  const opf_element type = get_common_type(b, collect_provided_inputs(count, inputs, provided), provided, &is_weak);
  if (!is_weak && type != OPF_TYPE_BOOL && !(types >> type & 1)) {
    raise_status(b, OPF_BAD_TYPE, "it does not take %s", type_names[type]);
  }
}

value leave_elementwise(builder *b, int count, const value *inputs, value result) {
  value provided[OPERANDS];
  view views[OPERANDS];
  int view_count = 0;
  count = collect_provided_inputs(count, inputs, provided);
  for (int input = 0; input < count; input++) {
    if (provided[input]->kind == TENSOR) {
      views[view_count++] = restrict_view(b, *provided[input]->view);
    }
  }
  if (view_count == 0) {
    return result;
  }
  bool are_weak = false;
  bool is_weak = false;
  const opf_element common = get_common_type(b, count, provided, &are_weak);
  const opf_element result_type = get_type(b, result, &is_weak);
  view converted = as_type(b, result, is_weak && is_float(common) ? common : result_type);
  converted.is_weak = is_weak && (are_weak || !is_float(common));
  const view shape = get_broadcast_shape(b, view_count, views);
  return tensor(b, broadcast_to(converted, &shape));
}
