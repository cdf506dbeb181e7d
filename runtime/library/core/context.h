/* Internal declarations for the whole library: the context, memory management and text formatting. */
#ifndef OPF_CONTEXT_H
#define OPF_CONTEXT_H

#include "opf_library.h"
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define PRINTS(position) __attribute__((format(printf, position, (position) + 1)))

enum { TYPE_COUNT = OPF_TYPE_BOOL + 1, SIZE_CLASSES = 256, MESSAGE_SIZE = 768, ALIGNMENT = 64, MOST_TENSORS = 1 << 16 };

enum { MOST_ITEMS = 1 << 16 }; /* the maximum length of a list option */

extern const char *const type_names[TYPE_COUNT];
extern const int type_bytes[TYPE_COUNT];

/* The number of forks between the process that loaded the library and this one. */
extern int fork_depth;

typedef struct block {
  void *memory;
  size_t bytes;
  struct block *next;
} block;

/* Caches released blocks in one free list per size class. */
typedef struct pool {
  opf_allocator source;
  block *free[SIZE_CLASSES];
  struct pool *next;
} pool;

typedef struct opf_device_memory {
  pool pool;
  int (*upload)(struct opf_device_memory *device, void *memory, const void *host,
                size_t bytes); /* null `host`: zeros */
  int (*download)(struct opf_device_memory *device, void *memory, void *host, size_t bytes);
  int (*wait)(struct opf_device_memory *device);
} device_memory;

/* A record outlives its memory, so that a released tensor can be detected by its `generation`. */
typedef struct opf_storage {
  opf_context *context;
  int64_t references, exports;
  uint32_t generation;
  bool is_held;  /* a memory reset skips it, as it does a storage with exports */
  bool is_saved; /* saved by a forward call for its backward pass */
  bool is_read_only;
  bool host_is_stale, device_is_stale;
  size_t bytes;
  uint64_t saver, saver_hash; /* the serial number of the plan that saved it, or 0 */
  void *data;
  block *on_host, *on_device;
  device_memory *device;
  void (*release_foreign)(void *foreign);
  void *foreign;
  struct opf_storage *next, *next_unused;
} storage;

/* A resource that is released with its context. */
typedef struct owned {
  void (*release)(struct owned *self);
  void (*reset)(struct owned *self, bool keeps_memory);
  struct owned *next;
} owned;

typedef struct {
  void *memory;
  size_t bytes;
} growing;

/* The learning rate in both precisions, since some devices do not support double. */
typedef struct {
  double wide;
  float narrow;
} rate_slot;

struct opf_context {
  opf_backend *backend;
  opf_work last;
  opf_random random;
  rate_slot learning_rate;          /* of the current call */
  opf_tensor *next_saved, *saved;   /* for the next call, and for the current one */
  const opf_request *saved_request; /* the request that `saved` belongs to; a wrapper backend may issue others */
  uint64_t plans_made;
  growing key, results, bases, sources, workspace;
  pool host;
  opf_memory_use use;
  storage *storages, *unused_storages;
  owned *owned;
  int64_t exports; /* the context stays alive until all DLPack exports are released */
  bool is_closed;
  char message[MESSAGE_SIZE];
};

/* Memory that is freed all at once. */
typedef struct {
  opf_context *context;
  void *chunks;
  char *next;
  size_t left, taken;
} arena;

/* A string buffer. As with snprintf, `length` counts past `size`. */
typedef struct {
  char *at;
  size_t size, length;
} text;

PRINTS(3) int fail(opf_context *context, int status, const char *format, ...);
int out_of_memory(opf_context *context);
void own(opf_context *context, owned *thing);
void end_if_unused(opf_context *context);

/* The allocating functions return zeroed memory, or null with the context's message set. */
void *take_zeros(opf_context *context, size_t bytes);
void *arena_take(arena *from, size_t bytes);
char *arena_copy_string(arena *from, const char *string);
void arena_free(arena *from);
void give_back(opf_context *context, void *memory);
/* Reallocates `room`, and preserves its first `kept` bytes. */
bool grow_slowly(opf_context *context, growing *room, size_t bytes, size_t kept);
static inline bool grow(opf_context *context, growing *room, size_t bytes, size_t kept) {
  return bytes <= room->bytes || grow_slowly(context, room, bytes, kept);
}

