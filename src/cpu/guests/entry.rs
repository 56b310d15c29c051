// SPDX-License-Identifier: GPL-2.0

//! What a CPU does as it enters a guest and leaves it.

use crate::cpu::{hw::Vendor, state::Cpu};

impl<V: Vendor> Cpu<'_, V> {
    /// KVM switches only the built-in driver's registers round a guest. PEBS would write into the
    /// guest's memory, and the guest's branches would pass for the host's. So both stop meanwhile.
    pub(in crate::cpu) fn enter_guest(&self) {
        self.recorder().pause_branches();
        for (counter, event) in self.events(self.bank().running()) {
            if event.data().recording.is_precise() {
                self.stop(&event);
                self.recorder().note_paused(counter);
            }
        }
    }

    /// Undoes [`Self::enter_guest`].
    pub(in crate::cpu) fn leave_guest(&self) {
        let paused = self.recorder().take_paused() - self.bank().running();
        self.events(paused)
            .for_each(|(_, event)| self.start(&event));
        self.recorder().settle();
    }
}
