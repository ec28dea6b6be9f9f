//! Spells the options that errors mention as the command's flags.

use upfuse::Error;
use upfuse_storage::error::Mention;

/// A setting of SQL, which only `upfuse replace` has a flag for.
const DUPLICATE_KEYS: &str = "replace_duplicate_keys";

pub(super) fn with_flags(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, values } if *name != DUPLICATE_KEYS => Some(spell(name, values)),
        _ => None,
    })
}

/// `upfuse replace` has no SET, so advice to use one names the flag that does the same.
pub(super) fn with_flag_for_setting(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, .. } if *name == DUPLICATE_KEYS => Some(flag("last_wins")),
        _ => None,
    })
}

pub(super) fn flag(option: &str) -> String {
    format!("--{}", option.replace('_', "-"))
}

fn spell(option: &str, values: &[String]) -> String {
    let flag = flag(option);
    let with_value = |value: &String| match value.as_str() {
        // A shell would expand a lone star.
        "*" => format!("{flag} '*'"),
        value => format!("{flag} {value}"),
    };
    match values {
        [] => flag,
        _ => Vec::from_iter(values.iter().map(with_value)).join(" or "),
    }
}
