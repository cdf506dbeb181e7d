/* Formats tensors, options and calls as text. */
#include "context.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void append_formatted(text *to, const char *format, va_list arguments) {
  const bool has_capacity = to->length < to->size;
  const int length =
      vsnprintf(has_capacity ? to->at + to->length : NULL, has_capacity ? to->size - to->length : 0, format, arguments);
  to->length += length > 0 ? (size_t)length : 0;
}

void append(text *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_formatted(to, format, arguments);
  va_end(arguments);
}

void append_tensor(text *to, const opf_tensor *tensor) {
  if (!tensor || !is_describable(tensor)) {
    append(to, "%s", tensor ? "malformed" : "none");
    return;
  }
  append(to, "%s[", type_names[tensor->type]);
  for (int axis = 0; axis < tensor->rank; axis++) {
    append(to, "%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
  }
  append(to, "]");
}

/* Uses the fewest digits that round-trip, and a decimal point regardless of the caller's locale. */
static void append_number(text *to, double number) {
  char digits[32] = "(0 / 0)";
  const locale_t c_locale = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
  const locale_t previous_locale = uselocale(c_locale);
  for (int precision = DBL_DIG; !isnan(number) && precision <= DBL_DECIMAL_DIG; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, number);
    if (strtod(digits, NULL) == number) {
      break;
    }
  }
  uselocale(previous_locale);
  if (c_locale) {
    freelocale(c_locale);
  }
  append(to, "%s", digits);
}

static void append_string(text *to, const char *string) {
  append(to, "\"");
  for (; string && *string; string++) {
    append(to, "%c", *string == '"' || (unsigned char)*string < ' ' ? ' ' : *string);
  }
  append(to, "\"");
}

static void append_items(text *to, opf_attribute_kind kind, const void *member) {
  opf_ints list;
  memcpy(&list, member, sizeof list);
  append(to, "[");
  for (int item = 0; (unsigned)list.count <= MOST_ITEMS && item < list.count; item++) {
    append(to, "%s", item ? ", " : "");
    if (kind == OPF_SOME_INTS) {
      append(to, "%lld", (long long)list.at[item]);
    } else if (kind == OPF_SOME_NUMBERS) {
      append_number(to, ((const opf_numbers *)member)->at[item]);
    } else {
      append_string(to, ((const opf_strings *)member)->at[item]);
    }
  }
  append(to, "]");
}

static bool is_default(const opf_attribute *attribute, const void *member, const void *default_member) {
  const size_t bytes = attribute->kind == OPF_A_BOOL ? sizeof(bool) : sizeof(int64_t);
  return attribute->kind >= OPF_A_STRING ? !*(const void *const *)member : memcmp(member, default_member, bytes) == 0;
}

void append_options(text *to, const opf_op *op, const void *options, bool is_first) {
  for (int index = 0; options && index < op->attribute_count; index++) {
    const opf_attribute *attribute = &op->attributes[index];
    const void *member = member_of(options, attribute);
    if (is_default(attribute, member, member_of(op->defaults, attribute))) {
      continue;
    }
    append(to, "%s%s=", is_first ? "" : ", ", attribute->name);
    is_first = false;
    if (attribute->kind == OPF_AN_INT) {
      append(to, "%lld", (long long)*(const int64_t *)member);
    } else if (attribute->kind == OPF_A_NUMBER) {
      append_number(to, *(const double *)member);
    } else if (attribute->kind == OPF_A_BOOL) {
      append(to, "%d", *(const bool *)member);
    } else if (attribute->kind == OPF_A_STRING) {
      append_string(to, *(const char *const *)member);
    } else {
      append_items(to, attribute->kind, member);
    }
  }
}

void append_request(text *to, const opf_request *request) {
  const opf_op *op = request->op;
  bool is_first = true;
  append(to, "%s%s(", op->name, request->is_backward ? "_backward" : "");
  for (int input = 0; request->sources && input < input_count(request) && input < request->source_count; input++) {
    if (request->sources[input]) {
      const bool is_named = input < op->input_count;
      append(to, "%s%s%s", is_first ? "" : ", ", is_named ? op->inputs[input] : "", is_named ? ": " : "");
      append_tensor(to, request->sources[input]);
      is_first = false;
    }
  }
  append_options(to, op, request->options, is_first);
  append(to, ")");
}

int refuse_request(opf_context *context, const opf_request *request, int status, const char *format, ...) {
  /* The request is truncated to half of the buffer, so that the reason always fits. */
  text message = {context->message, MESSAGE_SIZE / 2, 0};
  append_request(&message, request);
  message = (text){context->message, MESSAGE_SIZE, strlen(context->message)};
  append(&message, ": ");
  va_list arguments;
  va_start(arguments, format);
  append_formatted(&message, format, arguments);
  va_end(arguments);
  return status;
}

void print_line(opf_printer print, void *user, const char *line) {
  if (print) {
    print(user, line);
  } else {
    fprintf(stderr, "%s\n", line);
  }
}
