/* What a Cortex-M4 does after a reset, before the C library takes over. The symbols are those of board.ld and newlib.
 */
#include <stdint.h>
#include <string.h>

extern char stack_top[], data_in_flash[], data_start[], data_end[];
void _start(void); /* NOLINT(bugprone-reserved-identifier) */

static void reset(void) {
  volatile uint32_t *coprocessor_access = (uint32_t *)0xe000ed88; /* NOLINT(performance-no-int-to-ptr) */
  /* Turns the floating-point unit on. */
  *coprocessor_access |= 0xfU << 20; /* NOLINT(clang-analyzer-core.FixedAddressDereference) */
  __sync_synchronize();
  memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
  _start();
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*reset)(void);
} vectors = {stack_top, reset};
