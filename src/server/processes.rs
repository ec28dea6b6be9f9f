//! The open MySQL connections, for SHOW PROCESSLIST and KILL.

#[derive(Default)]
pub(super) struct Processes {}
