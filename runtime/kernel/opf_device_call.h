/* Part of opforge's runtime: one call of an entry point on an OpenCL device. After an error, the rest does nothing. */
#ifndef OPF_DEVICE_CALL_H
#define OPF_DEVICE_CALL_H

#include "opf_call_order.h"
#include "opf_device.h"

typedef struct {
  opf_device *device;
  cl_int error;
  int uses_host; /* some command reads or writes the caller's memory, so the call must wait for it */
} opf_call;

/* A tensor is a buffer and an offset in bytes; a size is only a value. */
typedef struct {
  int is_tensor;
  cl_mem memory;
  int64_t value;
} opf_argument;

typedef enum { OPF_ITEM_EACH, OPF_GROUP_EACH, OPF_TILE_EACH } opf_spread;

static inline opf_call opf_begin(const opf_anchor *anchor, cl_command_queue queue) {
  opf_device *device = opf_device_at(anchor);
  if (!device || (queue && queue != device->queue) || pthread_mutex_lock(&device->lock)) {
    return (opf_call){NULL, CL_INVALID_COMMAND_QUEUE, 0};
  }
  return (opf_call){device, CL_SUCCESS, 0};
}

/* The entry for `workspace`, or else a free one. Returns null once the table is full of others. */
static inline opf_device_stamp *opf_find_stamp(opf_device *device, cl_mem workspace) {
  for (int index = 0; index < OPF_MAX_STAMPS; index++) {
    if (!device->stamps[index].workspace || device->stamps[index].workspace == workspace) {
      return &device->stamps[index];
    }
  }
  return NULL;
}

static inline void opf_device_write_stamp(const opf_anchor *anchor, cl_mem buffer, void *host, uint64_t stamp) {
  opf_device *device = opf_device_at(anchor);
  if (!buffer) {
    opf_write_stamp(host, stamp);
  } else if (device && !pthread_mutex_lock(&device->lock)) {
    opf_device_stamp *entry = opf_find_stamp(device, buffer);
    if (entry) {
      *entry = (opf_device_stamp){buffer, stamp};
    }
    pthread_mutex_unlock(&device->lock);
  }
}

static inline int opf_device_lacks_stamp(const opf_anchor *anchor, cl_mem buffer, const void *host, uint64_t stamp) {
  opf_device *device = opf_device_at(anchor);
  if (!buffer || !device || pthread_mutex_lock(&device->lock)) {
    return !buffer && opf_lacks_stamp(host, stamp);
  }
  const opf_device_stamp *entry = opf_find_stamp(device, buffer);
  const int is_missing = entry && entry->stamp != stamp;
  pthread_mutex_unlock(&device->lock);
  return is_missing;
}

static inline int64_t opf_side(const opf_call *call) { return call->device ? (int64_t)call->device->side : 1; }

static inline int opf_end(opf_call *call, int status) {
  if (call->device) {
    const cl_int error = call->uses_host ? clFinish(call->device->queue) : clFlush(call->device->queue);
    call->error = call->error ? call->error : error;
    pthread_mutex_unlock(&call->device->lock);
  }
  switch (call->error) {
  case CL_SUCCESS:
    return status;
  case CL_INVALID_BUFFER_SIZE:
    return OPF_BAD_SIZE;
  case CL_MEM_OBJECT_ALLOCATION_FAILURE:
  case CL_OUT_OF_HOST_MEMORY:
    return OPF_NO_MEMORY;
  default:
    return OPF_DEVICE_ERROR;
  }
}

