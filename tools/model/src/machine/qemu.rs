// SPDX-License-Identifier: GPL-2.0

//! The part of a machine that QEMU provides.

use super::{Generation, Machine, Vendor};

const MEMORY_MIB: usize = 2048;

impl Machine {
    /// Whether CPUID must reach as far as the leaves that tell dies or kinds of core apart, or
    /// describe the branch records.
    fn has_late_leaves(&self) -> bool {
        let mut pmus = (0..self.cpu_count()).filter_map(|cpu| self.pmu_of(cpu));
        self.cpu.dies > 1
            || pmus
                .any(|pmu| pmu.extended_leaf || pmu.core_type != 0 || pmu.has_architectural_lbr())
    }

    fn node_mib(&self) -> usize {
        MEMORY_MIB / self.first_node(self.sockets.len())
    }

    pub(super) fn first_node(&self, socket: usize) -> usize {
        socket / self.cpu.dies_per_node() * self.cpu.clusters
    }

    /// The nodes' memory lies end to end from address 0.
    pub(crate) fn socket_of_memory(&self, physical: u64) -> Option<usize> {
        let socket = (physical >> 20) as usize / self.node_mib() / self.cpu.clusters
            * self.cpu.dies_per_node();
        (socket < self.sockets.len()).then_some(socket)
    }

    /// QEMU's arguments for this machine.
    pub fn qemu_arguments(&self) -> Vec<String> {
        let cpu = &self.cpu;
        let sockets = self.sockets.len();
        let vendor = match cpu.vendor {
            Vendor::Amd if self.has_chiplets() => "AuthenticAMD,xlevel=0x80000026,+svm,+npt",
            Vendor::Amd => "AuthenticAMD,xlevel=0x80000022,+svm,+npt",
            Vendor::Hygon => "HygonGenuine,xlevel=0x80000022,+svm,+npt",
            // Its free-running counters are at 32 TiB.
            Vendor::Intel if cpu.uncore == Some(Generation::Dmr) => {
                "GenuineIntel,-svm,level=0x23,phys-bits=46"
            }
            Vendor::Intel if self.has_late_leaves() => "GenuineIntel,-svm,level=0x23",
            Vendor::Intel => "GenuineIntel,-svm",
        };
        let (nodes, node_mib) = (self.first_node(sockets), self.node_mib());
        // With the hypervisor bit, the kernel's uncore driver would not load.
        let features = self
            .features()
            .fold("-hypervisor".to_owned(), |list, name| list + ",+" + name);

        let mut arguments = Vec::new();
        let mut add = |option: &str, value: String| arguments.extend([option.to_owned(), value]);
        add(
            "-cpu",
            format!(
                "qemu64,{features},vendor={vendor},family={},model={},stepping={},x2apic={},\
                 model-id={}",
                cpu.family,
                cpu.model,
                cpu.stepping,
                if cpu.x2apic { "on" } else { "off" },
                // QEMU splits this option at every comma, and has no way to quote one.
                cpu.name.replace(',', " "),
            ),
        );
        add(
            "-smp",
            format!(
                "sockets={},dies={},cores={},threads={}",
                sockets / cpu.dies,
                cpu.dies,
                cpu.cores,
                self.threads()
            ),
        );
        add("-m", format!("{}M", node_mib * nodes));
        for n in 0..nodes {
            add(
                "-object",
                format!("memory-backend-ram,id=ram{n},size={node_mib}M"),
            );
            add("-numa", format!("node,nodeid={n},memdev=ram{n}"));
        }
        for (socket, core) in (0..sockets * cpu.cores).map(|n| (n / cpu.cores, n % cpu.cores)) {
            let node = self.first_node(socket) + core / (cpu.cores / cpu.clusters);
            let place = match cpu.dies {
                1 => socket.to_string(),
                dies => format!("{},die-id={}", socket / dies, socket % dies),
            };
            add(
                "-numa",
                format!("cpu,node-id={node},socket-id={place},core-id={core}"),
            );
        }
        if cpu.uncore.is_some_and(Generation::has_tables) {
            // Its memory holds the discovery tables.
            add("-device", "pc-testdev".to_owned());
        }
        if cpu.uncore.is_some() {
            add("-smbios", format!("type=17,speed={}", cpu.memory_speed()));
        }
        if cpu.optane {
            // Firmware has this table for persistent memory. An empty one gives the guest none to use.
            add("-acpitable", "sig=NFIT,data=/dev/null".to_owned());
        }
        if cpu.x2apic {
            // Linux leaves x2APIC mode off unless interrupts can be remapped.
            add("-device", "intel-iommu,intremap=on,eim=on".to_owned());
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use crate::machine::shipped;

    #[test]
    fn a_name_cannot_add_options() {
        let mut machine = shipped("zen4");
        machine.cpu.name = "x,+hypervisor".to_owned();
        assert!(machine.qemu_arguments()[1].ends_with(",model-id=x +hypervisor"));
    }
}
