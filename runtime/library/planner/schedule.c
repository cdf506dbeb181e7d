/* Removes the steps that no target needs, and assigns memory offsets to the buffers of the others. */
#include "builder.h"

/* Searching more free blocks would make a long recurrence slow to plan. */
enum { MAX_SEARCHED_BLOCKS = 32 };

typedef struct {
  int64_t offset, bytes;
} free_block;

typedef struct {
  free_block *free_blocks;
  int free_block_count;
  int64_t size;
} slot_allocator;

buffer *get_operand_buffer(const step *current, int operand_index) {
  return current->operands[operand_index].buffer ? get_base_buffer(current->operands[operand_index].buffer) : NULL;
}

bool propagate_liveness(const step *current) {
  bool is_live = false;
  for (int operand_index = 0; operand_index < current->written_count; operand_index++) {
    const buffer *written = get_operand_buffer(current, operand_index);
    is_live = is_live || (written && written->is_needed && !written->is_provided);
  }
  for (int operand_index = current->specialized ? 0 : current->written_count;
       is_live && operand_index < current->operand_count; operand_index++) {
    if (get_operand_buffer(current, operand_index)) {
      get_operand_buffer(current, operand_index)->is_needed = true;
    }
  }
  return is_live;
}

static void drop_dead_steps(builder *b) {
  int first = b->step_count;
  for (int index = b->step_count - 1; index >= 0; index--) {
    step *current = &b->steps[index];
    if (propagate_liveness(current)) {
      for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
        buffer *used = get_operand_buffer(current, operand_index);
        /* A specialized kernel that runs for one of its results must not overwrite those that the caller provided. */
        const bool needs_temporary =
            used && used->is_provided && used->slot >= SLOT_TENSORS && operand_index < current->written_count;
        current->operands[operand_index].buffer =
            needs_temporary ? new_view(b, used->type, 1, &used->count).buffer : used;
      }
      b->steps[--first] = *current;
    }
  }
  b->steps += first;
  b->step_count -= first;
}

