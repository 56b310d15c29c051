/* SPDX-License-Identifier: GPL-2.0 */
/* Macros and inline functions of the kernel, as functions that Rust can call. */
#ifndef RPMU_HELPERS_H
#define RPMU_HELPERS_H

#include <linux/mutex.h>
#include <linux/spinlock_types.h>
#include <linux/types.h>

struct cpumask;
struct delayed_work;
struct fasync_struct;
struct irq_work;
struct kmem_cache;
struct mm_struct;
struct module;
struct pci_dev;
struct perf_branch_stack;
struct perf_event;
struct perf_sample_data;
struct pmu;
struct pt_regs;
struct task_struct;
struct tracepoint;
struct work_struct;

extern struct mutex rpmu_listing_lock;

u64 rpmu_rdmsrq(u32 msr);
void rpmu_wrmsrq(u32 msr, u64 value);
int rpmu_rdmsrq_safe(u32 msr, u64 *value);
int rpmu_wrmsrq_safe(u32 msr, u64 value);
bool rpmu_cr4_pce(void);
bool rpmu_virtualization_enabled(void);
void rpmu_set_freeze_in_smm(bool on);
bool rpmu_has_pebs(void);
bool rpmu_has_pti(void);
unsigned long rpmu_pebs_window(unsigned int cpu);
u64 *rpmu_page_table_entry(unsigned long address);
u64 rpmu_debug_store_protection(void);
void rpmu_read_code(void *to, unsigned long address, size_t size);
bool rpmu_acts_on_overflow(struct perf_event *event);
struct fasync_struct **rpmu_perf_event_fasync(struct perf_event *event);
u64 rpmu_perf_ring_bytes(struct perf_event *event);
void rpmu_perf_sample_data_init(struct perf_sample_data *data, u64 period);
void rpmu_perf_sample_init_with_brstack(struct perf_sample_data *data, u64 period,
					struct perf_event *event, struct perf_branch_stack *stack,
					u64 *counts);
void rpmu_perf_sample_replace_brstack(struct perf_sample_data *data, struct perf_event *event,
				      struct perf_branch_stack *stack, u64 *counts);
void *rpmu_task_perf_data(struct task_struct *task, struct kmem_cache *cache);
struct kmem_cache *rpmu_create_own_cache(const char *name, unsigned int size, unsigned int align);
void rpmu_destroy_cache_after_rcu(struct kmem_cache *cache);
void *rpmu_kzalloc_for_cpu(size_t size, unsigned int cpu);
u64 rpmu_virt_to_phys(const void *address);
struct tracepoint *rpmu_module_tracepoint(struct module *module, unsigned int index);
void rpmu_tracepoint_synchronize_unregister(void);
void rpmu_cpumask_assign_this_cpu(struct cpumask *mask, bool value);
bool rpmu_mm_count_rdpmc(struct mm_struct *mm, bool add);
struct mm_struct *rpmu_get_first_process_mm(void);
bool rpmu_mm_may_run_on(struct mm_struct *mm, unsigned int cpu);
void rpmu_lvtpc_set_nmi(void);
bool rpmu_lvtpc_is_nmi(void);
bool rpmu_lvtpc_is_masked(void);
void rpmu_inc_perf_irq_stat(void);

struct pt_regs *rpmu_current_pt_regs(void);
void *rpmu_current_stack(void);
bool rpmu_module_is_coming(struct module *module);
const char *rpmu_coming_module_name(unsigned long state, struct module *module);
int rpmu_notifier_from_errno(int error);
void rpmu_spin_lock_nest_lock(spinlock_t *lock, struct mutex *outer);
int rpmu_perf_allow_cpu(void);

#ifdef RPMU_BEFORE_7_3
unsigned long rpmu_local_irq_save(void);
void rpmu_local_irq_restore(unsigned long flags);
#endif

void __percpu *rpmu_alloc_percpu(size_t size, size_t align);
void *rpmu_per_cpu_ptr(void __percpu *ptr, unsigned int cpu);
bool rpmu_cpu_possible(unsigned int cpu);
bool rpmu_cpu_online(unsigned int cpu);
bool rpmu_cpu_smt_possible(void);
bool rpmu_cpu_smt_active(void);
long rpmu_work_on_cpu(int cpu, long (*fn)(void *), void *arg);
void rpmu_init_delayed_work(struct delayed_work *work, void (*fn)(struct work_struct *));
void rpmu_schedule_delayed_work(struct delayed_work *work, unsigned int ms);
void rpmu_init_irq_work(struct irq_work *work, void (*fn)(struct irq_work *));

unsigned int rpmu_topology_logical_package_id(unsigned int cpu);
unsigned int rpmu_topology_logical_die_id(unsigned int cpu);
unsigned int rpmu_topology_this_core(void);
bool rpmu_topology_is_second_thread(void);
unsigned int rpmu_topology_max_packages(void);
unsigned int rpmu_topology_max_dies_per_package(void);
int rpmu_topology_phys_to_logical_pkg(unsigned int package);
int rpmu_cpu_to_node(unsigned int cpu);

int rpmu_pci_domain_nr(struct pci_dev *dev);
int rpmu_pci_node(struct pci_dev *dev);
void __iomem *rpmu_pci_map_memory(struct pci_dev *dev, unsigned int bar, size_t *size);
void __iomem *rpmu_pci_map_config(struct pci_dev *dev);
bool rpmu_pci_is_unbound_in_root(struct pci_dev *dev);
bool rpmu_is_unclaimed_memory(u64 address, u64 size);

#endif
