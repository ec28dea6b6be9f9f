//! How long history is kept, and how far expiry has come.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::util::MICROS_PER_SECOND;
use crate::{Error, Result};

/// The table option, and the start of a database's key among the catalog's properties.
pub(crate) const OPTION: &str = "retention";
pub(super) const PROPERTY: &str = "retention/";
/// How long expired history may gather before upkeep removes it.
pub(crate) const EXPIRY_INTERVAL_US: i64 = 3600 * MICROS_PER_SECOND;

const UNITS: [(&str, u64); 4] = [
    ("day", 86_400),
    ("hour", 3600),
    ("minute", 60),
    ("second", 1),
];

/// How long a state stays readable after a newer one has replaced it. Its text is like `30 days`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Retention(u64);

impl Retention {
    /// That of a table for which none is stored.
    pub const DEFAULT: Self = Self(86_400);

    /// Its length.
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }

    pub(crate) fn micros(self) -> i64 {
        i64::try_from(self.duration().as_micros()).unwrap_or(i64::MAX)
    }
}

impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let text = text.trim().to_ascii_lowercase();
            let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let unit = unit.trim_start();
            let unit = unit.strip_suffix('s').unwrap_or(unit);
            let (_, seconds) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
            count.parse::<u64>().ok()?.checked_mul(seconds).map(Self)
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "retention takes a whole number of days, hours, minutes or seconds, such as \
                 '30 days', not '{text}'"
            ))
        })
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut exact = UNITS
            .into_iter()
            .filter(|(_, unit)| self.0.is_multiple_of(*unit));
        let (name, seconds) = exact.next().unwrap_or(UNITS[3]);
        let count = self.0 / seconds;
        write!(f, "{count} {name}{}", if count == 1 { "" } else { "s" })
    }
}

/// What automatic expiry leaves in the catalog, so that no process repeats its work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExpiryProgress {
    /// When orphans were last searched for; 0 before the first step.
    pub searched_us: i64,
    /// For the tables of each retention, the commit before which their history is gone.
    pub reached: BTreeMap<Retention, u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_is_shown_in_its_largest_exact_unit() {
        let shown = |text: &str| text.parse::<Retention>().map(|it| it.to_string()).ok();
        assert_eq!(shown("720 HOURS").unwrap(), "30 days");
        assert_eq!(shown(" 1day ").unwrap(), "1 day");
        assert_eq!(shown("90 minutes").unwrap(), "90 minutes");
        for bad in [
            "",
            "30",
            "days",
            "-1 day",
            "1.5 days",
            "1 week",
            "é",
            "999999999999999999 days",
        ] {
            assert_eq!(shown(bad), None, "{bad}");
        }
    }
}