int64_t get_aligned_bytes(const buffer *allocation) {
  return (allocation->count * type_bytes[allocation->type] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* A buffer that is not private to a loop must stay live through all its iterations. */
static void find_live_ranges(const builder *b) {
  for (int index = 0, last = -1; index < b->step_count; index++) {
    const step *current = &b->steps[index];
    if (index > last) {
      last = current->depth > 0 ? index + current->loops[0].step_count - 1 : index;
    }
    for (const operand *used = current->operands; used < current->operands + current->operand_count; used++) {
      if (used->buffer) {
        const bool is_loop_private = used->buffer->slot == SLOT_SCRATCH && !used->buffer->is_live_across_loop;
        used->buffer->last_use = is_loop_private ? index : last;
        used->buffer->offset = -1;
      }
    }
  }
}

static void assign_offset(builder *b, slot_allocator *allocator, buffer *allocation) {
  const int64_t bytes = get_aligned_bytes(allocation);
  const int search_limit = allocation->is_live_across_loop ? 0 : MAX_SEARCHED_BLOCKS;
  int best = -1;
  for (int index = allocator->free_block_count - 1; index >= 0 && index >= allocator->free_block_count - search_limit;
       index--) {
    const int64_t capacity = allocator->free_blocks[index].bytes;
    best = capacity >= bytes && (best < 0 || capacity < allocator->free_blocks[best].bytes) ? index : best;
  }
  if (best < 0) {
    allocation->offset = allocator->size;
    allocation->capacity = bytes;
    allocator->size = checked_add(b, allocator->size, bytes);
  } else {
    allocation->offset = allocator->free_blocks[best].offset;
    allocation->capacity = allocator->free_blocks[best].bytes;
    allocator->free_blocks[best] = allocator->free_blocks[--allocator->free_block_count];
  }
}

static void assign_offsets(builder *b, plan *new_plan) {
  size_t operand_count = 1;
  for (const step *current = b->steps; current < b->steps + b->step_count; current++) {
    operand_count += (size_t)current->operand_count;
  }
  slot_allocator allocators[SLOT_CONSTANTS + 1] = {{0}};
  buffer **expiring = allocate(b, ((size_t)b->step_count + 1) * sizeof(buffer *));
  for (int slot = 0; slot <= SLOT_CONSTANTS; slot++) {
    allocators[slot].free_blocks =
        allocate(b, (slot == SLOT_WORKSPACE || slot == SLOT_SCRATCH) * operand_count * sizeof(free_block));
  }
  if (b->bound_query) {
    assign_offset(b, &allocators[SLOT_WORKSPACE], b->bound_query->buffer);
  }
  for (int index = 0; index < b->step_count; index++) {
    const step *current = &b->steps[index];
    for (const operand *used = current->operands; used < current->operands + current->operand_count; used++) {
      buffer *allocation = used->buffer;
      if (allocation && allocation->offset == -1 && allocation->slot <= SLOT_CONSTANTS) {
        assign_offset(b, &allocators[allocation->slot], allocation);
        allocation->next_expiring = allocation->slot == SLOT_CONSTANTS ? NULL : expiring[allocation->last_use];
        expiring[allocation->last_use] =
            allocation->slot == SLOT_CONSTANTS ? expiring[allocation->last_use] : allocation;
      }
    }
    for (const buffer *expired = expiring[index]; expired; expired = expired->next_expiring) {
      slot_allocator *allocator = &allocators[expired->slot];
      allocator->free_blocks[allocator->free_block_count++] = (free_block){expired->offset, expired->capacity};
    }
  }
  new_plan->workspace = (size_t)allocators[SLOT_WORKSPACE].size;
  new_plan->scratch = (size_t)allocators[SLOT_SCRATCH].size;
  new_plan->constants_size = (size_t)allocators[SLOT_CONSTANTS].size;
}

void *copy_to_plan(builder *b, plan *new_plan, const void *source, size_t bytes) {
  void *copy = arena_take(&new_plan->memory, bytes);
  if (!copy) {
    raise_status(b, OPF_NO_MEMORY, "%s", opf_status_text(OPF_NO_MEMORY));
  }
  return source ? memcpy(copy, source, bytes) : copy;
}

static int64_t count_operations(const step *current) {
  if (current->specialized) {
    return current->specialized->operations(current->sizes);
  }
  double count = current->kernel > 0 ? kernel_operations[current->kernel] : (current->kernel == KERNEL_BLAS) * 2;
  for (int axis = 0; axis < current->rank; axis++) {
    count *= (double)current->sizes[axis];
  }
  return count < 0x1p56 ? (int64_t)count : (int64_t)1 << 56;
}

static void copy_step_to_plan(builder *b, plan *new_plan, step *current) {
  current->sizes = copy_to_plan(b, new_plan, current->sizes, (size_t)current->rank * sizeof *current->sizes);
  current->strides = current->specialized ? NULL
                                          : copy_to_plan(b, new_plan, current->strides,
                                                         (size_t)current->rank * OPERANDS * sizeof *current->strides);
  current->slices = current->depth == 0
                        ? NULL
                        : copy_to_plan(b, new_plan, current->slices, (size_t)current->depth * sizeof *current->slices);
  current->operands =
      copy_to_plan(b, new_plan, current->operands, (size_t)current->operand_count * sizeof *current->operands);
  for (operand *used = current->operands; used < current->operands + current->operand_count; used++) {
    const buffer *memory = used->buffer;
    used->buffer = NULL;
    used->slot = memory ? memory->slot : SLOT_NONE;
    used->offset =
        memory ? used->offset * used->bytes + (memory->slot <= SLOT_CONSTANTS ? memory->offset : memory->saved_offset)
               : 0;
    new_plan->reads_learning_rate = new_plan->reads_learning_rate || used->slot == SLOT_LEARNING_RATE;
    if (used->slot == SLOT_CONSTANTS) {
      memcpy((char *)new_plan->constants + memory->offset, memory->constant, (size_t)(memory->count * used->bytes));
    }
    if (used->slot == SLOT_RANDOM && b->plan_request->request->is_backward) {
      raise_status(b, OPF_NULL_POINTER,
                   "its gradient needs all the results of the forward call, which drew random numbers");
    }
  }
}

void schedule_steps(builder *b, plan *new_plan) {
  drop_dead_steps(b);
  for (const step *current = b->steps; current < b->steps + b->step_count; current++) {
    new_plan->operations += count_operations(current);
    new_plan->may_fail = new_plan->may_fail || current->kernel == KERNEL_CHECK;
    new_plan->is_unsupported = new_plan->is_unsupported || !(current->code || current->specialized);
  }
  if (new_plan->is_unsupported) {
    return;
  }
  if (!b->backend->is_device) {
    tile_rows(b);
  }
  find_live_ranges(b);
  assign_offsets(b, new_plan);
  new_plan->draw_count = b->plan_request->request->is_backward ? 0 : b->draw_count;
  new_plan->constants = copy_to_plan(b, new_plan, NULL, new_plan->constants_size);
  new_plan->step_count = b->step_count;
  new_plan->steps = copy_to_plan(b, new_plan, b->steps, (size_t)b->step_count * sizeof *b->steps);
  for (step *current = new_plan->steps; current < new_plan->steps + new_plan->step_count; current++) {
    copy_step_to_plan(b, new_plan, current);
  }
}
