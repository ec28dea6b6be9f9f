//! Spells the options that errors mention as the command's flags.

use upfuse::Error;
use upfuse_storage::error::Mention;

/// The flag that does the same as a setting of SQL. Only `upfuse replace` has these.
fn flag_for_setting(mention: &Mention) -> Option<String> {
    let Mention::Option { name, values } = mention else {
        return None;
    };
    match (*name, values.first().map(String::as_str)) {
        ("input_allow_late", _) => Some(flag("allow_late")),
        ("replace_duplicate_keys", _) => Some(flag("last_wins")),
        ("replace_missing_values", Some("keep")) => Some(flag("update_only_given")),
        ("replace_missing_values", _) => Some(flag("reset_missing")),
        _ => None,
    }
}

pub(super) fn with_flags(error: Error) -> Error {
    error.reworded(|mention, _| match mention {
        Mention::Option { name, values } if flag_for_setting(mention).is_none() => {
            Some(spell(name, values))
        }
        _ => None,
    })
}

/// `upfuse replace` has no SET, so advice to use one names the flag that does the same.
pub(super) fn with_flag_for_setting(error: Error) -> Error {
    error.reworded(|mention, _| flag_for_setting(mention))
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