/* The caller's own buffer if there is one, and otherwise one of the device's, which grows as it must. */
static inline cl_mem opf_buffer(opf_call *call, int slot, cl_mem given, int64_t bytes) {
  if (call->error) {
    return NULL;
  }
  if (given) {
    size_t size = 0;
    call->error = clGetMemObjectInfo(given, CL_MEM_SIZE, sizeof size, &size, NULL);
    call->error = !call->error && size < (size_t)bytes ? CL_INVALID_BUFFER_SIZE : call->error;
    return given;
  }
  opf_device_buffer *own = &call->device->buffers[slot];
  if (!own->memory || own->bytes < bytes) {
    opf_drop_buffer(own);
    own->bytes = bytes > 64 ? bytes : 64;
    own->memory = clCreateBuffer(call->device->context, CL_MEM_READ_WRITE, (size_t)own->bytes, NULL, &call->error);
  }
  return own->memory;
}

static inline void opf_fill(opf_call *call, cl_mem memory, const void *pattern, size_t width, int64_t bytes) {
  if (!call->error && bytes > 0) {
    call->error = clEnqueueFillBuffer(call->device->queue, memory, pattern, width, 0, (size_t)bytes, 0, NULL, NULL);
  }
}

/* Like opf_buffer, but one of the device's gets the contents of `host`, or zeros if that is null. */
static inline cl_mem opf_upload(opf_call *call, int slot, cl_mem given, const void *host, int64_t bytes) {
  cl_mem memory = opf_buffer(call, slot, given, bytes);
  if (!given && !host) {
    opf_fill(call, memory, "", 1, bytes);
  } else if (!given && !call->error && bytes > 0) {
    call->uses_host = 1;
    call->error = clEnqueueWriteBuffer(call->device->queue, memory, CL_FALSE, 0, (size_t)bytes, host, 0, NULL, NULL);
  }
  return memory;
}

/* A control of eight bytes goes with the command, so that nothing has to wait for it. */
static inline cl_mem opf_control(opf_call *call, int slot, const void *value) {
  cl_mem memory = opf_buffer(call, slot, NULL, 8);
  opf_fill(call, memory, value, 8, 8);
  return memory;
}

static inline void opf_download(opf_call *call, cl_mem memory, cl_mem given, void *host, int64_t bytes) {
  if (!given && host && !call->error && bytes > 0) {
    call->uses_host = 1;
    call->error = clEnqueueReadBuffer(call->device->queue, memory, CL_FALSE, 0, (size_t)bytes, host, 0, NULL, NULL);
  }
}

/* Only `prepare` reads the consts. */
static inline void opf_forget(opf_call *call, int slot) {
  if (call->device) {
    opf_drop_buffer(&call->device->buffers[slot]);
  }
}

/* Waits for a check, whose result has `bytes` bytes. It is positive for a fault, and negative if nothing was tested. */
static inline int opf_has_failed(opf_call *call, cl_mem memory, int64_t offset, size_t bytes) {
  uint64_t found = 0;
  if (!call->error) {
    call->error =
        clEnqueueReadBuffer(call->device->queue, memory, CL_TRUE, (size_t)offset, bytes, &found, 0, NULL, NULL);
  }
  return found != 0 && found >> (8 * bytes - 1) == 0;
}

static inline void opf_launch(opf_call *call, int number, opf_spread spread, int64_t results, int count,
                              const opf_argument *arguments) {
  if (call->error || results <= 0) {
    return;
  }
  const opf_device_kernel *chosen = &call->device->kernels[number];
  cl_uint position = 0;
  for (const opf_argument *argument = arguments; argument < arguments + count && !call->error; argument++) {
    call->error =
        argument->is_tensor ? clSetKernelArg(chosen->kernel, position++, sizeof(cl_mem), &argument->memory) : 0;
    call->error = call->error ? call->error : clSetKernelArg(chosen->kernel, position++, 8, &argument->value);
  }
  const size_t group = spread == OPF_TILE_EACH ? call->device->side * call->device->side : chosen->group;
  const size_t items = (spread == OPF_ITEM_EACH ? ((size_t)results + group - 1) / group : (size_t)results) * group;
  if (!call->error) {
    call->error = clEnqueueNDRangeKernel(call->device->queue, chosen->kernel, 1, NULL, &items, &group, 0, NULL, NULL);
  }
}

#endif
