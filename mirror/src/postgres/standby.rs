//! Keeps the mirror from being taken for a synchronous standby.
//!
//! It confirms a position only once its own batch is durable, so commits would wait seconds for
//! it, and would then count as replicated to a server that cannot take over.

use std::sync::atomic::Ordering::Relaxed;

use super::Server;
use crate::source::{Result, invalid};

pub(super) const APPLICATION_NAME: &str = "upfuse";
pub(super) const WHAT: &str =
    "synchronous_standby_names matches the mirror, so the source's commits would wait for it";
pub(super) const FIX: &str = "ALTER SYSTEM SET synchronous_standby_names to the names of the \
                              real standbys, without * or upfuse, then SELECT pg_reload_conf()";

/// Whether this value of `synchronous_standby_names` matches the mirror.
pub(super) fn matches(setting: &str) -> bool {
    let is_ours = |name: &str| name == "*" || name.eq_ignore_ascii_case(APPLICATION_NAME);
    // A doubled quote is part of a name, and then that name is not ours.
    let setting = setting.replace("\"\"", "'");
    setting
        .split('"')
        .enumerate()
        .any(|(at, text)| match at % 2 {
            0 => (text.split(|c: char| c.is_whitespace() || "(),".contains(c))).any(is_ours),
            _ => is_ours(text),
        })
}

pub(super) fn note_setting(server: &Server, setting: &str) {
    // `verify` confirms nothing, and the server waits only for those that do.
    let applies = matches(setting) && server.attachment().is_owner;
    server.is_taken_for_standby.store(applies, Relaxed);
}

/// Fails if the setting matched when it was last read.
#[inline]
pub(super) fn check(server: &Server) -> Result<()> {
    match server.is_taken_for_standby.load(Relaxed) {
        true => Err(invalid(format!("{WHAT}\n  fix: {FIX}"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn only_a_star_or_the_mirrors_whole_name_matches() {
        for setting in [
            "*",
            "a, *",
            "ANY 1 (*)",
            "2(a,\"*\")",
            "FIRST 1 (a,UpFuse)",
            "\"upfuse\"",
        ] {
            assert!(matches(setting), "{setting}");
        }
        for setting in [
            "",
            "a",
            "upfuse_standby",
            "\"a *\"",
            "ANY 1 (\"x,upfuse\", \"a\"\"*\")",
        ] {
            assert!(!matches(setting), "{setting}");
        }
    }
}
