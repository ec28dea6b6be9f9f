//! Brings an operand into the form that a kernel takes.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, cast};

use crate::error::{Failure, Result, invalid};
use crate::functions::time::convert::{self, Target};
use crate::functions::time::{
    COUNT, Clock, DURATION, Excess, INTERVAL, Skipped, TIME, Unit, is_date,
};
use crate::functions::type_name;
use crate::semantics::Typing;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Date,
    Timestamp,
    Time,
    Interval,
    /// The interval between two times.
    Duration,
    Text,
    Number,
    Null,
    Other,
}

impl Kind {
    pub(super) fn of(found: &DataType) -> Self {
        match found {
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(..) => Self::Timestamp,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Interval(_) => Self::Interval,
            DataType::Duration(_) => Self::Duration,
            DataType::Null => Self::Null,
            _ if found.is_string() => Self::Text,
            _ if found.is_numeric() => Self::Number,
            _ => Self::Other,
        }
    }
}

pub(super) fn exactly<const N: usize>(args: Vec<Expr>) -> Result<[Expr; N]> {
    (args.try_into()).map_err(|_| invalid(format!("expected {N} arguments")))
}

impl Typing<'_> {
    pub(super) fn clock(&self) -> Clock {
        Clock::new(self.zone)
    }

    pub(super) fn kind_of(&self, value: &Expr) -> Result<Kind> {
        Ok(Kind::of(&self.type_of(value)?))
    }

    /// The value in the one type that we have for its kind.
    pub(super) fn plain(&self, value: Expr) -> Result<(Expr, Kind)> {
        let found = self.type_of(&value)?;
        let kind = Kind::of(&found);
        let ours = match (&found, kind) {
            (DataType::Timestamp(_, zone), _) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            (_, Kind::Date) => DataType::Date32,
            (_, Kind::Time) => TIME,
            (_, Kind::Interval) => INTERVAL,
            (_, Kind::Duration) => DURATION,
            (_, Kind::Text) => return Ok((self.text(value)?, kind)),
            _ => return Ok((value, kind)),
        };
        let is_labelled = kind != Kind::Timestamp || ours == self.timestamp();
        let value = if ours == found {
            value
        } else {
            cast(value, ours)
        };
        Ok(match is_labelled {
            true => (value, kind),
            false => (convert::relabel(&self.timestamp()).call(vec![value]), kind),
        })
    }

    fn not_a_moment(&self, value: &Expr) -> Failure {
        match self.type_of(value) {
            Ok(found) if found.is_numeric() => invalid(
                "expected a date or a timestamp, not a number; write it in quotes, or use to_timestamp(seconds)",
            ),
            Ok(found) => invalid(format!(
                "expected a date or a timestamp, not {}",
                type_name(&found)
            )),
            Err(failure) => failure,
        }
    }

    /// What a cast does with more than six digits of a second.
    pub(super) fn excess(&self) -> Excess {
        match self.is_mysql() {
            true => Excess::Rounded,
            false => Excess::Cut,
        }
    }

    /// A date or a timestamp. Constant text is the one that it spells, and other text a timestamp.
    pub(super) fn moment(&self, value: Expr) -> Result<(Expr, Kind)> {
        match self.plain(value)? {
            moment @ (_, Kind::Date | Kind::Timestamp) => Ok(moment),
            (text, Kind::Text) if self.constant_text(&text).is_some_and(|text| is_date(&text)) => {
                Ok((self.convert(text, &DataType::Date32)?, Kind::Date))
            }
            (value, Kind::Text | Kind::Null) => {
                Ok((self.convert(value, &self.timestamp())?, Kind::Timestamp))
            }
            (other, _) => Err(self.not_a_moment(&other)),
        }
    }

    pub(super) fn instant(&self, value: Expr) -> Result<Expr> {
        self.convert(self.moment(value)?.0, &self.timestamp())
    }

    /// The wall time of a date, a timestamp or text. In UTC, a timestamp is its own.
    pub(crate) fn wall(&self, value: Expr) -> Result<Expr> {
        let (value, kind) = self.plain(value)?;
        let function = match kind {
            Kind::Null => return self.convert(value, &DataType::Int64),
            Kind::Timestamp if self.zone.is_none() => return Ok(value),
            Kind::Timestamp => convert::wall_of_instant(&self.clock()),
            Kind::Date => convert::wall_of_date(),
            Kind::Text => convert::from_text(&self.clock(), Target::Wall, self.excess(), false),
            _ => return Err(self.not_a_moment(&value)),
        };
        Ok(function.call(vec![value]))
    }

    /// The same where only the time of day matters, so that a TIME will do.
    pub(super) fn wall_or_time(&self, value: Expr) -> Result<Expr> {
        match self.plain(value)? {
            (time, Kind::Time) => Ok(time),
            (text, Kind::Text) => {
                let read = convert::from_text(&self.clock(), Target::AnyWall, self.excess(), false);
                Ok(read.call(vec![text]))
            }
            (other, _) => self.wall(other),
        }
    }

    /// The timestamp that shows a wall time in this session.
    pub(super) fn showing(&self, wall: Expr) -> Expr {
        convert::instant_of_wall(&self.clock(), Skipped::Refused).call(vec![wall])
    }

    /// A number as a BIGINT, or as a [`COUNT`] if it may have a fraction.
    pub(super) fn count_of_units(&self, value: Expr) -> Result<Expr> {
        let value = self.number(value)?;
        if self.type_of(&value)?.is_integer() {
            return self.integer(value);
        }
        let constant = self.constant(&value).map(|_| self.integer(value.clone()));
        match constant {
            Some(Ok(whole)) if self.constant(&whole).is_some() => Ok(whole),
            _ => self.cast(value, &COUNT),
        }
    }

    pub(super) fn constant_text(&self, value: &Expr) -> Option<String> {
        Some(self.constant(value)?.try_as_str()??.to_owned())
    }

    /// The name of a unit or a part, in lower case.
    pub(super) fn unit_name(&self, unit: &Expr) -> Result<String> {
        let name = self.constant_text(unit);
        let name =
            name.ok_or_else(|| invalid("a unit of time must be a constant, such as 'day'"))?;
        Ok(name.trim_matches(['\'', '"']).to_lowercase())
    }

    pub(super) fn unit(&self, unit: &Expr) -> Result<Unit> {
        let name = self.unit_name(unit)?;
        Unit::named(&name).ok_or_else(|| {
            invalid(format!(
                "'{name:.60}' is not a unit of time; write one from microsecond to millennium"
            ))
        })
    }
}