block *take_block(opf_context *context, pool *from, size_t bytes);
void return_block(opf_context *context, pool *to, block *taken);
void empty_pool(opf_context *context, pool *emptied);
/* Returns a storage record with one reference and no memory. */
storage *new_storage(opf_context *context, size_t bytes);
void drop_storage(storage *dropped);

static inline size_t tensor_bytes(const opf_tensor *tensor) {
  size_t bytes = (size_t)type_bytes[tensor->type];
  for (int axis = 0; axis < tensor->rank; axis++) {
    bytes *= (size_t)tensor->shape[axis];
  }
  return bytes;
}

static inline bool has_memory(const opf_tensor *tensor) { return tensor->data || tensor->storage; }

static inline bool is_read_only(const opf_tensor *tensor) { return tensor->storage && tensor->storage->is_read_only; }

static inline bool is_describable(const opf_tensor *tensor) {
  return (unsigned)tensor->type < TYPE_COUNT && (unsigned)tensor->rank <= OPF_RANK_LIMIT;
}

static inline bool is_live(const opf_context *context, const opf_tensor *tensor) {
  return !tensor->storage || (tensor->storage->context == context && tensor->storage->generation == tensor->generation);
}

static inline bool is_alike(const opf_tensor *a, const opf_tensor *b) {
  bool is_same = a->type == b->type && a->rank == b->rank;
  for (int axis = 0; is_same && axis < a->rank; axis++) {
    is_same = a->shape[axis] == b->shape[axis];
  }
  return is_same;
}

/* Returns an error message if the type or the shape of `tensor` is invalid, and otherwise null. */
const char *shape_problem(const opf_tensor *tensor);
int check_tensor(opf_context *context, const char *function, const opf_tensor *tensor);
/* Allocates memory for `tensor`, which has only a type and a shape, on `device` or, if that is null, on the host. */
int give_memory(opf_context *context, opf_tensor *tensor, device_memory *device);
void attach_storage(opf_tensor *tensor, storage *attached);
int refresh_host(storage *kept);
int refresh_device(storage *kept);
device_memory *device_of(const opf_backend *backend);
/* `tensor` must be in host memory. */
double read_element(const opf_tensor *tensor, int64_t index);
/* Copies the values into new host memory. */
int copy_tensor(opf_context *context, const opf_tensor *source, opf_tensor *copy);

PRINTS(2) void append(text *to, const char *format, ...);
void append_tensor(text *to, const opf_tensor *tensor);
/* Appends the options that differ from their defaults, in the syntax of a spec. */
void append_options(text *to, const opf_op *op, const void *options, bool is_first);
void append_request(text *to, const opf_request *request);
void print_line(opf_printer print, void *user, const char *line);

static inline int input_count(const opf_request *request) {
  return request->is_backward ? request->target_count : request->source_count;
}

static inline int check_request(opf_context *context, const opf_request *request) {
  if (!context || !request || !request->op) {
    return context ? fail(context, OPF_NULL_POINTER, "opf_apply: there is no op") : OPF_NULL_POINTER;
  }
  if ((unsigned)request->source_count > MOST_TENSORS || (unsigned)request->target_count > MOST_TENSORS ||
      (request->source_count > 0 && !request->sources) || (request->target_count > 0 && !request->targets)) {
    return fail(context, OPF_BAD_SIZE, "%s: it needs lists of 0 to 65536 tensors", request->op->name);
  }
  return OPF_OK;
}

static inline const void *member_of(const void *options, const opf_attribute *attribute) {
  return (const char *)options + attribute->offset;
}

PRINTS(4) int refuse_request(opf_context *context, const opf_request *request, int status, const char *format, ...);

/* `saved` may be null. */
int apply_saving(opf_context *context, const opf_request *request, opf_tensor *saved);

/* Accepts lists of any length. `results` may be null if the forward results are not provided. */
int apply_backward(opf_context *context, opf_request request, int result_count, const opf_tensor *const *results,
                   const opf_tensor *const *gradients);

extern const opf_op *const public_ops[];
extern const int public_op_count;

#endif
