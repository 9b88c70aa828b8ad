//! Waiting for a condition that another task brings about.

use tokio::sync::Notify;

/// Waits until `holds`, looking again each time that `changed` notifies its waiters.
pub(super) async fn wait_until(changed: &Notify, holds: impl Fn() -> bool) {
    loop {
        let change = changed.notified();
        if holds() {
            return;
        }
        change.await;
    }
}
