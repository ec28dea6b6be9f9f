//! Sets of MySQL's global transaction ids.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The server that first ran a transaction, and the tag that its client chose.
pub(super) type Origin = ([u8; 16], String);

/// Per origin, ascending ranges of numbers that neither overlap nor touch. Each includes its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Gtids(BTreeMap<Origin, Vec<(u64, u64)>>);

impl Gtids {
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for group in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let mut parts = group.split(':');
            let server = Uuid::try_parse(parts.next()?).ok()?.into_bytes();
            let mut tag = "";
            for part in parts {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = part;
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                set.add(
                    (server, tag.into()),
                    first.parse().ok()?,
                    last.parse().ok()?,
                );
            }
        }
        Some(set)
    }

    pub fn add(&mut self, origin: Origin, first: u64, last: u64) {
        let ranges = self.0.entry(origin).or_default();
        let start = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let end = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        let touched = ranges.drain(start..end.max(start));
        let merged = touched.fold((first, last), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        ranges.insert(start, merged);
    }

    pub fn count(&self) -> u64 {
        let sizes = self.0.values().flatten();
        let sizes = sizes.map(|&(first, last)| last.saturating_add(1).saturating_sub(first));
        sizes.fold(0, u64::saturating_add)
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|(origin, ranges)| {
            let own = self.0.get(origin).map_or(&[][..], Vec::as_slice);
            (ranges.iter()).all(|range| own.iter().any(|own| own.0 <= range.0 && range.1 <= own.1))
        })
    }

    /// As the command that asks for the log takes it.
    pub fn encode(&self) -> Vec<u8> {
        let has_tags = self.0.keys().any(|(_, tag)| !tag.is_empty());
        let origins = self.0.len() as u64;
        let header = match has_tags {
            true => 1 << 56 | origins << 8 | 1,
            false => origins,
        };
        let mut bytes = header.to_le_bytes().to_vec();
        for ((server, tag), ranges) in &self.0 {
            bytes.extend(server);
            if has_tags {
                bytes.push((tag.len() as u8) << 1);
                bytes.extend(tag.as_bytes());
            }
            bytes.extend((ranges.len() as u64).to_le_bytes());
            for (first, last) in ranges {
                bytes.extend(first.to_le_bytes());
                bytes.extend(last.saturating_add(1).to_le_bytes());
            }
        }
        bytes
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((server, tag), ranges)) in self.0.iter().enumerate() {
            write!(
                f,
                "{}{}",
                if index > 0 { "," } else { "" },
                Uuid::from_bytes(*server)
            )?;
            if !tag.is_empty() {
                write!(f, ":{tag}")?;
            }
            for (first, last) in ranges {
                match first == last {
                    true => write!(f, ":{first}")?,
                    false => write!(f, ":{first}-{last}")?,
                }
            }
        }
        Ok(())
    }
}

impl From<Gtids> for String {
    fn from(set: Gtids) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for Gtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a set of GTIDs")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use upfuse_storage::testing::seeds;

    use super::*;

    #[test]
    fn a_set_counts_and_prints_like_its_members() {
        for seed in seeds(7..8) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (Gtids::default(), BTreeSet::new());
            for _ in 0..300 {
                let before = set.clone();
                let origin = (
                    [random.u8(..2); 16],
                    ["", "tag"][random.usize(..2)].to_string(),
                );
                let first = random.u64(1..200);
                let last = first + random.u64(..4);
                set.add(origin.clone(), first, last);
                model.extend((first..=last).map(|number| (origin.clone(), number)));
                assert_eq!(set.count(), model.len() as u64);
                assert!(set.includes(&before));
                assert_eq!(before.includes(&set), before.count() == set.count());
                assert_eq!(Gtids::parse(&set.to_string()).as_ref(), Some(&set));
            }
        }
    }
}
