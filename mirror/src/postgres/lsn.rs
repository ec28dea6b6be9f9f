//! Places in the write-ahead log, and which transactions a query could see.

use std::fmt;
use std::str::FromStr;

use crate::source::Position;

/// A log sequence number, which prints as PostgreSQL's does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Lsn(pub u64);

impl Lsn {
    pub fn position(self) -> Position {
        Position {
            order: self.0,
            text: self.to_string(),
            resume: String::new(),
        }
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (high, low) = text.split_once('/').ok_or(())?;
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).or(Err(()));
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

/// What `pg_current_snapshot()` tells. Ids are cut to the 32 bits that the log uses.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Visibility {
    first_unseen: u32,
    running: Vec<u32>,
}

impl Visibility {
    /// Whether the query saw the effects of a transaction that the log shows as committed.
    pub fn sees(&self, transaction: u32) -> bool {
        precedes(transaction, self.first_unseen) && !self.running.contains(&transaction)
    }

    /// Whether the query saw all that `other` saw.
    pub fn covers(&self, other: &Self) -> bool {
        !precedes(self.first_unseen, other.first_unseen)
            && !self.running.iter().any(|&id| other.sees(id))
    }
}

/// Whether one transaction got its id before another.
pub(super) fn precedes(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}

impl FromStr for Visibility {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let id = |digits: &str| digits.parse::<u64>().map(|id| id as u32).or(Err(()));
        let mut parts = text.split(':').skip(1);
        let first_unseen = id(parts.next().ok_or(())?)?;
        let running = parts.next().ok_or(())?.split_terminator(',');
        Ok(Self {
            first_unseen,
            running: running.map(id).collect::<Result<_, ()>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_position_prints_as_it_was_read() {
        assert_eq!("1A/B0".parse(), Ok(Lsn(0x1A_0000_00B0)));
        assert_eq!(Lsn(0x1A_0000_00B0).to_string(), "1A/B0");
        assert_eq!("1A".parse::<Lsn>(), Err(()));
    }

    #[test]
    fn a_later_query_covers_an_earlier_one_and_not_the_other_way() {
        let seen = ["5:8:5,6", "5:8:5", "5:10:5,8", "10:10:"].map(|it| it.parse().unwrap());
        for (i, one) in seen.iter().enumerate() {
            for (j, other) in seen.iter().enumerate() {
                assert_eq!(Visibility::covers(one, other), i >= j, "{i} {j}");
            }
        }
    }

    #[test]
    fn visibility_holds_where_transaction_ids_wrap_around() {
        let seen: Visibility = "4294967290:4294967306:4294967290,4294967300"
            .parse()
            .unwrap();
        let ids = [4294967289, 4294967290, 4294967295, 3, 4, 9, 10, 11];
        let expected = [true, false, true, true, false, true, false, false];
        assert_eq!(ids.map(|id| seen.sees(id)), expected);
        assert!("7:7:".parse::<Visibility>().unwrap().sees(6));
    }
}
