// SPDX-License-Identifier: GPL-2.0

#include <linux/acpi.h>
#include <linux/cpu.h>
#include <linux/io.h>
#include <linux/ioport.h>
#include <linux/irq_work.h>
#include <linux/mm_types.h>
#include <linux/module.h>
#include <linux/notifier.h>
#include <linux/pci.h>
#include <linux/pci-acpi.h>
#include <linux/pci-ecam.h>
#include <linux/percpu.h>
#include <linux/perf_event.h>
#include <linux/pid_namespace.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/topology.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>
#include <linux/workqueue.h>
#include <asm/apic.h>
#include <asm/cpu_entry_area.h>
#include <asm/hardirq.h>
#include <asm/msr.h>
#include <asm/special_insns.h>

#include "helpers.h"

DEFINE_MUTEX(rpmu_listing_lock);

u64 rpmu_rdmsrq(u32 msr)
{
	u64 value;

	rdmsrq(msr, value);
	return value;
}

void rpmu_wrmsrq(u32 msr, u64 value)
{
	wrmsrq(msr, value);
}

int rpmu_rdmsrq_safe(u32 msr, u64 *value)
{
	return rdmsrq_safe(msr, value);
}

int rpmu_wrmsrq_safe(u32 msr, u64 value)
{
	return wrmsrq_safe(msr, value);
}

bool rpmu_cr4_pce(void)
{
	return __read_cr4() & X86_CR4_PCE;
}

bool rpmu_virtualization_enabled(void)
{
	return (__read_cr4() & X86_CR4_VMXE) || (rpmu_rdmsrq(MSR_EFER) & EFER_SVME);
}

/* The other bits of this register can point the CPU at a buffer. */
void rpmu_set_freeze_in_smm(bool on)
{
	u64 value = rpmu_rdmsrq(MSR_IA32_DEBUGCTLMSR);

	if (!!(value & DEBUGCTLMSR_FREEZE_IN_SMM) != on)
		wrmsrq_safe(MSR_IA32_DEBUGCTLMSR, value ^ DEBUGCTLMSR_FREEZE_IN_SMM);
}

bool rpmu_has_pebs(void)
{
	return boot_cpu_has(X86_FEATURE_PEBS) && boot_cpu_has(X86_FEATURE_DTES64);
}

bool rpmu_has_pti(void)
{
	return boot_cpu_has(X86_FEATURE_PTI);
}

unsigned long rpmu_pebs_window(unsigned int cpu)
{
	return (unsigned long)get_cpu_entry_area(cpu)->cpu_debug_buffers.pebs_buffer;
}

__no_stack_protector u64 *rpmu_page_table_entry(unsigned long address)
{
	unsigned int level;
	pte_t *entry = lookup_address(address, &level);

	return level == PG_LEVEL_4K ? (u64 *)entry : NULL;
}

/* What maps a page as the debug store area is mapped: global, accessed and dirty, and for the kernel alone. */
__no_stack_protector u64 rpmu_debug_store_protection(void)
{
	u64 *entry = rpmu_page_table_entry((unsigned long)&get_cpu_entry_area(0)->cpu_debug_store);

	return entry ? READ_ONCE(*entry) & PTE_FLAGS_MASK : 0;
}

/* In the kernel's half, anything outside its image and the modules could be a device. */
void rpmu_read_code(void *to, unsigned long address, size_t size)
{
	if (address < TASK_SIZE_MAX)
		copy_from_user_nmi(to, (void __user *)address, size);
	else if (address >= __START_KERNEL_map && address < MODULES_END - size)
		copy_from_kernel_nofault(to, (void *)address, size);
}

bool rpmu_acts_on_overflow(struct perf_event *event)
{
	return event->attr.sigtrap || has_aux_action(event);
}

struct fasync_struct **rpmu_perf_event_fasync(struct perf_event *event)
{
	return perf_event_fasync(event);
}

/* The first fields of struct perf_buffer, which only perf itself can include. */
struct buffer_head {
	refcount_t refcount;
	struct rcu_head rcu_head;
#ifdef CONFIG_PERF_USE_VMALLOC
	struct work_struct work;
	int page_order;
#endif
	int nr_pages;
};

u64 rpmu_perf_ring_bytes(struct perf_event *event)
{
	struct buffer_head *head = (void *)rcu_dereference_sched(event->rb);

	if (!head)
		return 0;
#ifdef CONFIG_PERF_USE_VMALLOC
	return (u64)head->nr_pages << (head->page_order + PAGE_SHIFT);
#else
	return (u64)head->nr_pages << PAGE_SHIFT;
#endif
}

void rpmu_perf_sample_data_init(struct perf_sample_data *data, u64 period)
{
	perf_sample_data_init(data, 0, period);
}

void rpmu_perf_sample_init_with_brstack(struct perf_sample_data *data, u64 period,
					struct perf_event *event, struct perf_branch_stack *stack,
					u64 *counts)
{
	perf_sample_data_init(data, 0, period);
	perf_sample_save_brstack(data, event, stack, counts);
}

