/* A small microcontroller, laid over memory that both of QEMU's boards have. */
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}
ENTRY(on_reset)

/* The flash for checkpoints. No section lies there, so neither loading the image nor a reset touches it. */
checkpoint_flash = 0x21000000;

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > CODE
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM AT > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    ASSERT(stack_top - bss_end >= 2K, "too little RAM is left for the stack")
}
