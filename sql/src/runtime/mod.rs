//! Where statements run, when they may, and how they are stopped.

mod admission;
mod executor;
mod interrupt;
mod limits;
mod thread_pool;

pub use admission::{AdmissionControl, Permit};
pub(crate) use executor::{on_own_thread, runtime};
pub(crate) use interrupt::Interrupt;
pub(crate) use limits::QueryLimits;
pub(crate) use thread_pool::blocking;