/* A prepared sample has an empty stack of one word, and perf would warn of a second. */
void rpmu_perf_sample_replace_brstack(struct perf_sample_data *data, struct perf_event *event,
				      struct perf_branch_stack *stack, u64 *counts)
{
	if (data->sample_flags & PERF_SAMPLE_BRANCH_STACK)
		data->dyn_size -= sizeof(u64);
	data->sample_flags &= ~PERF_SAMPLE_BRANCH_STACK;
	perf_sample_save_brstack(data, event, stack, counts);
}

void *rpmu_task_perf_data(struct task_struct *task, struct kmem_cache *cache)
{
	struct perf_ctx_data *data = rcu_dereference_sched(task->perf_ctx_data);

	return data && data->ctx_cache == cache ? data->data : NULL;
}

struct kmem_cache *rpmu_create_own_cache(const char *name, unsigned int size, unsigned int align)
{
	return kmem_cache_create(name, size, align, SLAB_NO_MERGE, NULL);
}

void rpmu_destroy_cache_after_rcu(struct kmem_cache *cache)
{
	rcu_barrier();
	kmem_cache_destroy(cache);
}

void *rpmu_kzalloc_for_cpu(size_t size, unsigned int cpu)
{
	return kzalloc_node(size, GFP_KERNEL | __GFP_RETRY_MAYFAIL, cpu_to_node(cpu));
}

u64 rpmu_virt_to_phys(const void *address)
{
	return __pa(address);
}

struct tracepoint *rpmu_module_tracepoint(struct module *module, unsigned int index)
{
	if (index >= module->num_tracepoints)
		return NULL;
	return tracepoint_ptr_deref(&module->tracepoints_ptrs[index]);
}

void rpmu_tracepoint_synchronize_unregister(void)
{
	tracepoint_synchronize_unregister();
}

void rpmu_cpumask_assign_this_cpu(struct cpumask *mask, bool value)
{
	assign_bit(smp_processor_id(), cpumask_bits(mask), value);
}

/* Returns whether that has changed what the address space may do. */
bool rpmu_mm_count_rdpmc(struct mm_struct *mm, bool add)
{
	if (add)
		return atomic_inc_return(&mm->context.perf_rdpmc_allowed) == 1;
	return atomic_dec_and_test(&mm->context.perf_rdpmc_allowed);
}

/* Process 1 stands for any address space that is sure to be there. */
struct mm_struct *rpmu_get_first_process_mm(void)
{
	struct mm_struct *mm;

	rcu_read_lock();
	mm = get_task_mm(READ_ONCE(init_pid_ns.child_reaper));
	rcu_read_unlock();
	return mm;
}

bool rpmu_mm_may_run_on(struct mm_struct *mm, unsigned int cpu)
{
	return atomic_read(&mm->mm_users) && cpumask_test_cpu(cpu, mm_cpumask(mm));
}

/* apic_write() is a static call that modules cannot link. */
void rpmu_lvtpc_set_nmi(void)
{
	apic->write(APIC_LVTPC, APIC_DM_NMI);
}

bool rpmu_lvtpc_is_masked(void)
{
	return apic->read(APIC_LVTPC) & APIC_LVT_MASKED;
}

bool rpmu_lvtpc_is_nmi(void)
{
	return GET_APIC_DELIVERY_MODE(apic->read(APIC_LVTPC)) == APIC_MODE_NMI;
}

void rpmu_inc_perf_irq_stat(void)
{
#ifdef inc_perf_irq_stat
	inc_perf_irq_stat();
#else
	inc_irq_stat(apic_perf_irqs);
#endif
}

struct pt_regs *rpmu_current_pt_regs(void)
{
	return current_pt_regs();
}

void *rpmu_current_stack(void)
{
	return task_stack_page(current);
}

bool rpmu_module_is_coming(struct module *module)
{
	return module && module_is_coming(module);
}

const char *rpmu_coming_module_name(unsigned long state, struct module *module)
{
	return state == MODULE_STATE_COMING ? module->name : NULL;
}

int rpmu_notifier_from_errno(int error)
{
	return notifier_from_errno(error);
}

void rpmu_spin_lock_nest_lock(spinlock_t *lock, struct mutex *outer)
{
	spin_lock_nest_lock(lock, outer);
}

int rpmu_perf_allow_cpu(void)
{
#ifdef RPMU_HAS_PERF_ALLOW_CPU
	return perf_allow_cpu();
#else
	/* This is stricter, since a module cannot read perf_event_paranoid. */
	return perfmon_capable() ? perf_allow_kernel() : -EACCES;
#endif
}

#ifdef RPMU_BEFORE_7_3
unsigned long rpmu_local_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

void rpmu_local_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}
#endif

void __percpu *rpmu_alloc_percpu(size_t size, size_t align)
{
	return __alloc_percpu(size, align);
}

void *rpmu_per_cpu_ptr(void __percpu *ptr, unsigned int cpu)
{
	return per_cpu_ptr(ptr, cpu);
}

