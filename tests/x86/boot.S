/* A boot sector that runs a static Linux program in ring 0. It answers the few
 * system calls that such a program needs. There are no interrupt handlers: any fault stops the
 * machine. bochs.py defines the names in capitals. */
        .code16
        cli
        xor %ax, %ax
        mov %ax, %ds
        lgdt gdt_pointer
        mov $0x40620, %eax              /* PAE, SSE and its exceptions, XSAVE */
        mov %eax, %cr4
        mov $PAGE_ROOT, %eax
        mov %eax, %cr3
        mov $0xc0000080, %ecx           /* EFER: long mode, SYSCALL */
        mov $0x101, %eax
        xor %edx, %edx
        wrmsr
        mov $0x80000033, %eax           /* paging, protection, FPU */
        mov %eax, %cr0
        ljmp $8, $long_mode

        .code64
long_mode:
        xor %ecx, %ecx                  /* XCR0 */
        mov $SAVED_REGISTERS, %eax
        xsetbv
        mov $0xc0000082, %ecx           /* LSTAR */
        mov $system_call, %eax
        wrmsr
        dec %ecx                        /* STAR */
        mov $8, %edx
        wrmsr
        
        mov $PROGRAM, %edi              /* from the first ATA disk, a sector at a time */
        xor %ebx, %ebx
1:      mov $0x1f2, %edx
        mov %rbx, %rax                  /* registers: count, 24 bits of LBA, drive, command */
        shl $8, %rax
        or read_command, %rax
2:      out %al, %dx
        shr $8, %rax
        inc %edx
        cmp $0x1f8, %edx
        jne 2b
        dec %edx
3:      in %dx, %al
        and $0x88, %al                  /* until it has data and is not busy */
        cmp $0x08, %al
        jne 3b
        mov $0x1f0, %edx
        mov $256, %ecx
        rep insw
        inc %ebx
        cmp $PROGRAM_END, %edi
        jb 1b

        mov $(MEMORY - PROGRAM_END) / 8, %ecx
        xor %eax, %eax                  /* clear the rest */
        rep stosq

        xor %edx, %edx
        mov $STACK, %esp
        mov $ENTRY, %eax
        jmp *%rax

/* The caller's red zone is below the stack pointer, so registers are saved elsewhere. */
system_call:
        mov %rcx, %r11
        mov %rdx, saved_rdx
        cmp $1, %eax
        je write
        cmp $9, %eax
        je mmap
        cmp $10, %eax
        je mprotect
        cmp $12, %eax
        je brk
        cmp $158, %eax
        je set_thread_pointer
        cmp $231, %eax
        je exit
        mov $-38, %rax                  /* ENOSYS */
return: mov saved_rdx, %rdx
        jmp *%r11

write:  xor %ecx, %ecx
1:      mov (%rsi,%rcx), %al
        out %al, $0xe9
        inc %rcx
        cmp %rdx, %rcx
        jb 1b
        mov %rdx, %rax
        jmp return

mmap:   mov next_mapping, %eax
        addl $0x100000, next_mapping
        jmp return

mprotect:                               /* only PROT_NONE, and only the first page */
        xor %eax, %eax
        test %edx, %edx
        jnz return
        mov %rdi, %rcx
        shr $12, %rcx
        mov %rax, PAGE_ENTRIES(,%rcx,8)
        invlpg (%rdi)
        jmp return

brk:    mov heap_end, %eax
        test %rdi, %rdi
        cmovnz %rdi, %rax
        mov %eax, heap_end
        jmp return

set_thread_pointer:
        mov $0xc0000100, %ecx
        mov %esi, %eax
        xor %edx, %edx
        wrmsr
        xor %eax, %eax
        jmp return

exit:   ud2

        .balign 8
gdt:    .quad 0, 0x00209a0000000000
read_command:
        .byte 1, 0, 0, 0, 0xe0, 0x20, 0, 0
saved_rdx:
        .quad 0
heap_end:
        .long HEAP
next_mapping:
        .long MAPPINGS
gdt_pointer:
        .word 15
        .long gdt

        .org 510
        .word 0xaa55
