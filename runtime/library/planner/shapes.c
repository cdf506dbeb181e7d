/* Matches tensors against declared shapes such as T[N, C at axis, I...], and builds shapes from them. */
#include "builder.h"

static value get_explicit_axes(builder *b, const shape_item *item) {
  return item->axes ? spliced(b, LIST_OF(b, item->axes)) : NULL;
}

/* Items with `at` take the axes that it names, and the others take the remaining axes in order. */
static void assign_axes(builder *b, axis_map *map, const shape_item *items, int rank) {
  bool is_assigned[MAX_AXES + 1] = {false};
  for (int item = 0, index = 0; item < map->group_count; index += map->group_sizes[item++]) {
    value axes = get_explicit_axes(b, &items[item]);
    for (int member = 0; axes && member < axes->count; member++) {
      const int64_t axis = whole_of(b, axes->items[member]);
      if (axis < -rank || axis >= rank) {
        raise_error(b, "there is no axis %lld in a tensor of rank %d", (long long)axis, rank);
      }
      map->axes[index + member] = (int)(axis + rank) % rank;
      if (is_assigned[map->axes[index + member]]) {
        raise_error(b, "the axis %lld is named twice", (long long)axis);
      }
      is_assigned[map->axes[index + member]] = true;
    }
  }
  for (int item = 0, index = 0, next = 0; item < map->group_count; index += map->group_sizes[item++]) {
    for (int member = 0; !items[item].axes && member < map->group_sizes[item]; member++) {
      while (is_assigned[next]) {
        next++;
      }
      map->axes[index + member] = next++;
    }
  }
}

static int get_group_size(builder *b, const shape_item *item) {
  value sizes = item->name ? *item->name : item->sizes;
  if (item->axes) {
    return get_explicit_axes(b, item)->count;
  }
  return item->is_pack ? (sizes ? items_of(b, sizes)->count : -1) : 1;
}

static bool match_rank(builder *b, axis_map *map, const shape_item *items, int rank) {
  int unsized_packs[2] = {0};
  int unsized_count = 0;
  int64_t remaining_rank = rank;
  for (int item = 0; item < map->group_count; item++) {
    map->group_sizes[item] = get_group_size(b, &items[item]);
    if (map->group_sizes[item] < 0) {
      unsized_packs[unsized_count++ % 2] = item;
      map->group_sizes[item] = 0;
    }
    remaining_rank -= map->group_sizes[item];
  }
  /* Of two packs of unknown length, the first ends at the explicit axis of the next item. */
  if (unsized_count == 2 && remaining_rank >= 0 && map->group_sizes[unsized_packs[0] + 1] > 0) {
    const int64_t axis = whole_of(b, get_explicit_axes(b, &items[unsized_packs[0] + 1])->items[0]) % rank;
    const int64_t before = (axis + rank) % rank - unsized_packs[0];
    map->group_sizes[unsized_packs[0]] = (int)(before < 0 ? 0 : (before < remaining_rank ? before : remaining_rank));
    remaining_rank -= map->group_sizes[unsized_packs[0]];
  }
  if (remaining_rank < 0 || (remaining_rank > 0 && unsized_count == 0)) {
    return false;
  }
  map->group_sizes[unsized_packs[unsized_count / 2]] += (int)remaining_rank;
  assign_axes(b, map, items, rank);
  return true;
}

opf_element parse_type(builder *b, value name) {
  for (int type = 0; type < TYPE_COUNT && name->kind == TEXT; type++) {
    if (strcmp(name->text, type_names[type]) == 0) {
      return type == OPF_TYPE_F32 ? b->float_type : (opf_element)type;
    }
  }
  raise_status(b, OPF_BAD_TYPE, "unknown type %s", format_value(b, name));
}

value size_at(builder *b, value input, int item, bool is_pack) {
  const axis_map *map = input->view->axis_map;
  int64_t sizes[MAX_AXES] = {0};
  int index = 0;
  for (int previous_item = 0; previous_item < item; previous_item++) {
    index += map->group_sizes[previous_item];
  }
  for (int member = 0; member < map->group_sizes[item]; member++) {
    sizes[member] = input->view->shape[map->axes[index + member]];
  }
  return is_pack ? wholes(b, map->group_sizes[item], sizes) : whole(b, sizes[0]);
}

