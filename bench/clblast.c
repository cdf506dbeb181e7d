/* CLBlast, and the queue and buffers that both it and the generated kernels use. */
#define CL_TARGET_OPENCL_VERSION 120
#include "opf_device.h"
#include <clblast_c.h>

static opf_device device;

cl_command_queue open_queue(char *name, size_t length) {
  if (opf_device_connect(&device, NULL) != OPF_OK) {
    return NULL;
  }
  clGetDeviceInfo(device.id, CL_DEVICE_NAME, length, name, NULL);
  return device.queue;
}

cl_mem new_buffer(void *values, size_t bytes) {
  return clCreateBuffer(device.context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, values, NULL);
}

int read_buffer(cl_mem buffer, void *values, size_t bytes) {
  return clEnqueueReadBuffer(device.queue, buffer, CL_TRUE, 0, bytes, values, 0, NULL, NULL);
}

int finish(void) { return clFinish(device.queue); }

int multiply(int m, int n, int k, cl_mem a, cl_mem b, cl_mem c) {
  return CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, m, n, k, 1, a, 0, k, b, 0, n, 0, c,
                      0, n, &device.queue, NULL);
}

/* CLBlast has no bias or activation, so its users run a kernel of their own after the product. */
int add_bias_and_rectify(int m, int n, cl_mem bias, cl_mem c) {
  static const char *source = "__kernel void after(__global float *c, __global const float *bias) {"
                              "  size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0);"
                              "  c[i] = fmax(c[i] + bias[get_global_id(0)], 0.0f);"
                              "}";
  static cl_kernel kernel;
  if (!kernel) {
    cl_program program = clCreateProgramWithSource(device.context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device.id, "", NULL, NULL);
    kernel = clCreateKernel(program, "after", NULL);
  }
  return clSetKernelArg(kernel, 0, sizeof(cl_mem), &c) || clSetKernelArg(kernel, 1, sizeof(cl_mem), &bias) ||
         clEnqueueNDRangeKernel(device.queue, kernel, 2, NULL, (size_t[]){n, m}, NULL, 0, NULL, NULL);
}

int convolve(int batch, int channels, int filters, int side, cl_mem x, cl_mem w, cl_mem y) {
  return CLBlastSconvgemm(CLBlastKernelModeCrossCorrelation, channels, side, side, 3, 3, 1, 1, 1, 1, 1, 1, filters,
                          batch, x, 0, w, 0, y, 0, &device.queue, NULL);
}
