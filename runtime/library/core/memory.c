/* The caching allocator, and the arenas of plans and graphs. */
#include "context.h"

/* An allocation may reuse a free block of up to twice its size. */
enum { CLASSES_PER_DOUBLING = 4, FIRST_CHUNK_BYTES = 2048, MAX_CHUNK_BYTES = 1 << 20 };

static void *allocate_memory(opf_context *context, const opf_allocator *source, size_t bytes) {
  void *memory = bytes < PTRDIFF_MAX ? source->allocate(source->user, bytes) : NULL;
  if (!memory) {
    out_of_memory(context);
  }
  return memory;
}

void *take_zeros(opf_context *context, size_t bytes) {
  void *memory = allocate_memory(context, &context->host.source, bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void give_back(opf_context *context, void *memory) {
  if (memory) {
    context->host.source.release(context->host.source.user, memory);
  }
}

bool grow_slowly(opf_context *context, growing *room, size_t bytes, size_t kept) {
  bytes += bytes / 4;
  void *memory = allocate_memory(context, &context->host.source, bytes);
  if (memory) {
    memcpy(memory, kept ? room->memory : "", kept);
    give_back(context, room->memory);
    *room = (growing){memory, bytes};
  }
  return memory != NULL;
}

void *arena_take(arena *from, size_t bytes) {
  bytes = (bytes + 15) / 16 * 16;
  if (bytes > from->left || !from->chunks) {
    const size_t default_size = from->taken < MAX_CHUNK_BYTES ? from->taken + FIRST_CHUNK_BYTES : MAX_CHUNK_BYTES;
    const size_t size = bytes > default_size ? bytes : default_size;
    void **chunk = allocate_memory(from->context, &from->context->host.source, size + ALIGNMENT);
    if (!chunk) {
      return NULL;
    }
    *chunk = from->chunks;
    *from = (arena){from->context, chunk, (char *)chunk + ALIGNMENT, size, from->taken + size};
  }
  from->left -= bytes;
  from->next += bytes;
  return memset(from->next - bytes, 0, bytes);
}

char *arena_copy_string(arena *from, const char *string) {
  const size_t bytes = strlen(string) + 1;
  char *copy = arena_take(from, bytes);
  return copy ? memcpy(copy, string, bytes) : NULL;
}

void arena_free(arena *from) {
  arena freed = *from;
  *from = (arena){.context = from->context};
  while (freed.chunks) {
    void *chunk = freed.chunks;
    freed.chunks = *(void **)chunk;
    give_back(freed.context, chunk);
  }
}

/* Rounds `*bytes` up to its size class, and returns the index of that class. */
static int round_to_size_class(size_t *bytes) {
  const size_t last_offset = *bytes > ALIGNMENT ? *bytes - 1 : ALIGNMENT - 1;
  const int shift = 61 - __builtin_clzll(last_offset);
  *bytes = ((last_offset >> shift) + 1) << shift;
  return CLASSES_PER_DOUBLING * shift + (int)(last_offset >> shift) - CLASSES_PER_DOUBLING;
}

block *take_block(opf_context *context, pool *from, size_t bytes) {
  const int first_class = round_to_size_class(&bytes);
  for (int size_class = first_class; size_class <= first_class + CLASSES_PER_DOUBLING; size_class++) {
    block *found = from->free[size_class];
    if (found) {
      from->free[size_class] = found->next;
      context->use.free_bytes -= found->bytes;
      context->use.busy_bytes += found->bytes;
      return found;
    }
  }
  block *created = take_zeros(context, sizeof *created);
  void *memory = created ? allocate_memory(context, &from->source, bytes) : NULL;
  if (!memory) {
    give_back(context, created);
    return NULL;
  }
  *created = (block){memory, bytes, NULL};
  context->use.busy_bytes += bytes;
  return created;
}

static void destroy_block(opf_context *context, pool *from, block *destroyed) {
  from->source.release(from->source.user, destroyed->memory);
  give_back(context, destroyed);
}

void return_block(opf_context *context, pool *to, block *taken) {
  if (!taken) {
    return;
  }
  context->use.busy_bytes -= taken->bytes;
  if (context->host.source.is_uncached) {
    destroy_block(context, to, taken);
    return;
  }
  const int size_class = round_to_size_class(&taken->bytes);
  taken->next = to->free[size_class];
  to->free[size_class] = taken;
  context->use.free_bytes += taken->bytes;
}

void empty_pool(opf_context *context, pool *emptied) {
  for (int size_class = 0; size_class < SIZE_CLASSES; size_class++) {
    while (emptied->free[size_class]) {
      block *first = emptied->free[size_class];
      emptied->free[size_class] = first->next;
      context->use.free_bytes -= first->bytes;
      destroy_block(context, emptied, first);
    }
  }
}

storage *new_storage(opf_context *context, size_t bytes) {
  storage *created = context->unused_storages;
  if (created) {
    context->unused_storages = created->next_unused;
  } else if ((created = take_zeros(context, sizeof *created)) != NULL) {
    created->next = context->storages;
    context->storages = created;
  } else {
    return NULL;
  }
  created->context = context;
  created->references = 1;
  created->bytes = bytes;
  return created;
}

void drop_storage(storage *dropped) {
  if (--dropped->references > 0) {
    return;
  }
  opf_context *context = dropped->context;
  return_block(context, &context->host, dropped->on_host);
  if (dropped->device) {
    return_block(context, &dropped->device->pool, dropped->on_device);
  }
  if (dropped->release_foreign) {
    dropped->release_foreign(dropped->foreign);
  }
  *dropped = (storage){.context = context, .generation = dropped->generation + 1, .next = dropped->next};
  dropped->next_unused = context->unused_storages;
  context->unused_storages = dropped;
}

opf_memory_use opf_memory(const opf_context *context) {
  return context ? (opf_memory_use){context->use.busy_bytes, context->use.free_bytes + context->workspace.bytes}
                 : (opf_memory_use){0};
}

void opf_memory_reset(opf_context *context, bool keeps_memory) {
  if (!context) {
    return;
  }
  for (storage *record = context->storages; record; record = record->next) {
    if (record->references > 0 && !record->is_held && record->exports == 0) {
      record->references = 1;
      drop_storage(record);
    }
  }
  for (owned *resource = context->owned; resource; resource = resource->next) {
    if (resource->reset) {
      resource->reset(resource, keeps_memory);
    }
  }
  if (!keeps_memory) {
    for (pool *current_pool = &context->host; current_pool; current_pool = current_pool->next) {
      empty_pool(context, current_pool);
    }
    give_back(context, context->workspace.memory);
    context->workspace = (growing){0};
  }
}
