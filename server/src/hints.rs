//! Errors that name one of the server's options. The front end spells the name.

use std::fmt::Display;
use std::path::Path;

use upfuse_storage::error::Mention;
use upfuse_storage::{Error, ErrorKind};

pub(crate) trait WithOption {
    /// Appends the name of an option to the message.
    fn with_option(self, name: &'static str) -> Self;
}

impl WithOption for Error {
    fn with_option(self, name: &'static str) -> Self {
        self.with_mention(Mention::option(name, &[]), name)
    }
}

pub(crate) fn unusable_path(option: &'static str, path: &Path, cause: &dyn Display) -> Error {
    Error::new(ErrorKind::Invalid, "cannot use ")
        .with_option(option)
        .with_text(format_args!(" {}: {cause}", path.display()))
}
