//! The parts of a session and of a statement that a read depends on.

use std::sync::Arc;

use upfuse_storage::transaction::Transaction;

use crate::database_state::DatabaseState;
use crate::runtime::{AdmissionControl, Interrupt};
use crate::settings::Settings;

/// The session that reads.
pub(crate) struct Caller<'a> {
    pub database: &'a DatabaseState,
    pub settings: &'a Settings,
    pub interrupt: &'a Interrupt,
    pub admission: Option<&'a Arc<dyn AdmissionControl>>,
}

/// A statement of that session, once it runs in a transaction.
pub(crate) struct Reader<'a> {
    pub caller: Caller<'a>,
    pub transaction: &'a Transaction,
    pub started_us: i64,
}
