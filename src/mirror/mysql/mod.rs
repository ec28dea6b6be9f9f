//! MySQL and MariaDB as a mirror's source.

use std::sync::Arc;

use upfuse_storage::engine::Cancel;
use upfuse_storage::{Error, ErrorKind};

use super::source::{Endpoint, Result, Selection, Source};

pub(super) fn open(_: Endpoint, _: Selection, _: Cancel) -> Result<Arc<dyn Source>> {
    Err(Error::new(ErrorKind::Unsupported, "MySQL cannot be mirrored yet").into())
}
