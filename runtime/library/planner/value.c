/* The values of the table's language. */
#include "builder.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_LIST_LENGTH = 1 << 17, FORMAT_BUFFER_SIZE = 160 };

const struct datum none[1] = {{.kind = NOTHING}};

void raise_status(builder *b, int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(b->error_message, sizeof b->error_message, format, arguments);
  va_end(arguments);
  b->status = status;
  longjmp(b->error_jump, 1);
}

void *allocate(builder *b, size_t bytes) {
  void *memory = arena_take(&b->memory, bytes);
  if (!memory) {
    raise_status(b, OPF_NO_MEMORY, "%s", opf_status_text(OPF_NO_MEMORY));
  }
  return memory;
}

void *duplicate(builder *b, const void *source, size_t bytes) { return memcpy(allocate(b, bytes), source, bytes); }

static value new_value(builder *b, struct datum contents) { return duplicate(b, &contents, sizeof contents); }

value truth(builder *b, bool is_true) { return new_value(b, (struct datum){TRUTH, .whole = is_true}); }

value whole(builder *b, int64_t number) { return new_value(b, (struct datum){WHOLE, .whole = number}); }

value real(builder *b, double number) { return new_value(b, (struct datum){REAL, .real = number}); }

value string(builder *b, const char *characters) { return new_value(b, (struct datum){TEXT, .text = characters}); }

value tensor(builder *b, view source) {
  return new_value(b, (struct datum){source.buffer ? TENSOR : INDEX, .view = duplicate(b, &source, sizeof source)});
}

value new_list(builder *b, int64_t count, value **items) {
  if (count > MAX_LIST_LENGTH) {
    raise_error(b, "a list of %lld items is longer than the limit of %d", (long long)count, MAX_LIST_LENGTH);
  }
  count = count > 0 ? count : 0;
  *items = allocate(b, (size_t)count * sizeof(value));
  return new_value(b, (struct datum){LIST, (int)count, .items = *items});
}

value list(builder *b, int count, const value *items) {
  value *copied_items = NULL;
  value result = new_list(b, count, &copied_items);
  for (int item = 0; item < count; item++) {
    copied_items[item] = items[item];
  }
  return result;
}

value wholes(builder *b, int count, const int64_t *numbers) {
  value *items = NULL;
  value result = new_list(b, count, &items);
  for (int item = 0; item < count; item++) {
    items[item] = whole(b, numbers[item]);
  }
  return result;
}

/* It reuses the storage of `prefix` if it can, so that a loop which appends to a list takes linear time. */
static value extend_list(builder *b, value prefix, int64_t count, value **items) {
  if (count > prefix->count && count <= prefix->capacity && !prefix->items[prefix->count]) {
    *items = (value *)prefix->items;
    return new_value(b, (struct datum){LIST, (int)count, .items = *items, prefix->capacity});
  }
  const int64_t capacity =
      count < MAX_LIST_LENGTH / 2 ? 2 * count : (count > MAX_LIST_LENGTH ? count : MAX_LIST_LENGTH);
  new_list(b, capacity, items);
  for (int item = 0; item < prefix->count; item++) {
    (*items)[item] = prefix->items[item];
  }
  return new_value(b, (struct datum){LIST, (int)count, .items = *items, (int)capacity});
}

value spliced(builder *b, value lists) {
  int64_t count = 0;
  for (int item = 0; item < lists->count; item++) {
    count += lists->items[item]->kind == LIST ? lists->items[item]->count : 1;
  }
  const bool has_prefix = lists->count > 0 && lists->items[0]->kind == LIST;
  value *items = NULL;
  value result = extend_list(b, has_prefix ? lists->items[0] : none, count, &items);
  items += has_prefix ? lists->items[0]->count : 0;
  for (const value *part = lists->items + has_prefix; part < lists->items + lists->count; part++) {
    const bool is_list = (*part)->kind == LIST;
    for (int item = 0; item < (is_list ? (*part)->count : 1); item++) {
      *items++ = is_list ? (*part)->items[item] : *part;
    }
  }
  return result;
}

static void append_item(text *output, value argument) {
  if (argument->kind == TENSOR) {
    opf_tensor descriptor =
        opf_tensor_wrap(NULL, argument->view->buffer->type, argument->view->rank, argument->view->shape);
    append_tensor(output, &descriptor);
  } else if (argument->kind == WHOLE || argument->kind == TRUTH) {
    append(output, "%lld", (long long)argument->whole);
  } else if (argument->kind == REAL) {
    append(output, "%g", argument->real);
  } else {
    append(output, argument->kind == TEXT ? "\"%s\"" : "%s", argument->kind == TEXT ? argument->text : "none");
  }
}

const char *format_value(builder *b, value argument) {
  text output = {allocate(b, FORMAT_BUFFER_SIZE), FORMAT_BUFFER_SIZE, 0};
  if (argument->kind != LIST) {
    append_item(&output, argument);
    return output.at;
  }
  append(&output, "[");
  for (int item = 0; item < argument->count; item++) {
    append(&output, "%s", item ? ", " : "");
    append_item(&output, argument->items[item]);
  }
  append(&output, "]");
  return output.at;
}

void refuse_showing(builder *b, const char *message, value argument) {
  text output = {allocate(b, MESSAGE_SIZE), MESSAGE_SIZE, 0};
  for (int item = 0; item < argument->count; item++) {
    const char *placeholder = strstr(message, "{}");
    append(&output, "%.*s%s", (int)(placeholder - message), message, format_value(b, argument->items[item]));
    message = placeholder + 2;
  }
  append(&output, "%s", message);
  raise_error(b, "%s", output.at);
}

value known(builder *b, value nullable, const char *name) {
  if (!nullable) {
    raise_error(b, "'%s' does not follow from these arguments", name);
  }
  return nullable;
}

value items_of(builder *b, value expected) {
  if (expected->kind != LIST) {
    raise_error(b, "expected a list, but got %s", format_value(b, expected));
  }
  return expected;
}

int64_t whole_of(builder *b, value expected) {
  if (expected->kind == WHOLE || expected->kind == TRUTH) {
    return expected->whole;
  }
  const double number = expected->kind == REAL ? expected->real : 0.5;
  if (!(number >= -0x1p63 && number < 0x1p63) || (double)(int64_t)number != number) {
    raise_error(b, "expected a whole number, but got %s", format_value(b, expected));
  }
  return (int64_t)number;
}

double to_double(value number) { return number->kind == REAL ? number->real : (double)number->whole; }

bool holds(builder *b, value condition) {
  if (condition->kind > REAL) {
    raise_error(b, "expected true or false, but got %s", format_value(b, condition));
  }
  return condition->kind != NOTHING && to_double(condition) != 0;
}

bool may_be(value condition, bool outcome) {
  return condition->kind > REAL || (condition->kind != NOTHING && to_double(condition) != 0) == outcome;
}

bool is_equal_scalar(value a, value other) {
  if (a->kind == TEXT || other->kind == TEXT) {
    return a->kind == other->kind && strcmp(a->text, other->text) == 0;
  }
  if (a->kind == NOTHING || other->kind == NOTHING || a->kind > TEXT || other->kind > TEXT) {
    return a->kind == NOTHING && other->kind == NOTHING;
  }
  return a->kind == REAL || other->kind == REAL ? to_double(a) == to_double(other) : a->whole == other->whole;
}