void expect_size(builder *b, value input, int item, value expected, const char *label, const char *declared) {
  value sizes = size_at(b, input, item, true);
  value listed = spliced(b, LIST_OF(b, expected));
  if (sizes->count != listed->count || !holds(b, function_all(b, operate(b, EQUAL, sizes, listed)))) {
    raise_error(b, "'%s' should be %s, with %s where it has %s", label, declared, format_value(b, expected),
                format_value(b, size_at(b, input, item, expected->kind == LIST)));
  }
}

void match_port(builder *b, const port *declared) {
  view matched = resolve_weak_type(b, *declared->name);
  const opf_element type = matched.buffer->type;
  const unsigned types = declared->type && *declared->type ? 1U << parse_type(b, *declared->type) : declared->types;
  if (!(types >> type & 1) && !(type == b->float_type && types >> OPF_TYPE_F32 & 1)) {
    raise_status(b, OPF_BAD_TYPE, "'%s' should be %s, and cannot be of type %s here", declared->label,
                 declared->declared, type_names[type]);
  }
  axis_map *map = allocate(b, sizeof *map);
  *map = (axis_map){.name = declared->name, .group_count = declared->item_count};
  if (!match_rank(b, map, declared->items, matched.rank)) {
    raise_error(b, "'%s' should be %s", declared->label, declared->declared);
  }
  matched.axis_map = map;
  *declared->name = tensor(b, matched);
  if (declared->type) {
    *declared->type = string(b, type_names[type]);
  }
  for (int item = 0; item < declared->item_count; item++) {
    value *name = declared->items[item].name;
    if (name && *name) {
      expect_size(b, *declared->name, item, *name, declared->label, declared->declared);
    } else if (name) {
      *name = size_at(b, *declared->name, item, declared->items[item].is_pack);
    }
  }
}

value declare(builder *b, const value *name, value type, int item_count, const shape_item *items) {
  axis_map *map = allocate(b, sizeof *map);
  *map = (axis_map){.name = name, .group_count = item_count};
  value all_sizes = list(b, 0, NULL);
  for (int item = 0; item < item_count; item++) {
    value sizes = spliced(b, LIST_OF(b, items[item].sizes));
    map->group_sizes[item] = sizes->count;
    all_sizes = spliced(b, LIST_OF(b, all_sizes, sizes));
    if (items[item].axes && get_explicit_axes(b, &items[item])->count != sizes->count) {
      raise_error(b, "the sizes %s do not fit the axes %s", format_value(b, sizes), format_value(b, items[item].axes));
    }
  }
  if (all_sizes->count > OPF_RANK_LIMIT) {
    raise_error(b, "the result would have more than %d axes", OPF_RANK_LIMIT);
  }
  assign_axes(b, map, items, all_sizes->count);
  int64_t shape[MAX_AXES];
  for (int index = 0; index < all_sizes->count; index++) {
    shape[map->axes[index]] = whole_of(b, all_sizes->items[index]);
  }
  view declared = new_view(b, parse_type(b, type), all_sizes->count, shape);
  declared.axis_map = map;
  return tensor(b, declared);
}

value declare_like(builder *b, const value *name, value input) {
  view declared = new_view(b, input->view->buffer->type, input->view->rank, input->view->shape);
  if (input->view->axis_map) {
    axis_map *map = duplicate(b, input->view->axis_map, sizeof *map);
    map->name = name;
    declared.axis_map = map;
  }
  return tensor(b, declared);
}

value as_declared(builder *b, const char *name, value output, value declared) {
  value result = output->kind == TENSOR && !output->view->is_weak ? output : tensor(b, resolve_weak_type(b, output));
  if (!is_same_value(b, function_shape_of(b, result), function_shape_of(b, declared))) {
    raise_error(b, "'%s' is declared as %s, but comes out as %s", name, format_value(b, declared),
                format_value(b, result));
  }
  return result;
}
