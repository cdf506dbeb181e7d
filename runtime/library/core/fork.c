/* A child process inherits the memory of thread pools and OpenCL drivers, but none of their threads. */
#include "context.h"

#include <pthread.h>

int fork_depth;

static void count_fork() { fork_depth++; }

[[gnu::constructor]] static void register_fork_handler() { pthread_atfork(nullptr, nullptr, count_fork); }
