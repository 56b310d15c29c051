// SPDX-License-Identifier: GPL-2.0
/*
 * Stands in for kvm_intel, which needs the VMX that the emulator lacks. It has
 * KVM's tracepoints, and fires the one that is written to its parameter "fire".
 */

#include <linux/module.h>
#include <linux/tracepoint.h>
#include <uapi/linux/kvm.h>

struct kvm_vcpu;

#define TRACEPOINT(name, proto, args)				\
	DECLARE_TRACE_EVENT(name, PARAMS(proto), PARAMS(args));	\
	DEFINE_TRACE(name, PARAMS(proto), PARAMS(args))

TRACEPOINT(kvm_entry, TP_PROTO(struct kvm_vcpu *vcpu, bool exits_at_once),
	   TP_ARGS(vcpu, exits_at_once));
TRACEPOINT(kvm_exit, TP_PROTO(struct kvm_vcpu *vcpu, u32 isa), TP_ARGS(vcpu, isa));
TRACEPOINT(kvm_userspace_exit, TP_PROTO(u32 reason, int errno), TP_ARGS(reason, errno));

static int fire(const char *text, const struct kernel_param *parameter)
{
	if (sysfs_streq(text, "entry"))
		trace_kvm_entry(NULL, false);
	else if (sysfs_streq(text, "exit"))
		trace_kvm_exit(NULL, 0);
	else if (sysfs_streq(text, "failure"))
		trace_kvm_userspace_exit(KVM_EXIT_FAIL_ENTRY, 0);
	else
		return -EINVAL;
	return 0;
}

module_param_call(fire, fire, NULL, NULL, 0200);
MODULE_DESCRIPTION("KVM's tracepoints, for rpmu's tests");
MODULE_LICENSE("GPL");
