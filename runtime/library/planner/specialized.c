/* Specialized kernels for an entire op, which the table requests where layouts and Winograd's algorithm matter. */
#include "builder.h"

typedef struct {
  tape_entry entry;
  const whole_kernel *kernel;
  value sizes;
  buffer *workspace; /* of the forward pass, if the backward pass reuses it */
  view tensors[];    /* the inputs and then the results */
} specialized_entry;

static const whole_code *find_specialized_code(const builder *b, int kernel_index) {
  for (const kernel_set *set = b->backend->kernels; set && !b->backend->is_reference; set = set->next) {
    if (set->wholes && set->wholes[kernel_index]) {
      return set->wholes[kernel_index];
    }
  }
  return NULL;
}

/* The first `written_count` views are outputs, and a view without a buffer is an omitted operand. Returns the
   workspace, which is allocated if `workspace` is null. */
static buffer *emit_specialized(builder *b, int kernel_index, value sizes, buffer *workspace, int written_count,
                                int count, view *views) {
  for (int operand_index = written_count; operand_index < count; operand_index++) {
    views[operand_index] = !views[operand_index].buffer || is_dense(&views[operand_index])
                               ? views[operand_index]
                               : copy_view(b, views[operand_index]);
  }
  step *added = add_step(b, KERNEL_SPECIALIZED, count + 1, sizes->count);
  for (int size = 0; size < sizes->count; size++) {
    added->sizes[size] = whole_of(b, sizes->items[size]);
  }
  added->specialized = find_specialized_code(b, kernel_index);
  added->written_count = written_count + 1;
  const int64_t bytes = (int64_t)added->specialized->workspace(added->sizes, b->backend->threads);
  added->operands[0] = (operand){workspace ? workspace : new_view(b, OPF_TYPE_U8, 1, &bytes).buffer, .bytes = 1};
  for (int operand_index = 0; operand_index < count; operand_index++) {
    buffer *used = views[operand_index].buffer;
    added->operands[operand_index + 1] =
        (operand){used, .bytes = used ? type_bytes[used->type] : 0, .offset = views[operand_index].offset};
  }
  return added->operands[0].buffer;
}

static void reverse_specialized(builder *b, const tape_entry *self) {
  const specialized_entry *entry = (const specialized_entry *)self;
  const int input_count = entry->kernel->input_count;
  const int tensor_count = input_count + entry->kernel->result_count;
  view views[MAX_SPECIALIZED_OPERANDS] = {{0}};
  bool has_any_gradient = false;
  for (int operand_index = 0; operand_index < tensor_count; operand_index++) {
    const view *primal = &entry->tensors[operand_index];
    views[input_count + operand_index] = entry->kernel->read_backward >> operand_index & 1 ? *primal : (view){0};
    if (operand_index >= input_count && has_gradient(primal)) {
      views[tensor_count + operand_index] = get_gradient(b, *primal);
      has_any_gradient = true;
    } else if (operand_index < input_count && primal->buffer && primal->buffer->is_active) {
      views[operand_index] = new_view(b, primal->buffer->type, primal->rank, primal->shape);
    }
  }
  if (has_any_gradient) {
    emit_specialized(b, entry->kernel->backward, entry->sizes, entry->workspace, input_count, 2 * tensor_count, views);
    for (int operand_index = 0; operand_index < input_count; operand_index++) {
      if (views[operand_index].buffer) {
        add_gradient(b, entry->tensors[operand_index], NULL, views[operand_index]);
      }
    }
  }
}

void use_whole_kernel(builder *b, const whole_kernel *kernel, value sizes, const value *inputs, value *const *results) {
  const int count = kernel->input_count + kernel->result_count;
  view tensors[MAX_SPECIALIZED_OPERANDS];
  view views[MAX_SPECIALIZED_OPERANDS];
  view provided[MAX_SPECIALIZED_OPERANDS];
  int provided_count = 0;
  for (int operand_index = 0; operand_index < count; operand_index++) {
    const bool is_input = operand_index < kernel->input_count;
    value current = is_input ? inputs[operand_index] : *results[operand_index - kernel->input_count];
    if (!find_specialized_code(b, kernel->forward) || (current->kind == TENSOR && count_elements(current->view) == 0)) {
      return;
    }
    tensors[operand_index] =
        current->kind != TENSOR
            ? (view){0}
            : (is_input ? *current->view
                        : new_view(b, current->view->buffer->type, current->view->rank, current->view->shape));
    tensors[operand_index].producer = NULL;
    views[is_input ? kernel->result_count + operand_index : operand_index - kernel->input_count] =
        provided[provided_count] = tensors[operand_index];
    provided_count += is_input && current->kind == TENSOR;
  }
  b->is_trial = false;
  specialized_entry *entry = record_tape_entry(b, &views[0], provided_count, provided,
                                               sizeof *entry + (size_t)count * sizeof(view), reverse_specialized);
  const bool saves = entry && kernel->saving;
  buffer *workspace =
      emit_specialized(b, saves ? kernel->saving : kernel->forward, sizes, NULL, kernel->result_count, count, views);
  if (entry) {
    entry->workspace = saves ? workspace : NULL;
    entry->kernel = kernel;
    entry->sizes = sizes;
    memcpy(entry->tensors, tensors, (size_t)count * sizeof(view));
  }
  for (int operand_index = 0; operand_index < kernel->result_count; operand_index++) {
    views[operand_index].buffer->is_active = entry && is_float(views[operand_index].buffer->type);
    views[operand_index].buffer->has_custom_gradient = kernel->has_custom_gradient && operand_index == 0;
    *results[operand_index] = tensor(b, views[operand_index]);
  }
}

value or_zeros(builder *b, value input, value declared) {
  return input->kind == TENSOR
             ? input
             : tensor(b, broadcast_to(get_identity(b, SUM, declared->view->buffer->type), declared->view));
}

bool is_same_value(builder *b, value x, value y) {
  if (x->kind != LIST || y->kind != LIST) {
    return is_equal_scalar(x, y);
  }
  return x->count == y->count && holds(b, function_all(b, operate(b, EQUAL, x, y)));
}
