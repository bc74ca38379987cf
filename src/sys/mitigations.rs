//! What the kernel says that it does against processor flaws, which largely decides what a system call costs.

use std::sync::LazyLock;

/// Whether each system call switches page tables, restricts speculation or clears buffers, and so costs several times more.
#[inline]
pub(crate) fn slow_down_system_calls() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let says = |(flaw, words): (&str, &str)| {
            let status = std::fs::read_to_string(format!("/sys/devices/system/cpu/vulnerabilities/{flaw}"));
            status.is_ok_and(|status| status.contains(words))
        };
        [("meltdown", "PTI"), ("spectre_v2", "Mitigation: IBRS"), ("mds", "Clear CPU buffers")].into_iter().any(says)
    });
    *ANSWER
}
