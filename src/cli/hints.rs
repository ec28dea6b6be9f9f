//! Spells the options that errors mention as the command's flags.

use upfuse::Error;
use upfuse_storage::error::Mention;

pub(super) fn with_flags(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, .. } => Some(format!("--{}", name.replace('_', "-"))),
        _ => None,
    })
}
