/* Part of opforge's runtime: an OpenCL program with its kernels, which `prepare` builds once. */
#ifndef OPF_DEVICE_H
#define OPF_DEVICE_H

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif

#include "opf_status.h"
#include <CL/cl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPF_MAX_GROUP = 256, OPF_MAX_SIDE = 8, OPF_MAX_PLATFORMS = 16, OPF_MAX_STAMPS = 64 };

typedef struct {
  const char *const *lines; /* ends with a null pointer */
  const char *const *kernels;
  int kernel_count;
  int buffer_count;
} opf_program;

typedef struct {
  cl_kernel kernel;
  size_t group; /* the largest power of two that the device allows it */
} opf_device_kernel;

typedef struct {
  cl_mem memory;
  int64_t bytes;
} opf_device_buffer;

typedef struct {
  cl_mem workspace;
  uint64_t stamp;
} opf_device_stamp;

typedef struct {
  pthread_mutex_t lock; /* held for a whole call, since the kernels' arguments and the buffers are shared */
  const opf_program *source;
  cl_device_id id;
  cl_context context;
  cl_command_queue queue;
  cl_program program;
  size_t side; /* a product's work-group has side * side items */
  opf_device_kernel *kernels;
  opf_device_buffer *buffers;              /* stand in for what the caller has in host memory */
  opf_device_stamp stamps[OPF_MAX_STAMPS]; /* of the caller's workspace buffers; reading one back would block */
} opf_device;

/* It stands at the start of `prepared`, which may hold anything before `prepare`: hence the mark. */
typedef struct {
  uint64_t stamp; /* of opf_call_order.h */
  uintptr_t mark;
  opf_device *device;
} opf_anchor;

static inline uintptr_t opf_mark_of(const opf_anchor *anchor) { return (uintptr_t)anchor ^ 0x6f706667U; }

static inline opf_device *opf_device_at(const opf_anchor *anchor) {
  return anchor->mark == opf_mark_of(anchor) ? anchor->device : NULL;
}

static inline void opf_drop_buffer(opf_device_buffer *buffer) {
  if (buffer->memory) {
    clReleaseMemObject(buffer->memory);
  }
  *buffer = (opf_device_buffer){NULL, 0};
}

static inline void opf_drop_program(opf_device *device) {
  for (int kernel = 0; device->kernels && kernel < device->source->kernel_count; kernel++) {
    if (device->kernels[kernel].kernel) {
      clReleaseKernel(device->kernels[kernel].kernel);
    }
    device->kernels[kernel].kernel = NULL;
  }
  if (device->program) {
    clReleaseProgram(device->program);
  }
  device->program = NULL;
}

static inline int opf_device_release(opf_anchor *anchor) {
  opf_device *device = opf_device_at(anchor);
  if (device) {
    anchor->mark = 0;
    for (int buffer = 0; device->buffers && buffer < device->source->buffer_count; buffer++) {
      opf_drop_buffer(&device->buffers[buffer]);
    }
    opf_drop_program(device);
    if (device->queue) {
      clReleaseCommandQueue(device->queue);
    }
    if (device->context) {
      clReleaseContext(device->context);
    }
    pthread_mutex_destroy(&device->lock);
    free(device->kernels);
    free(device->buffers);
    free(device);
  }
  return OPF_OK;
}

static inline int opf_device_find(cl_device_type type, cl_device_id *id) {
  cl_platform_id platforms[OPF_MAX_PLATFORMS];
  cl_uint count = 0;
  if (clGetPlatformIDs(OPF_MAX_PLATFORMS, platforms, &count) != CL_SUCCESS) {
    return 0;
  }
  for (cl_uint platform = 0; platform < count && platform < OPF_MAX_PLATFORMS; platform++) {
    if (clGetDeviceIDs(platforms[platform], type, 1, id, NULL) == CL_SUCCESS) {
      return 1;
    }
  }
  return 0;
}

