/* Arm's MPS2 board, held to the memory of a small microcontroller. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 2M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 256K
}

stack_top = ORIGIN(RAM) + LENGTH(RAM);
data_in_flash = LOADADDR(.data);

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss : { __bss_start__ = .; *(.bss*) *(COMMON) __bss_end__ = .; end = .; __end__ = .; } > RAM
}
