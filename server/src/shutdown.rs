//! The signal to stop taking new work.

use tokio::sync::watch;

/// Tells a server to drain and stop. Clones share the signal.
#[derive(Clone, Default)]
pub struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    /// Raises the signal.
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    /// Whether the signal has been raised.
    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn begun(&self) {
        // The channel cannot close while `self` holds its sender.
        let _ = self.0.subscribe().wait_for(|&has_begun| has_begun).await;
    }
}
