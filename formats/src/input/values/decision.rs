//! Decides a column's type and spelling from the evidence of all its values.
//!
//! A spelling is taken only when some value proves it. If none does, and it matters, that is
//! an error.

use upfuse_storage::{ColumnType, Result};

use super::evidence::{
    ALL_TYPES, BOOLEAN, CLOCK, Evidence, Example, MOMENT, NUMBER, Sign, spelled_as,
};
use super::{DateOrder, DecimalMark, Spelling};
use crate::input::options::option_hint;
use crate::input::{InputOptions, invalid};

/// What a decision may draw on besides the column itself.
pub(in crate::input) struct Setting<'a> {
    options: &'a InputOptions,
    /// Whether `1.234` may be a thousand. Elsewhere a lone point is a decimal point, as in all of
    /// computing.
    decimal_commas_likely: bool,
    locate: &'a dyn Fn(&Example) -> String,
}

impl<'a> Setting<'a> {
    pub fn new<'e>(
        options: &'a InputOptions,
        semicolons: bool,
        columns: impl Iterator<Item = &'e Evidence> + Clone,
        locate: &'a dyn Fn(&Example) -> String,
    ) -> Self {
        let proves = |sign| {
            columns
                .clone()
                .any(|column| column.ruled_out & NUMBER == 0 && column.example(sign).is_some())
        };
        let decimal_commas_likely =
            proves(Sign::OnlyComma) || semicolons && !proves(Sign::OnlyPoint);
        Self {
            options,
            decimal_commas_likely,
            locate,
        }
    }

    fn doubt(
        &self,
        column: &str,
        example: &Example,
        doubt: &str,
        option: &str,
        values: &[&str],
    ) -> upfuse_storage::Error {
        invalid(format!(
            "{}: {} in the column {column} {doubt}; settle it with {}",
            (self.locate)(example),
            example.text,
            option_hint(option, values)
        ))
    }

    fn conflict(&self, column: &str, examples: [&Example; 2], what: &str) -> upfuse_storage::Error {
        let [first, second] =
            examples.map(|example| format!("{} ({})", example.text, (self.locate)(example)));
        invalid(format!(
            "the column {column} mixes two {what}: {first} and {second}; mend the file, or keep \
             the column as text with {}",
            option_hint("text_columns", &[column])
        ))
    }
}

impl Evidence {
    /// The column's type, unless it is `known`, and its spelling.
    pub fn decide(
        &self,
        column: &str,
        known: Option<ColumnType>,
        setting: &Setting<'_>,
    ) -> Result<(ColumnType, Spelling)> {
        let options = setting.options;
        let mut spelling = Spelling {
            decimal_mark: options.decimal_mark.unwrap_or_default(),
            date_order: options.date_order,
            base_year: options.base_year,
            drop_nanoseconds: options.drop_nanoseconds,
        };
        let open = match &known {
            Some(known) => spelled_as(known),
            None if self.has_proof => ALL_TYPES & !self.ruled_out,
            None => 0,
        };
        let inferred = match open {
            NUMBER => {
                spelling.decimal_mark = self.decimal_mark(column, setting)?;
                self.needs[spelling.decimal_mark as usize].column_type()
            }
            MOMENT => {
                spelling.date_order = self.date_order(column, setting)?;
                if self.has_clock {
                    ColumnType::Timestamp
                } else {
                    ColumnType::Date
                }
            }
            BOOLEAN => ColumnType::Boolean,
            CLOCK => ColumnType::Time,
            _ if self.has_nested => ColumnType::Json,
            _ => ColumnType::String,
        };
        if let (None, ColumnType::String, Some(stray)) =
            (&known, &inferred, self.example(Sign::Stray))
        {
            options.note(&format!(
                "{}: the column {column} is read as text because of {}",
                (setting.locate)(stray),
                stray.text
            ));
        }
        Ok((known.unwrap_or(inferred), spelling))
    }

    fn decimal_mark(&self, column: &str, setting: &Setting<'_>) -> Result<DecimalMark> {
        if let Some(mark) = setting.options.decimal_mark {
            return Ok(mark);
        }
        let with_point = self
            .example(Sign::EitherWithPoint)
            .filter(|_| setting.decimal_commas_likely);
        match (
            self.example(Sign::OnlyPoint),
            self.example(Sign::OnlyComma),
            self.example(Sign::EitherWithComma).or(with_point),
        ) {
            (Some(point), Some(comma), _) => {
                Err(setting.conflict(column, [point, comma], "decimal marks"))
            }
            (None, Some(_), _) => Ok(DecimalMark::Comma),
            (None, None, Some(either)) => {
                let doubt = "is ambiguous: its separator may be a decimal mark or group \
                    thousands, and no other value tells";
                Err(setting.doubt(column, either, doubt, "decimal_mark", &["point", "comma"]))
            }
            _ => Ok(DecimalMark::Point),
        }
    }

    fn date_order(&self, column: &str, setting: &Setting<'_>) -> Result<Option<DateOrder>> {
        if let Some(example) = self.example(Sign::LacksCentury) {
            let doubt =
                "is ambiguous: its year has two digits, which need the earliest year they can mean";
            return Err(setting.doubt(column, example, doubt, "base_year", &["1950"]));
        }
        if setting.options.date_order.is_some() {
            return Ok(setting.options.date_order);
        }
        match (
            self.example(Sign::OnlyDayFirst),
            self.example(Sign::OnlyMonthFirst),
            self.example(Sign::EitherOrder),
        ) {
            (Some(day), Some(month), _) => {
                Err(setting.conflict(column, [day, month], "orders of day and month"))
            }
            (Some(_), None, _) => Ok(Some(DateOrder::DayFirst)),
            (None, Some(_), _) => Ok(Some(DateOrder::MonthFirst)),
            (None, None, Some(either)) => {
                let doubt =
                    "is ambiguous: the day or the month may come first, and no other value tells";
                Err(setting.doubt(column, either, doubt, "date_order", &["dmy", "mdy"]))
            }
            (None, None, None) => Ok(None),
        }
    }
}
