/* Fails each allocation of a scenario in turn. */
#ifndef FAILURES_H
#define FAILURES_H

#include "fixture.h"

/* The scenario makes the context's backends and calls, and gives the first failure. It must work if run again. */
static inline void fail_each_allocation(int (*scenario)(void), bool is_uncached) {
  opf_allocator allocator = counted;
  allocator.is_uncached = is_uncached;
  close_context();
  long failing = 0;
  for (bool has_failed = true; has_failed;) {
    ledger.calls = 0;
    ledger.failing_call = ++failing;
    context = opf_context_new(&allocator);
    const int status = context ? scenario() : OPF_NO_MEMORY;
    has_failed = ledger.calls >= failing;
    ck_assert_msg(status == (has_failed ? OPF_NO_MEMORY : OPF_OK), "allocation %ld: %d, %s", failing, status,
                  opf_message(context));
    if (context && has_failed) {
      HAS(opf_message(context), "out of memory");
      OK(scenario());
    }
    close_context();
  }
  ck_assert_int_gt(failing, 10);
}

#endif
