//! Messages on standard error.

use std::io::{self, Write};

use upfuse_formats::output::escape_controls;

use upfuse::Error;

use super::hints::with_flags;

/// Prints lines that may quote users' text. A closed standard error is no reason to fail.
pub(super) fn say(lines: &str) {
    let text: String = super::passwords::hidden(lines)
        .split('\n')
        .flat_map(|line| [escape_controls(line), "\n".into()])
        .collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn print_error(error: Error) {
    say(&format!("error: {}", with_flags(error)));
}
