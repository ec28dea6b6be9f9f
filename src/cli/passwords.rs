//! Keeps the passwords of the command line out of messages, wherever they were put by mistake.

use std::ffi::OsString;
use std::sync::OnceLock;

/// Each part of an argument that holds a password, and what to show in its place.
static SECRETS: OnceLock<Vec<(String, &str)>> = OnceLock::new();

pub(super) fn remember(command_line: &[OsString]) {
    let arguments = command_line.iter().skip(1);
    let secrets = arguments.flat_map(|argument| secrets_in(&argument.to_string_lossy()));
    SECRETS.get_or_init(|| secrets.collect());
}

pub(super) fn hidden(text: &str) -> String {
    let hide = |text: String, (secret, mask): &(String, &str)| text.replace(secret, mask);
    let secrets = SECRETS.get().into_iter().flatten();
    secrets.fold(text.to_owned(), hide)
}

pub(super) fn hidden_in(command_line: &[OsString]) -> impl Iterator<Item = String> {
    (command_line.iter()).map(|argument| hidden(&argument.to_string_lossy()))
}

/// A password may hold any character, so that of a URL runs up to the last `@`.
fn secrets_in(argument: &str) -> Vec<(String, &'static str)> {
    let rest = argument
        .split_once("://")
        .map_or(argument, |(_, rest)| rest);
    let login = rest
        .rsplit_once('@')
        .and_then(|(login, _)| login.split_once(':'));
    // SQL may have these characters too.
    let start = argument.split("://").next().unwrap_or_default();
    let login = login.filter(|_| !start.contains(char::is_whitespace));
    let in_url = login.map(|(_, password)| (format!(":{password}@"), ":***@"));
    let lower = argument.to_ascii_lowercase();
    let named = lower.match_indices("password=").map(|(at, _)| {
        let pair = argument[at..].split(['&', ' ']).next();
        (pair.unwrap_or_default().to_owned(), "password=***")
    });
    in_url.into_iter().chain(named).collect()
}
