//! Admission control: a front end may limit how many queries compute at once.

use async_trait::async_trait;

/// Decides when the queries of one statement may compute.
#[async_trait]
pub trait AdmissionControl: Send + Sync {
    /// Waits until a query may run. While an exclusive permit is held, no other query runs.
    async fn acquire(&self, is_exclusive: bool) -> Box<dyn Permit>;

    /// Marks the statement as waiting for a mirror's source, until the result is dropped.
    fn waiting_for_source(&self) -> Box<dyn Send>;
}

/// An admission permit, released on drop.
pub trait Permit: Send + Sync {
    /// Whether another query has run while this permit was held.
    fn was_shared(&self) -> bool;
}
