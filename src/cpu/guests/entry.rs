// SPDX-License-Identifier: GPL-2.0

//! What a CPU does as it enters a guest and leaves it.

use crate::cpu::{hw::Vendor, state::Cpu};

impl<V: Vendor> Cpu<'_, V> {
    /// KVM switches only the built-in driver's registers round a guest. PEBS would write into the
    /// guest's memory, and the guest's branches would pass for the host's. So both stop meanwhile.
    pub(in crate::cpu) fn enter_guest(&self) {
        if self.recorder().is_active() {
            self.freeze_and_end_batch();
            self.recorder().pause_branches();
            for (counter, event) in self.events(self.bank().running()) {
                if event.data().recording.is_precise() {
                    self.stop(&event);
                    self.recorder().note_paused(counter);
                }
            }
        }
        // Last, and first on the way out, so that a guest's counter has as little as can be of the host.
        self.bank().set_in_guest(true);
    }

    /// Undoes [`Self::enter_guest`], if that has been done.
    pub(in crate::cpu) fn leave_guest(&self) {
        self.bank().set_in_guest(false);
        let paused = self.recorder().take_paused() - self.bank().running();
        self.events(paused)
            .for_each(|(_, event)| self.start(&event));
        if !paused.is_empty() {
            self.tie_groups();
        }
        self.recorder().settle();
    }
}
