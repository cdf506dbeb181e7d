/* Included before all else, this runs the target avx512 on a processor that has only AVX2. SIMDe has most of the
   intrinsics. The others follow Intel's description, and like the instructions touch no lane that their mask leaves
   out. */
#ifndef OPF_AVX512_EMULATION_H
#define OPF_AVX512_EMULATION_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <immintrin.h>
#include <simde/x86/avx512.h>

#pragma GCC diagnostic ignored "-Wpsabi"

#define OPF_AVX512
#define OPF_HOLD_WIDE(load) load
#define OPF_PIN_WIDE(vector) (void)(vector)

#define OPF_MASKED_MOVES(name, vector, element, count)                                                                 \
  static inline vector opf_emulated_load_##name(unsigned mask, const element *source) {                                \
    element lanes[count] = {0};                                                                                        \
    for (int lane = 0; lane < (count); lane++) {                                                                       \
      lanes[lane] = mask >> lane & 1 ? source[lane] : 0;                                                               \
    }                                                                                                                  \
    return (vector)simde_mm512_loadu_si512(lanes);                                                                     \
  }                                                                                                                    \
  static inline void opf_emulated_store_##name(void *target, unsigned mask, vector value) {                            \
    for (int lane = 0; lane < (count); lane++) {                                                                       \
      if (mask >> lane & 1) {                                                                                          \
        __builtin_memcpy((element *)target + lane, (element *)&value + lane, sizeof(element));                         \
      }                                                                                                                \
    }                                                                                                                  \
  }

OPF_MASKED_MOVES(ps, simde__m512, float, 16)
OPF_MASKED_MOVES(pd, simde__m512d, double, 8)
OPF_MASKED_MOVES(epi32, simde__m512i, int32_t, 16)

/* These are two instructions of AVX2, one for each half. */
#define OPF_BY_HALVES(name, result, operand, half, arguments)                                                          \
  static inline result opf_emulated_##name(operand first, operand second) {                                            \
    union {                                                                                                            \
      operand whole;                                                                                                   \
      half halves[2];                                                                                                  \
    } a = {first}, b = {second};                                                                                       \
    for (int i = 0; i < 2; i++) {                                                                                      \
      a.halves[i] = (half)_mm256_##name arguments;                                                                     \
    }                                                                                                                  \
    return (void)b, (result)a.whole;                                                                                   \
  }

OPF_BY_HALVES(cvtps_epi32, simde__m512i, simde__m512, __m256, (a.halves[i]))
OPF_BY_HALVES(cvttps_epi32, simde__m512i, simde__m512, __m256, (a.halves[i]))
OPF_BY_HALVES(cvtepi32_ps, simde__m512, simde__m512i, __m256i, (a.halves[i]))
OPF_BY_HALVES(srav_epi32, simde__m512i, simde__m512i, __m256i, (a.halves[i], b.halves[i]))

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define _mm512_maskz_loadu_ps opf_emulated_load_ps
#define _mm512_maskz_loadu_pd opf_emulated_load_pd
#define _mm512_maskz_loadu_epi32 opf_emulated_load_epi32
#define _mm512_mask_storeu_ps opf_emulated_store_ps
#define _mm512_mask_storeu_pd opf_emulated_store_pd
#define _mm512_mask_storeu_epi32 opf_emulated_store_epi32
#define _mm512_cvtps_epi32(x) opf_emulated_cvtps_epi32(x, x)
#define _mm512_cvttps_epi32(x) opf_emulated_cvttps_epi32(x, x)
#define _mm512_cvtepi32_ps(x) opf_emulated_cvtepi32_ps(x, x)
#define _mm512_srav_epi32 opf_emulated_srav_epi32
#undef _mm512_madd_epi16 /* SIMDe 0.7.4 gives its alias four parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
