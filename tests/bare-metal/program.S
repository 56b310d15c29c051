/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Uses an Intel PMU with no operating system, at low addresses in 32-bit mode.
 * Prints the letter of each step that has worked, and has QEMU exit.
 */

#define MULTIBOOT	0x1badb002
#define APIC		0xfee00000
#define VECTOR		0x40
#define GP_FAULT	13
#define TURNS		1000

/* Instructions, with the enable bit. */
#define IN_KERNEL	0x4200c0
#define IN_USER		0x4100c0
#define INTERRUPT	0x100000

.macro write msr, value, upper=0
	mov	$\msr, %ecx
	mov	$\value, %eax
	mov	$\upper, %edx
	wrmsr
.endm

.macro spin
	mov	$TURNS, %ecx
1:	sub	$1, %ecx
	jnz	1b
.endm

.macro passed letter
	mov	$\letter, %al
	out	%al, $0xe9
.endm

.macro gate vector, handler
	mov	$\handler, %eax
	mov	%ax, idt + 8 * \vector
	movl	$0x8e000008, idt + 8 * \vector + 2
	shr	$16, %eax
	mov	%ax, idt + 8 * \vector + 6
.endm

	.long	MULTIBOOT, 0, -MULTIBOOT

	.globl	_start
_start:	mov	$stack, %esp
	lgdt	gdt_pointer
	lidt	idt_pointer
	/* QEMU raises this for every rdpmc, and the model takes it back. */
	gate	6, end
	gate	GP_FAULT, faulted
	gate	VECTOR, interrupted

	/* k: it is counted as a kernel. */
	write	0x186, IN_KERNEL
	write	0x187, IN_USER
	spin
	mov	$0, %ecx
	rdpmc
	sub	$2 * TURNS, %eax
	cmp	$20, %eax
	ja	end
	passed	'k'

	/* u: and not as a user. */
	mov	$0xc2, %ecx
	mov	$1, %eax
	rdmsr
	test	%eax, %eax
	jnz	end
	passed	'u'

	/* v: an overflow interrupts by the vector in LVTPC. */
	mov	$0xff, %al
	out	%al, $0x21
	movl	$0x1ff, APIC + 0xf0
	movl	$VECTOR, APIC + 0x340
	write	0x186, IN_KERNEL | INTERRUPT
	write	0xc1, -TURNS
	sti
	spin
	jmp	end
interrupted:
	passed	'v'

	/* f: a register of AMD's PMU faults. */
	mov	$0xc0010200, %ecx
	rdmsr
	jmp	end
faulted:
	passed	'f'

end:	out	%al, $0xf4

	.data
gdt:	.quad	0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
	.word	23
	.long	gdt
idt_pointer:
	.word	8 * 256 - 1
	.long	idt
idt:	.fill	256, 8, 0
	.fill	256, 4, 0
stack:
