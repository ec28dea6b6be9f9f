//! Decides a column's type and notation from the evidence of all its values.
//!
//! A notation is taken only when some value proves it. If none does, and it matters, reading
//! the column is an error.

use upfuse_storage::{ColumnType, Result};

use super::evidence::{
    ALL_TYPES, BOOLEAN, Clue, DATETIME, Evidence, Example, NUMBER, TIME, notation_of,
};
use super::{DateOrder, DecimalMark, Notation};
use crate::input::hints::WithOption;
use crate::input::{InputOptions, invalid};

/// What a decision may draw on besides the column itself.
pub(in crate::input) struct DecisionContext<'a> {
    options: &'a InputOptions,
    /// Whether `1.234` may be a thousand. Elsewhere a lone point is a decimal point, as in all of
    /// computing.
    decimal_commas_likely: bool,
    locate: &'a dyn Fn(&Example) -> String,
}

impl<'a> DecisionContext<'a> {
    pub fn new<'e>(
        options: &'a InputOptions,
        semicolons: bool,
        columns: impl Iterator<Item = &'e Evidence> + Clone,
        locate: &'a dyn Fn(&Example) -> String,
    ) -> Self {
        let proves = |clue| {
            columns
                .clone()
                .any(|column| column.ruled_out & NUMBER == 0 && column.example(clue).is_some())
        };
        let decimal_commas_likely =
            proves(Clue::OnlyComma) || semicolons && !proves(Clue::OnlyPoint);
        Self {
            options,
            decimal_commas_likely,
            locate,
        }
    }

    fn ambiguity(
        &self,
        column: &str,
        example: &Example,
        ambiguity: &str,
        option: &'static str,
        values: &[&str],
    ) -> upfuse_storage::Error {
        invalid(format!(
            "{}: {} in the column {column} {ambiguity}; settle it with ",
            (self.locate)(example),
            example.text
        ))
        .with_option(option, values)
    }

    fn conflict(&self, column: &str, examples: [&Example; 2], what: &str) -> upfuse_storage::Error {
        let [first, second] =
            examples.map(|example| format!("{} ({})", example.text, (self.locate)(example)));
        invalid(format!(
            "the column {column} mixes two {what}: {first} and {second}; mend the file, or keep \
             the column as text with "
        ))
        .with_option("text_columns", &[column])
    }
}

impl Evidence {
    /// The column's type, unless it is `known`, and its notation.
    pub fn decide(
        &self,
        column: &str,
        known: Option<ColumnType>,
        context: &DecisionContext<'_>,
    ) -> Result<(ColumnType, Notation)> {
        let options = context.options;
        let mut notation = Notation {
            decimal_mark: options.decimal_mark.unwrap_or_default(),
            date_order: options.date_order,
            base_year: options.base_year,
            drop_nanoseconds: options.drop_nanoseconds,
            currency: self.currency,
            doubt: None,
            is_untyped: known.is_none() && !self.has_value,
        };
        let open = match &known {
            Some(known) => notation_of(known),
            None if self.has_proof => ALL_TYPES & !self.ruled_out,
            None => 0,
        };
        let inferred = match open {
            NUMBER => {
                match self.decimal_mark(column, context) {
                    Ok(mark) => notation.decimal_mark = mark,
                    Err(doubt) => notation.doubt = Some(doubt),
                }
                self.shapes[notation.decimal_mark as usize].column_type()
            }
            DATETIME => {
                match self.date_order(column, context) {
                    Ok(order) => notation.date_order = order,
                    Err(doubt) => notation.doubt = Some(doubt),
                }
                if self.has_time {
                    ColumnType::Timestamp
                } else {
                    ColumnType::Date
                }
            }
            BOOLEAN => ColumnType::Boolean,
            TIME => ColumnType::Time,
            _ if self.has_nested => ColumnType::Json,
            _ => ColumnType::String,
        };
        if let (None, ColumnType::String, Some(stray)) =
            (&known, &inferred, self.example(Clue::Stray))
        {
            options.note(&format!(
                "{}: the column {column} is read as text because of {}",
                (context.locate)(stray),
                stray.text
            ));
        }
        Ok((known.unwrap_or(inferred), notation))
    }

    fn decimal_mark(&self, column: &str, context: &DecisionContext<'_>) -> Result<DecimalMark> {
        if let Some(mark) = context.options.decimal_mark {
            return Ok(mark);
        }
        let with_point = self
            .example(Clue::EitherWithPoint)
            .filter(|_| context.decimal_commas_likely);
        match (
            self.example(Clue::OnlyPoint),
            self.example(Clue::OnlyComma),
            self.example(Clue::EitherWithComma).or(with_point),
        ) {
            (Some(point), Some(comma), _) => {
                Err(context.conflict(column, [point, comma], "decimal marks"))
            }
            (None, Some(_), _) => Ok(DecimalMark::Comma),
            (None, None, Some(either)) => {
                let ambiguity = "is ambiguous: its separator may be a decimal mark or group \
                    thousands, and no other value tells";
                Err(context.ambiguity(
                    column,
                    either,
                    ambiguity,
                    "decimal_mark",
                    &["point", "comma"],
                ))
            }
            _ => Ok(DecimalMark::Point),
        }
    }

    fn date_order(&self, column: &str, context: &DecisionContext<'_>) -> Result<Option<DateOrder>> {
        if let Some(example) = self.example(Clue::LacksCentury) {
            let ambiguity =
                "is ambiguous: its year has two digits, which need the earliest year they can mean";
            return Err(context.ambiguity(column, example, ambiguity, "base_year", &["1950"]));
        }
        if context.options.date_order.is_some() {
            return Ok(context.options.date_order);
        }
        match (
            self.example(Clue::OnlyDayFirst),
            self.example(Clue::OnlyMonthFirst),
            self.example(Clue::EitherOrder),
        ) {
            (Some(day), Some(month), _) => {
                Err(context.conflict(column, [day, month], "orders of day and month"))
            }
            (Some(_), None, _) => Ok(Some(DateOrder::DayFirst)),
            (None, Some(_), _) => Ok(Some(DateOrder::MonthFirst)),
            (None, None, Some(either)) => {
                let ambiguity =
                    "is ambiguous: the day or the month may come first, and no other value tells";
                Err(context.ambiguity(column, either, ambiguity, "date_order", &["dmy", "mdy"]))
            }
            (None, None, None) => Ok(None),
        }
    }
}
