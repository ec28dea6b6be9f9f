//! Global transaction ids, which name a transaction alike on a server and all its replicas.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The server that first ran a transaction, and the tag that its client chose.
pub(super) type Origin = ([u8; 16], String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Gtid {
    MySql(Origin, u64),
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

/// All transactions up to some point. Only one of its two parts is ever in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Gtids {
    /// MySQL's: ascending ranges that neither overlap nor touch. Each includes its end.
    ranges: BTreeMap<Origin, Vec<(u64, u64)>>,
    /// MariaDB's: the last number, by domain and server. A position has one server to a domain.
    latest: BTreeMap<(u32, u32), u64>,
}

impl Gtids {
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for group in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            if let [domain, server, number] = group.split('-').collect::<Vec<_>>()[..] {
                let writer = (domain.parse().ok()?, server.parse().ok()?);
                set.latest.insert(writer, number.parse().ok()?);
                continue;
            }
            let mut parts = group.split(':');
            let server = Uuid::try_parse(parts.next()?).ok()?.into_bytes();
            let mut tag = "";
            for part in parts {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = part;
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                set.add_range(
                    (server, tag.into()),
                    first.parse().ok()?,
                    last.parse().ok()?,
                );
            }
        }
        Some(set)
    }

    /// On MariaDB, gives the one that was the last of its domain.
    pub fn add(&mut self, gtid: &Gtid) -> Option<Gtid> {
        match *gtid {
            Gtid::MySql(ref origin, number) => {
                self.add_range(origin.clone(), number, number);
                None
            }
            Gtid::MariaDb {
                domain,
                server,
                number,
            } => {
                let earlier = self.take_domain(domain);
                self.latest.insert((domain, server), number);
                earlier
            }
        }
    }

    /// On MariaDB this leaves nothing of its domain.
    pub fn remove(&mut self, gtid: &Gtid) {
        match *gtid {
            Gtid::MySql(ref origin, number) => {
                for (first, last) in self.ranges.remove(origin).unwrap_or_default() {
                    let below = (first, last.min(number.saturating_sub(1)));
                    let above = (first.max(number.saturating_add(1)), last);
                    for (first, last) in [below, above].into_iter().filter(|it| it.0 <= it.1) {
                        self.add_range(origin.clone(), first, last);
                    }
                }
            }
            Gtid::MariaDb { domain, .. } => drop(self.take_domain(domain)),
        }
    }

    fn take_domain(&mut self, domain: u32) -> Option<Gtid> {
        let (&(_, server), _) = self.latest.range((domain, 0)..=(domain, u32::MAX)).next()?;
        let number = self.latest.remove(&(domain, server))?;
        Some(Gtid::MariaDb {
            domain,
            server,
            number,
        })
    }

    /// Adds those of another of MySQL's sets.
    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in &other.ranges {
            for &(first, last) in ranges {
                self.add_range(origin.clone(), first, last);
            }
        }
    }

    fn add_range(&mut self, origin: Origin, first: u64, last: u64) {
        let ranges = self.ranges.entry(origin).or_default();
        let start = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let end = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        let touched = ranges.drain(start..end.max(start));
        let merged = touched.fold((first, last), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        ranges.insert(start, merged);
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.latest.is_empty()
    }

    pub fn is_of_mysql(&self) -> bool {
        !self.ranges.is_empty()
    }

    pub fn includes(&self, other: &Self) -> bool {
        let has_ranges = |(origin, ranges): (_, &Vec<(u64, u64)>)| {
            let own = self.ranges.get(origin).map_or(&[][..], Vec::as_slice);
            (ranges.iter()).all(|range| own.iter().any(|own| own.0 <= range.0 && range.1 <= own.1))
        };
        let has_number = |(writer, number)| self.latest.get(writer) >= Some(number);
        other.ranges.iter().all(has_ranges) && other.latest.iter().all(has_number)
    }

    /// As MySQL's command that asks for the log takes it.
    pub fn encode(&self) -> Vec<u8> {
        let has_tags = self.ranges.keys().any(|(_, tag)| !tag.is_empty());
        let origins = self.ranges.len() as u64;
        let header = match has_tags {
            true => 1 << 56 | origins << 8 | 1,
            false => origins,
        };
        let mut bytes = header.to_le_bytes().to_vec();
        for ((server, tag), ranges) in &self.ranges {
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
        for (index, ((domain, server), number)) in self.latest.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            write!(f, "{comma}{domain}-{server}-{number}")?;
        }
        for (index, ((server, tag), ranges)) in self.ranges.iter().enumerate() {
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
    fn a_set_holds_and_prints_its_members() {
        for seed in seeds(7..8) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (Gtids::default(), BTreeSet::new());
            for _ in 0..600 {
                let tag = ["", "tag"][random.usize(..2)].to_string();
                let member = (([random.u8(..2); 16], tag), random.u64(1..40));
                let gtid = Gtid::MySql(member.0.clone(), member.1);
                let mut alone = Gtids::default();
                alone.add(&gtid);
                assert_eq!(set.includes(&alone), model.contains(&member));
                if random.u8(..3) == 0 {
                    set.remove(&gtid);
                    model.remove(&member);
                } else {
                    set.extend(&alone);
                    model.insert(member);
                }
                assert_eq!(Gtids::parse(&set.to_string()).as_ref(), Some(&set));
            }
        }
    }

    #[test]
    fn a_replica_that_went_on_without_a_transaction_does_not_include_it() {
        let parse = |text| Gtids::parse(text).unwrap();
        let gtid = |server, number| Gtid::MariaDb {
            domain: 0,
            server,
            number,
        };
        let mut position = parse("0-1-9,3-1-2");
        assert_eq!(position.add(&gtid(1, 10)), Some(gtid(1, 9)));
        assert!(parse("0-1-10,0-2-14,3-1-2").includes(&position));
        assert!(!parse("0-1-9,0-2-14,3-1-2").includes(&position));
        assert!(!parse("0-1-10").includes(&position));
        position.add(&gtid(2, 11));
        assert_eq!(position.to_string(), "0-2-11,3-1-2");
    }
}
