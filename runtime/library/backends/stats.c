/* Counts the calls that succeed, with their operations, bytes and time. */
#include "wrapper.h"

#include <stdio.h>
#include <time.h>

enum { BUCKET_COUNT = 251, NAME_SIZE = 64 };

typedef struct entry {
  const opf_op *op;
  bool is_backward;
  opf_tally tally;
  struct entry *next_in_bucket, *next;
} entry;

typedef struct {
  wrapper wrapper;
  opf_tally total;
  entry *entries;
  entry *buckets[BUCKET_COUNT];
} stats_backend;

static double get_monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static entry *find_or_add_entry(stats_backend *self, const opf_request *request) {
  entry **link = &self->buckets[(uintptr_t)request->op % BUCKET_COUNT];
  while (*link && ((*link)->op != request->op || (*link)->is_backward != request->is_backward)) {
    link = &(*link)->next_in_bucket;
  }
  if (!*link && (*link = arena_take(&self->wrapper.memory, sizeof(entry))) != NULL) {
    **link = (entry){request->op, request->is_backward, {.name = request->op->name}, NULL, self->entries};
    self->entries = *link;
  }
  return *link;
}

static int64_t add_saturating(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

static void add_call(opf_tally *tally, opf_work work, double seconds) {
  tally->calls++;
  tally->operations = add_saturating(tally->operations, work.operations);
  tally->bytes = add_saturating(tally->bytes, work.bytes);
  tally->seconds += seconds;
}

static int run_request(opf_backend *backend, const opf_request *request) {
  stats_backend *self = (stats_backend *)backend;
  device_memory *device = device_of(backend);
  entry *op_entry = find_or_add_entry(self, request);
  if (!op_entry) {
    return OPF_NO_MEMORY;
  }
  int status = device ? device->wait(device) : OPF_OK;
  const double start = get_monotonic_seconds();
  status = status ? status : opf_backend_run(backend->inner, request);
  status = status || !device ? status : device->wait(device);
  if (status == OPF_OK) {
    const double seconds = get_monotonic_seconds() - start;
    add_call(&op_entry->tally, backend->context->last, seconds);
    add_call(&self->total, backend->context->last, seconds);
  }
  return status;
}

static bool is_stats(const opf_backend *backend) { return backend && backend->run == run_request; }

void opf_stats_clear(opf_backend *stats) {
  if (is_stats(stats)) {
    stats_backend *self = (stats_backend *)stats;
    self->total = (opf_tally){.name = "total"};
    for (entry *current = self->entries; current; current = current->next) {
      current->tally = (opf_tally){.name = current->tally.name};
    }
  }
}

static void reset_stats(owned *resource, bool keeps_memory) {
  (void)keeps_memory;
  opf_stats_clear(&get_wrapper(resource)->backend);
}

opf_backend *opf_stats_backend(opf_backend *inner) {
  wrapper *self = new_wrapper(inner, sizeof(stats_backend), "stats", run_request);
  if (!self) {
    return NULL;
  }
  self->owned.reset = reset_stats;
  opf_stats_clear(&self->backend);
  return &self->backend;
}

opf_tally opf_stats(const opf_backend *stats, const char *op, bool is_backward) {
  const stats_backend *self = is_stats(stats) ? (const stats_backend *)stats : NULL;
  for (const entry *current = self && op ? self->entries : NULL; current; current = current->next) {
    if (current->is_backward == is_backward && strcmp(current->tally.name, op) == 0) {
      return current->tally;
    }
  }
  return self && !op ? self->total : (opf_tally){.name = op};
}

/* Formats with integers, because the caller's locale may have another decimal separator. */
static void append_tenths(text *output, int width, double number, const char *unit) {
  const long long tenths = (long long)(10 * number + 0.5);
  const int integer_width = width - 2 - (int)strlen(unit);
  append(output, "%*lld.%lld%s", integer_width > 0 ? integer_width : 0, tenths / 10, tenths % 10, unit);
}

/* `units[0]` denotes `base` squared. */
static void append_count(text *output, int width, int64_t count, double base, const char *const *units) {
  double number = (double)count / base / base;
  if (number <= 1) {
    append(output, "%*lld", width, (long long)count);
    return;
  }
  for (; number > base && units[1]; units++) {
    number /= base;
  }
  append_tenths(output, width, number, *units);
}

static void append_operations(text *output, int width, int64_t count) {
  append_count(output, width, count, 1000, (const char *const[]){"M", "G", "T", NULL});
}

static void append_bytes(text *output, int width, int64_t count) {
  append_count(output, width, count, 1024, (const char *const[]){"Mb", "Gb", NULL});
}

static void append_row(text *output, const opf_tally *row, bool is_backward, double total_seconds) {
  char name[NAME_SIZE];
  snprintf(name, sizeof name, "%s%s", row->name, is_backward ? "_backward" : "");
  append(output, "%-36s %9lld ", name, (long long)row->calls);
  append_operations(output, 10, row->operations);
  append(output, " ");
  append_bytes(output, 10, row->bytes);
  append(output, " ");
  append_tenths(output, 12, row->seconds * (row->seconds < 1e-2 ? 1e6 : 1e3), row->seconds < 1e-2 ? " us" : " ms");
  append_tenths(output, 8, total_seconds > 0 ? 100 * row->seconds / total_seconds : 0, "%");
  append(output, "\n");
}

static bool comes_before(const entry *a, const entry *b) {
  return a->tally.seconds != b->tally.seconds ? a->tally.seconds > b->tally.seconds : (uintptr_t)a < (uintptr_t)b;
}

static const entry *find_next_slowest(const stats_backend *self, const entry *previous) {
  const entry *next = NULL;
  for (const entry *current = self->entries; current; current = current->next) {
    if (current->tally.calls > 0 && (!previous || comes_before(previous, current)) &&
        (!next || comes_before(current, next))) {
      next = current;
    }
  }
  return next;
}

size_t opf_stats_summary(const opf_backend *stats, char *buffer, size_t size) {
  text summary = {.size = buffer ? size : 0};
  summary.at = buffer;
  const opf_tally total = opf_stats(stats, NULL, false);
  append(&summary, "ALU operations: ");
  append_operations(&summary, 0, total.operations);
  append(&summary, " bytes accessed: ");
  append_bytes(&summary, 0, total.bytes);
  append(&summary, "\n");
  if (total.calls > 0) {
    const stats_backend *self = (const stats_backend *)stats;
    append(&summary, "%-36s %9s %10s %10s %12s%8s\n", "op", "calls", "operations", "bytes", "time", "share");
    for (const entry *current = find_next_slowest(self, NULL); current; current = find_next_slowest(self, current)) {
      append_row(&summary, &current->tally, current->is_backward, total.seconds);
    }
    append_row(&summary, &total, false, total.seconds);
  }
  return summary.length;
}
