/* Part of opforge's runtime: what generated entry points need. */
#ifndef OPF_KERNEL_H
#define OPF_KERNEL_H

/* NaN handling and compensated sums need IEEE arithmetic, whatever the rest of the program is built with. */
#if defined(__clang__) && __FINITE_MATH_ONLY__
#error "clang would drop the handling of NaN and infinity: add -fno-fast-math for the sources that opforge generates"
#elif defined(__clang__)
#pragma float_control(precise, on)
#elif defined(__GNUC__) && (__FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__))
#pragma GCC optimize("no-fast-math")
/* On x86, -ffinite-math-only also implies -mno-ieee-fp, under which a comparison with NaN can be true. No pragma undoes
   that, but any target attribute does, for a function and the helpers that are inlined into it. */
#if defined(__x86_64__) || defined(__i386__)
#define OPF_C __attribute__((target("ieee-fp")))
#define OPF_HELPER __attribute__((always_inline, unused)) static inline
#endif
#endif

#include "opf_scalar.h"
#include "opf_threads.h"
#include <stddef.h>
#include <string.h>

/* Steps stay apart, so that the time to compile them grows no faster than their number. */
#ifdef __GNUC__
#define OPF_STEP __attribute__((noinline)) static
#define OPF_INLINE __attribute__((always_inline, unused)) static inline
#define OPF_FENCE __asm__ volatile("" ::: "memory")
/* The element may lie past the end, so its address is never formed as a pointer into the array. */
#define OPF_PREFETCH(array, index)                                                                                     \
  __builtin_prefetch((const void *)((uintptr_t)(array) + sizeof *(array) * (size_t)(index)), 0, 2)
#define OPF_UNLIKELY(condition) __builtin_expect(condition, 0)
/* Where a tile starts. A compiler that saw through it would keep a running pointer for each of its rows, and gcc
   spills sums unless it is volatile. */
OPF_INLINE int64_t opf_opaque(int64_t start) {
  __asm__ volatile("" : "+r"(start));
  return start;
}
#else
#define OPF_UNLIKELY(condition) (condition)
#define OPF_STEP static
#define OPF_INLINE static inline
#endif

/* Within these limits, no offset in bytes can overflow. */
static inline int opf_is_size(int64_t size) { return size >= 0 && size <= (int64_t)1 << 40; }

static inline int opf_is_count(double elements) { return elements <= 0x1p52 && elements <= (double)(SIZE_MAX / 16); }

static inline int opf_is_team(int64_t threads) { return threads >= 0 && threads <= 1024; }

/* Where a part starts, of `count` things in `parts` even runs. */
static inline int64_t opf_share(int64_t count, int64_t part, int64_t parts) {
  return parts == 1 ? count * part : count * part / parts;
}

/* Too few bands would leave threads idle. Those then share each step within a band instead. */
static inline int64_t opf_band_parts(int64_t bands, int64_t threads) {
  return bands >= 3 * threads || bands % threads == 0 ? threads : 1;
}

static inline void opf_run(opf_parallel_for parallel_for, void *pool, opf_task task, void *frame, int64_t parts) {
  if (parts > 1) {
    parallel_for(pool, task, frame, (size_t)parts);
  } else {
    task(frame, 0);
  }
}

static inline void *opf_at(void *buffer, int64_t offset) { return (unsigned char *)buffer + offset; }

/* SplitMix64's finaliser: every bit of the result depends on every bit of x. */
static inline uint64_t opf_mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

/* Between -1 and 1, and never either. It depends on its arguments and on nothing else. */
static inline double opf_uniform(uint64_t seed, uint64_t stream, int64_t position) {
  const uint64_t golden = 0x9e3779b97f4a7c15U;
  const uint64_t bits = opf_mix(opf_mix(opf_mix(seed + golden) + stream) + golden * (uint64_t)position);
  return ((double)(bits >> 12) + 0.5) * 0x1p-51 - 1;
}

static inline double opf_normal(uint64_t seed, uint64_t stream, int64_t position) {
  const double radius = sqrt(-2 * log(0.5 + 0.5 * opf_uniform(seed, stream, 2 * position)));
  return radius * cos(3.14159265358979323846 * opf_uniform(seed, stream, 2 * position + 1));
}

#endif
