/* Runs one call: finds or builds its plan, and allocates its targets. */
#include "engine.h"
#include "key.h"

enum { MAX_PLAN_CACHE_BYTES = 64 << 20 };

static void clear_plan_cache(engine *self) {
  /* A device may still be reading their constants. */
  if (self->backend.device) {
    self->backend.device->wait(self->backend.device);
  }
  for (int bucket = 0; bucket < PLAN_BUCKETS; bucket++) {
    while (self->plans[bucket]) {
      plan *first = self->plans[bucket];
      self->plans[bucket] = first->next;
      free_plan(first);
    }
  }
  self->plan_bytes = 0;
}

/* Returns null if the forward plan was evicted from the cache, or was built for other arguments. */
static const plan *find_forward_plan(const engine *self, const call *c) {
  const storage *saved_storage = c->saved->storage;
  const plan *forward_plan = self->plans[saved_storage->saver_hash % PLAN_BUCKETS];
  while (forward_plan && forward_plan->serial != saved_storage->saver) {
    forward_plan = forward_plan->next;
  }
  return forward_plan && matches_forward_plan(c, forward_plan) ? forward_plan : NULL;
}

static int add_plan(engine *self, const call *c, uint64_t hash, const plan **found) {
  const int64_t *key = c->context->key.memory;
  plan_request parameters = {c->request, c->overwrites, key + c->length - c->bound_count, (int)c->bound_count};
  parameters.saves_for_backward = c->saved && !c->request->is_backward;
  parameters.forward_plan = c->saved && c->request->is_backward ? find_forward_plan(self, c) : NULL;
  plan *new_plan = NULL;
  const int status = make_plan(c->context, &self->info, &parameters, &new_plan);
  int64_t *key_copy = status == OPF_OK ? arena_take(&new_plan->memory, c->length * 8) : NULL;
  if (!key_copy) {
    free_plan(new_plan);
    return status ? status : OPF_NO_MEMORY;
  }
  if (self->plan_bytes > MAX_PLAN_CACHE_BYTES) {
    clear_plan_cache(self);
  }
  new_plan->key = memcpy(key_copy, key, c->length * 8);
  new_plan->key_length = c->length;
  new_plan->inputs_end = c->inputs_end;
  new_plan->options_start = c->options_start;
  new_plan->serial = ++c->context->plans_made;
  new_plan->hash = hash;
  new_plan->next = self->plans[hash % PLAN_BUCKETS];
  *found = self->plans[hash % PLAN_BUCKETS] = new_plan;
  self->plan_bytes += new_plan->memory.taken;
  return OPF_OK;
}

static int find_plan(engine *self, const call *c, const plan **found) {
  const int64_t *key = c->context->key.memory;
  uint64_t hash = 0;
  for (size_t word = 0; word < c->length; word++) {
    hash += (uint64_t)key[word] << (7 * word & 63) | (uint64_t)key[word] >> (-7 * word & 63);
  }
  hash = hash * 0x9e3779b97f4a7c15U >> 32;
  for (const plan *cached = self->plans[hash % PLAN_BUCKETS]; cached; cached = cached->next) {
    if (cached->hash == hash && cached->key_length == c->length && memcmp(cached->key, key, c->length * 8) == 0) {
      *found = cached;
      return OPF_OK;
    }
  }
  return add_plan(self, c, hash, found);
}

static int reject_target(const call *c, int index, const opf_tensor *expected) {
  char message[MESSAGE_SIZE / 2];
  text reason = {message, sizeof message, 0};
  append(&reason, "output %d should be ", index);
  append_tensor(&reason, expected);
  append(&reason, ", but is ");
  append_tensor(&reason, c->request->targets[index]);
  return refuse_request(c->context, c->request, OPF_BAD_SIZE, "%s", message);
}

static int allocate_target(const engine *self, call *c, int index, const planned_target *expected) {
  const opf_tensor *target = c->request->targets[index];
  const opf_tensor **used = &c->tensors[c->request->source_count + index];
  const bool is_replaceable = target->is_result || !has_memory(target);
  const bool aliases = is_replaceable && expected->is_alias;
  if (*used && !aliases && is_alike(target, &expected->descriptor)) {
    return OPF_OK;
  }
  if (!is_replaceable) {
    return reject_target(c, index, &expected->descriptor);
  }
  opf_tensor *new_target = &c->new_targets[index];
  *new_target = expected->descriptor;
  new_target->is_result = true;
  *used = new_target;
  if (!aliases) {
    return give_memory(c->context, new_target, self->backend.device);
  }
  const opf_tensor *source = c->request->sources[0];
  new_target->data = source->data;
  if (source->storage) {
    source->storage->references++;
    attach_storage(new_target, source->storage);
  }
  return OPF_OK;
}

static bool is_only_an_alias(const call *c, const plan *call_plan) {
  return c->request->target_count > 0 && call_plan->targets[0].is_alias &&
         c->tensors[c->request->source_count] == c->new_targets;
}

