//! Spells the options that errors mention as the command's flags.

use upfuse::Error;
use upfuse_storage::error::Mention;

pub(super) fn with_flags(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, values } if values.is_empty() => Some(flag(name)),
        Mention::Option { name, values } => {
            // A shell would expand a lone star.
            let with_value = |value: &String| match value.as_str() {
                "*" => format!("{} '*'", flag(name)),
                value => format!("{} {value}", flag(name)),
            };
            Some(
                values
                    .iter()
                    .map(with_value)
                    .collect::<Vec<_>>()
                    .join(" or "),
            )
        }
        _ => None,
    })
}

pub(super) fn flag(option: &str) -> String {
    format!("--{}", option.replace('_', "-"))
}
