//! The settings that say how a session reads.

use std::time::Duration;

use crate::error::{Result, invalid};

pub(crate) const EXTERNAL_READ: &str = "tidb_enable_external_ts_read";
/// Ten years: longer than any history, and far from overflowing a time.
const MAX_SECONDS: f64 = 315_360_000.0;

/// Name, default and description.
pub(super) const SETTINGS: &[(&str, &str, &str)] = &[
    (
        "fresh_read_timeout",
        "10",
        "Seconds that a read waits for a mirror to catch up with its source",
    ),
    (
        "stale_read_grain",
        "5",
        "Seconds of changes before its time that a read of a mirror's past may miss",
    ),
    (
        EXTERNAL_READ,
        "0",
        "Read at the global tidb_external_ts, and refuse writes",
    ),
    (
        "tidb_read_staleness",
        "0",
        "With -5, read the newest data that needs no waiting, at most 5 seconds old",
    ),
];

#[derive(Clone)]
pub(crate) struct ReadSettings {
    pub timeout: Duration,
    pub grain: Duration,
    pub staleness_us: Option<i64>,
    /// `None` follows the global value.
    pub reads_external: Option<bool>,
}

impl Default for ReadSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            grain: Duration::from_secs(5),
            staleness_us: None,
            reads_external: None,
        }
    }
}

impl ReadSettings {
    /// Gives the value as it is shown, or `None` if the setting is not one of these.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<Option<String>> {
        let seconds = |sign: f64, expected: &str| {
            let parsed = value.trim().parse().map(|seconds: f64| seconds * sign);
            let valid = parsed
                .ok()
                .filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
            valid
                .map(|seconds| Duration::from_secs_f64(seconds.abs()))
                .ok_or_else(|| invalid(format!("{name} must be {expected}, not '{value}'")))
        };
        match name {
            "fresh_read_timeout" => match seconds(1.0, "a number of seconds")? {
                Duration::ZERO => return Err(invalid(format!("{name} must be more than 0"))),
                timeout => self.timeout = timeout,
            },
            "stale_read_grain" => self.grain = seconds(1.0, "a number of seconds")?,
            "tidb_read_staleness" if value.is_empty() => {
                self.staleness_us = None;
                return Ok(Some("0".to_owned()));
            }
            "tidb_read_staleness" => {
                let back = seconds(-1.0, "0 or a negative number of seconds, such as -5")?;
                self.staleness_us = (!back.is_zero()).then_some(back.as_micros() as i64);
            }
            EXTERNAL_READ => {
                let is_on = parse_external_read(value)?;
                self.reads_external = Some(is_on);
                return Ok(Some(u8::from(is_on).to_string()));
            }
            "tidb_external_ts" => {
                return Err(invalid(format!(
                    "{name} is shared by all connections; write SET GLOBAL {name}"
                )));
            }
            "tidb_current_ts" => return Err(invalid(format!("{name} can only be read"))),
            _ => return Ok(None),
        }
        Ok(Some(value.to_owned()))
    }
}

pub(crate) fn parse_external_read(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "1" | "true" | "on" => Ok(true),
        "0" | "false" | "off" => Ok(false),
        _ => Err(invalid(format!(
            "{EXTERNAL_READ} must be ON or OFF, not '{value}'"
        ))),
    }
}
