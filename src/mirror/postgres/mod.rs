//! PostgreSQL as a source.

use std::sync::Arc;

use upfuse_storage::engine::Cancel;
use upfuse_storage::{Error, ErrorKind};

use super::source::{Endpoint, Result, Selection, Source};

/// Connects only when a call needs the server.
pub(super) fn open(
    _endpoint: Endpoint,
    _selection: Selection,
    _cancel: Cancel,
) -> Result<Arc<dyn Source>> {
    Err(Error::new(ErrorKind::Unsupported, "PostgreSQL cannot be mirrored yet").into())
}