bool rpmu_cpu_possible(unsigned int cpu)
{
	return cpu_possible(cpu);
}

bool rpmu_cpu_online(unsigned int cpu)
{
	return cpu_online(cpu);
}

bool rpmu_cpu_smt_possible(void)
{
	return __max_threads_per_core > 1 && cpu_smt_possible();
}

bool rpmu_cpu_smt_active(void)
{
	unsigned int cpu;

	for_each_online_cpu(cpu)
		if (cpumask_weight(topology_sibling_cpumask(cpu)) > 1)
			return true;
	return false;
}

long rpmu_work_on_cpu(int cpu, long (*fn)(void *), void *arg)
{
	return work_on_cpu(cpu, fn, arg);
}

void rpmu_init_delayed_work(struct delayed_work *work, void (*fn)(struct work_struct *))
{
	INIT_DELAYED_WORK(work, fn);
}

void rpmu_schedule_delayed_work(struct delayed_work *work, unsigned int ms)
{
	schedule_delayed_work(work, msecs_to_jiffies(ms));
}

void rpmu_init_irq_work(struct irq_work *work, void (*fn)(struct irq_work *))
{
	*work = IRQ_WORK_INIT_HARD(fn);
}

unsigned int rpmu_topology_logical_package_id(unsigned int cpu)
{
	return topology_logical_package_id(cpu);
}

unsigned int rpmu_topology_logical_die_id(unsigned int cpu)
{
	return topology_logical_die_id(cpu);
}

unsigned int rpmu_topology_this_core(void)
{
	return topology_logical_core_id(smp_processor_id());
}

bool rpmu_topology_is_second_thread(void)
{
	return cpu_data(smp_processor_id()).topo.apicid & 1;
}

unsigned int rpmu_topology_max_packages(void)
{
	return topology_max_packages();
}

unsigned int rpmu_topology_max_dies_per_package(void)
{
	return topology_max_dies_per_package();
}

int rpmu_topology_phys_to_logical_pkg(unsigned int package)
{
	return topology_phys_to_logical_pkg(package);
}

int rpmu_cpu_to_node(unsigned int cpu)
{
	return cpu_to_node(cpu);
}

int rpmu_pci_domain_nr(struct pci_dev *dev)
{
	return pci_domain_nr(dev->bus);
}

int rpmu_pci_node(struct pci_dev *dev)
{
	return pcibus_to_node(dev->bus);
}

void __iomem *rpmu_pci_map_memory(struct pci_dev *dev, unsigned int bar, size_t *size)
{
	if (bar >= PCI_STD_NUM_BARS ||
	    (pci_resource_flags(dev, bar) & (IORESOURCE_MEM | IORESOURCE_UNSET)) != IORESOURCE_MEM)
		return NULL;
	*size = min_t(resource_size_t, *size, pci_resource_len(dev, bar));
	return pci_iomap(dev, bar, *size);
}

/* Where firmware has the configuration space of the function's segment in memory, or 0. */
static u64 ecam_base(struct pci_dev *dev)
{
	u64 address = 0;
#ifdef CONFIG_ACPI
	struct acpi_pci_root *root = acpi_pci_find_root(acpi_find_root_bridge_handle(dev));
	struct acpi_mcfg_allocation *range;
	struct acpi_table_header *table;
	u8 bus = dev->bus->number;

	/* A host bridge's _CBA stands in for an entry of MCFG. */
	if (root)
		address = root->mcfg_addr;
	if (ACPI_FAILURE(acpi_get_table(ACPI_SIG_MCFG, 0, &table)))
		return address;
	for (range = (void *)table + sizeof(struct acpi_table_mcfg);
	     (void *)(range + 1) <= (void *)table + table->length; range++)
		if (range->pci_segment == pci_domain_nr(dev->bus) &&
		    range->start_bus_number <= bus && bus <= range->end_bus_number)
			address = range->address;
	acpi_put_table(table);
#endif
	return address;
}

/* A function has extended registers only if the kernel has found that this way to them works. */
void __iomem *rpmu_pci_map_config(struct pci_dev *dev)
{
	u64 base = dev->cfg_size == PCI_CFG_SPACE_EXP_SIZE ? ecam_base(dev) : 0;

	if (!base)
		return NULL;
	return ioremap(base + PCIE_ECAM_OFFSET(dev->bus->number, dev->devfn, 0), dev->cfg_size);
}

bool rpmu_pci_is_unbound_in_root(struct pci_dev *dev)
{
	return pci_is_root_bus(dev->bus) && !READ_ONCE(dev->driver);
}

/* The range is not kept, since it may lie in a BAR that a driver asks for later. */
bool rpmu_is_unclaimed_memory(u64 address, u64 size)
{
	if (address < SZ_1M || address > iomem_resource.end - size ||
	    region_intersects(address, size, IORESOURCE_SYSTEM_RAM, IORES_DESC_NONE) != REGION_DISJOINT ||
	    !request_mem_region(address, size, KBUILD_MODNAME))
		return false;
	release_mem_region(address, size);
	return true;
}
