// SPDX-License-Identifier: GPL-2.0
/*
 * Reads an event of the kernel's with rdpmc, as resctrl does on hardware that
 * the model lacks. The event must count branches. Loading fails with EIO unless
 * two reads have a loop's branches between them.
 */

#include <linux/module.h>
#include <linux/perf_event.h>
#include <asm/msr.h>

#define TURNS 100000

static unsigned int type;
static unsigned long long config;
module_param(type, uint, 0);
module_param(config, ullong, 0);

static int __init fake_resctrl_init(void)
{
	struct perf_event_attr attr = { .type = type, .size = sizeof(attr), .config = config };
	struct perf_event *idle, *event;
	unsigned long turns = TURNS;
	u64 count;

	/* This one has the first counter, and counts nothing meanwhile. */
	attr.pinned = attr.exclude_kernel = 1;
	idle = perf_event_create_kernel_counter(&attr, -1, current, NULL, NULL);
	if (IS_ERR(idle))
		return PTR_ERR(idle);
	attr.exclude_kernel = 0;
	event = perf_event_create_kernel_counter(&attr, -1, current, NULL, NULL);
	if (IS_ERR(event)) {
		perf_event_release_kernel(idle);
		return PTR_ERR(event);
	}

	local_irq_disable();
	count = native_read_pmc(event->hw.event_base_rdpmc);
	asm volatile("1: dec %0; jnz 1b" : "+r"(turns));
	count = native_read_pmc(event->hw.event_base_rdpmc) - count;
	local_irq_enable();

	perf_event_release_kernel(event);
	perf_event_release_kernel(idle);
	return count >= TURNS && count < 2 * TURNS ? 0 : -EIO;
}
module_init(fake_resctrl_init);

static void __exit fake_resctrl_exit(void)
{
}
module_exit(fake_resctrl_exit);

MODULE_DESCRIPTION("A reader of counters in the kernel, for rpmu's tests");
MODULE_LICENSE("GPL");