static int allocate_saved_tensor(const call *c, size_t bytes) {
  if (has_memory(c->saved) && can_reuse_memory(c->context, c->saved) && c->saved->storage->bytes == bytes) {
    return OPF_OK;
  }
  opf_tensor_release(c->saved);
  *c->saved = (opf_tensor){.type = OPF_TYPE_U8, .rank = 1, .shape = {(int64_t)bytes}, .is_result = true};
  const int status = give_memory(c->context, c->saved, NULL);
  if (status == OPF_OK) {
    c->saved->storage->is_saved = true;
  }
  return status;
}

/* The caller's tensors change only if the call succeeds. */
static int run_plan(engine *self, call *c, const plan *call_plan) {
  const opf_request *request = c->request;
  const opf_tensor **targets = c->tensors + request->source_count;
  int status = c->saved && call_plan->saved_count > 0 ? allocate_saved_tensor(c, call_plan->saved_size) : OPF_OK;
  for (int index = 0; index < request->target_count && status == OPF_OK; index++) {
    status = request->targets[index] ? allocate_target(self, c, index, &call_plan->targets[index]) : OPF_OK;
  }
  if (status == OPF_OK && !is_only_an_alias(c, call_plan)) {
    status = self->execute(self, call_plan, c->tensors, request->source_count,
                           request->source_count + request->target_count, NULL);
    if (status == OPF_BAD_INDEX || status == OPF_DIVISION_BY_ZERO) {
      refuse_request(c->context, request, status, "%s", opf_status_text(status));
    }
  }
  for (int index = 0; index < request->target_count; index++) {
    if (request->targets[index] && targets[index] == &c->new_targets[index]) {
      opf_tensor_release(status == OPF_OK ? request->targets[index] : &c->new_targets[index]);
      *request->targets[index] = status == OPF_OK ? c->new_targets[index] : *request->targets[index];
    }
  }
  return status;
}

/* Only the CPU backend saves buffers for the backward pass. */
static opf_tensor *get_saved_tensor(const engine *self, const opf_request *request) {
  opf_tensor *saved = self->backend.context->saved;
  if (!saved || request != self->backend.context->saved_request || self->info.is_device || self->info.is_reference ||
      request->op->is_optimizer) {
    return NULL;
  }
  return !request->is_backward || (saved->storage && saved->storage->saver) ? saved : NULL;
}

static int run_request(opf_backend *backend, const opf_request *request) {
  engine *self = (engine *)backend;
  call c = {.context = backend->context, .request = request, .saved = get_saved_tensor(self, request)};
  const plan *call_plan = NULL;
  int status = start_call(&c);
  status = status ? status : find_plan(self, &c, &call_plan);
  while (status == OPF_OK && call_plan->is_bound_query) {
    int64_t *bound = (int64_t *)c.context->key.memory + c.length++;
    c.bound_count++;
    status = self->execute(self, call_plan, c.tensors, request->source_count, request->source_count, bound);
    status = status ? status : find_plan(self, &c, &call_plan);
  }
  if (status != OPF_OK || call_plan->is_unsupported) {
    return status ? status : OPF_NO_TARGET;
  }
  status = run_plan(self, &c, call_plan);
  if (status == OPF_OK && c.saved && call_plan->saved_count > 0) {
    c.saved->storage->saver = call_plan->serial;
    c.saved->storage->saver_hash = call_plan->hash;
  }
  if (status == OPF_OK) {
    c.context->random.draws += call_plan->draw_count;
    const int64_t bytes = is_only_an_alias(&c, call_plan) ? 0 : call_plan->bytes;
    c.context->last = (opf_work){backend->name, call_plan->operations, bytes, call_plan->result_count};
  }
  return status;
}

static engine *get_engine(owned *resource) { return (engine *)((char *)resource - offsetof(engine, owned)); }

static void reset_engine(owned *resource, bool keeps_memory) {
  if (!keeps_memory) {
    clear_plan_cache(get_engine(resource));
  }
}

static void release_engine(owned *resource) {
  engine *self = get_engine(resource);
  clear_plan_cache(self);
  if (self->release) {
    self->release(self);
  }
  give_back(self->backend.context, self);
}

engine *new_engine(opf_context *context, size_t bytes, const char *name, backend_info info) {
  engine *self = context ? take_zeros(context, bytes) : NULL;
  if (self) {
    self->backend = (opf_backend){.name = name, .context = context, .run = run_request};
    self->owned = (owned){.release = release_engine, .reset = reset_engine};
    self->info = info;
    own(context, &self->owned);
  }
  return self;
}

int opf_infer(opf_context *context, const opf_request *request) {
  const int request_status = check_request(context, request);
  if (request_status != OPF_OK) {
    return request_status;
  }
  const plan_request parameters = {.request = request, .bound_count = -1};
  plan *new_plan = NULL;
  const int status = make_plan(context, &(backend_info){.kernels = &c_set, .threads = 1}, &parameters, &new_plan);
  if (status == OPF_OK) {
    for (int index = 0; index < request->target_count; index++) {
      if (request->targets[index]) {
        opf_tensor_release(request->targets[index]);
        *request->targets[index] = new_plan->targets[index].descriptor;
      }
    }
    context->last = (opf_work){"", 0, new_plan->bytes, new_plan->result_count};
  }
  free_plan(new_plan);
  return status;
}
