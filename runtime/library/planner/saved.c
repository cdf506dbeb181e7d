/* Selects the buffers that a forward call saves for its backward pass. Both plans start with the same steps, so a saved
   buffer is identified by the step that writes it. */
#include "builder.h"

/* A buffer that costs less than MIN_SAVED_COST per element is recomputed in cache, unless the largest active input has
   at least SMALL_BUFFER_RATIO times its elements. */
enum { MIN_SAVED_COST = 8, SMALL_BUFFER_RATIO = 16 };

static bool is_worth_saving(const step *writer, const buffer *written, int64_t max_input_count) {
  if (writer->specialized || writer->kernel == KERNEL_BLAS || written->count * SMALL_BUFFER_RATIO <= max_input_count) {
    return true;
  }
  int64_t work = writer->kernel > 0 ? kernel_costs[writer->kernel] : 0;
  for (int axis = 0; axis < writer->rank; axis++) {
    work *= writer->sizes[axis];
  }
  return work / MIN_SAVED_COST >= written->count;
}

static void save_buffer(builder *b, plan *new_plan, int index, int operand_index) {
  buffer *saved = get_operand_buffer(&b->steps[index], operand_index);
  saved->slot = SLOT_SAVED;
  saved->saved_offset = (int64_t)new_plan->saved_size;
  new_plan->saved_size = (size_t)checked_add(b, saved->saved_offset, get_aligned_bytes(saved));
  new_plan->saved[new_plan->saved_count++] = (saved_buffer){index, operand_index, saved->saved_offset};
}

static void save_needed_buffers(builder *b, plan *new_plan, int forward_step_count, int64_t max_input_count) {
  for (int index = b->step_count - 1; index >= 0; index--) {
    const step *current = &b->steps[index];
    for (int operand_index = 0; operand_index < current->written_count && index < forward_step_count; operand_index++) {
      buffer *written = get_operand_buffer(current, operand_index);
      if (written && written->is_needed && !written->is_provided && written->slot == SLOT_WORKSPACE &&
          is_worth_saving(current, written, max_input_count)) {
        written->is_provided = true;
        save_buffer(b, new_plan, index, operand_index);
      }
    }
    propagate_liveness(current);
  }
}

/* Plans the backward pass for all gradients to find the buffers that it reads, and then removes its steps. */
void select_saved_buffers(builder *b, plan *new_plan, const view *sources, value results) {
  const opf_request *request = b->plan_request->request;
  const int forward_step_count = b->step_count;
  size_t written_count = 0;
  int64_t max_input_count = 0;
  for (const step *current = b->steps; current < b->steps + forward_step_count; current++) {
    written_count += (size_t)current->written_count;
  }
  b->is_in_backward_pass = true;
  for (int index = 0; index < request->target_count; index++) {
    if (request->targets[index] && results->items[index]->kind == TENSOR) {
      const view *result = results->items[index]->view;
      get_base_buffer(result->buffer)->is_provided = spans_base_buffer(result);
      add_gradient(b, *result, NULL, new_view(b, result->buffer->type, result->rank, result->shape));
    }
  }
  run_tape(b);
  for (const view *source = sources; source < sources + request->source_count; source++) {
    if (source->buffer && source->buffer->is_active) {
      get_base_buffer(get_final_gradient(b, *source).buffer)->is_needed = true;
      max_input_count = source->buffer->count > max_input_count ? source->buffer->count : max_input_count;
    }
  }
  new_plan->saved = allocate(b, written_count * sizeof *new_plan->saved);
  save_needed_buffers(b, new_plan, forward_step_count, max_input_count);
  new_plan->saved = copy_to_plan(b, new_plan, new_plan->saved, (size_t)new_plan->saved_count * sizeof *new_plan->saved);
  b->step_count = forward_step_count;
  for (const step *current = b->steps; current < b->steps + forward_step_count; current++) {
    for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
      buffer *used = get_operand_buffer(current, operand_index);
      if (used) {
        used->is_provided = false;
        used->is_needed = used->slot == SLOT_SAVED;
      }
    }
  }
}

void load_saved_buffers(builder *b, const plan *forward_plan) {
  for (const saved_buffer *current = forward_plan->saved; current < forward_plan->saved + forward_plan->saved_count;
       current++) {
    buffer *saved = get_operand_buffer(&b->steps[current->step], current->operand);
    saved->slot = SLOT_SAVED;
    saved->saved_offset = current->offset;
    saved->is_provided = true;
  }
}
