//! Spells the options that errors mention as the command's flags.

use upfuse::Error;
use upfuse::report::option_for_setting;
use upfuse_storage::error::Mention;

pub(super) fn with_flags(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, values } if option_for_setting(mention).is_none() => {
            Some(spell(name, values))
        }
        _ => None,
    })
}

/// `upfuse replace` has no SET, so advice to use one names the flag that does the same.
pub(super) fn with_flag_for_setting(error: Error) -> Error {
    error.reworded(|mention, _| option_for_setting(mention).map(flag))
}

/// A note of the file reader, with the flag that overrides what it tells of.
pub(super) fn note_text(note: &str, option: Option<&str>) -> String {
    let hint = option.map(|option| format!(" ({} overrides)", flag(option)));
    format!("note: {note}{}", hint.unwrap_or_default())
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
