/* The firmware has sectors 0 and 1. Its regions lie behind. */
MEMORY {
    CODE (rx) : ORIGIN = 0x08000000, LENGTH = 32K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}
ENTRY(on_reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > CODE
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; *(.noinit) } > RAM AT > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
