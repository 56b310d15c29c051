/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads. bindgen_parameters selects from it. */

#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/perf_event.h>
#include <linux/sched/clock.h>
#include <linux/sort.h>
#include <linux/syscore_ops.h>
#include <linux/trace_events.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>
#include <uapi/linux/kvm.h>
#include <asm/extable.h>
#include <asm/nmi.h>

#include "helpers.h"

/* A probe's type must name it, for kCFI. */
struct kvm_vcpu;

/* bindgen cannot evaluate a macro that uses BIT() or a cast. */
const int rpmu_PERF_EV_CAP_SIBLING = PERF_EV_CAP_SIBLING;
const u64 rpmu_TICK_NSEC = TICK_NSEC;
const unsigned long rpmu_X86_EFLAGS_FIXED = X86_EFLAGS_FIXED;

/* It would give these another type than their fields have. */
const unsigned long rpmu_PERF_EFLAGS_EXACT = PERF_EFLAGS_EXACT;
const u16 rpmu_KERNEL_CS = __KERNEL_CS;
const u16 rpmu_USER_CS = __USER_CS;
const u16 rpmu_USER32_CS = __USER32_CS;
const u16 rpmu_USER_DS = __USER_DS;