/* Without the caller's queue, it takes the first GPU, or else the first device of any kind. */
static inline int opf_device_connect(opf_device *device, cl_command_queue queue) {
  cl_int error = CL_SUCCESS;
  if (!queue) {
    if (!opf_device_find(CL_DEVICE_TYPE_GPU, &device->id) && !opf_device_find(CL_DEVICE_TYPE_ALL, &device->id)) {
      return OPF_NO_DEVICE;
    }
    device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, &error);
    device->queue = error ? NULL : clCreateCommandQueue(device->context, device->id, 0, &error);
    return error ? OPF_DEVICE_ERROR : OPF_OK;
  }
  cl_context context = NULL;
  cl_command_queue_properties properties = 0;
  if (clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device->id, NULL) ||
      clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL) ||
      clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL) ||
      properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
    return OPF_DEVICE_ERROR;
  }
  device->context = clRetainContext(context) ? NULL : context;
  device->queue = clRetainCommandQueue(queue) ? NULL : queue;
  return device->context && device->queue ? OPF_OK : OPF_DEVICE_ERROR;
}

static inline cl_int opf_device_compile(opf_device *device) {
  cl_uint count = 0;
  while (device->source->lines[count]) {
    count++;
  }
  cl_device_fp_config floats = 0;
  cl_int error = clGetDeviceInfo(device->id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL);
  char options[96];
  snprintf(options, sizeof options, "-w -cl-std=CL1.2 -DOPF_SIDE=%dL %s", (int)device->side,
           floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-cl-fp32-correctly-rounded-divide-sqrt" : "");
  const char **lines = (const char **)device->source->lines;
  device->program = error ? NULL : clCreateProgramWithSource(device->context, count, lines, NULL, &error);
  return error ? error : clBuildProgram(device->program, 1, &device->id, options, NULL, NULL);
}

/* A kernel's own limit is known only once it is compiled. If one is too low, all are compiled again for less. */
static inline cl_int opf_device_build(opf_device *device) {
  size_t widths[16] = {0};
  cl_int error = clGetDeviceInfo(device->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof widths, widths, NULL);
  for (size_t least = OPF_MAX_GROUP; !error && (!device->program || least < device->side * device->side);) {
    opf_drop_program(device);
    least = least < widths[0] ? least : widths[0];
    while (device->side > 1 && device->side * device->side > least) {
      device->side /= 2;
    }
    error = opf_device_compile(device);
    for (int number = 0; !error && number < device->source->kernel_count; number++) {
      opf_device_kernel *made = &device->kernels[number];
      size_t limit = 0;
      made->kernel = clCreateKernel(device->program, device->source->kernels[number], &error);
      error = error ? error
                    : clGetKernelWorkGroupInfo(made->kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit,
                                               &limit, NULL);
      made->group = OPF_MAX_GROUP;
      while (made->group > 1 && (made->group > limit || made->group > widths[0])) {
        made->group /= 2;
      }
      least = made->group < least ? made->group : least;
    }
  }
  return error;
}

/* It does nothing if that is done already, for the same queue. */
static inline int opf_device_open(opf_anchor *anchor, const opf_program *source, cl_command_queue queue) {
  opf_device *device = opf_device_at(anchor);
  if (device && device->source == source && (!queue || queue == device->queue)) {
    return OPF_OK;
  }
  opf_device_release(anchor);
  device = calloc(1, sizeof *device);
  if (!device || pthread_mutex_init(&device->lock, NULL)) {
    free(device);
    return OPF_NO_MEMORY;
  }
  *anchor = (opf_anchor){0, opf_mark_of(anchor), device};
  device->source = source;
  device->side = OPF_MAX_SIDE;
  device->kernels = calloc((size_t)source->kernel_count + 1, sizeof *device->kernels);
  device->buffers = calloc((size_t)source->buffer_count, sizeof *device->buffers);
  int status = device->kernels && device->buffers ? opf_device_connect(device, queue) : OPF_NO_MEMORY;
  status = status == OPF_OK && opf_device_build(device) != CL_SUCCESS ? OPF_DEVICE_ERROR : status;
  if (status != OPF_OK) {
    opf_device_release(anchor);
  }
  return status;
}

#endif
