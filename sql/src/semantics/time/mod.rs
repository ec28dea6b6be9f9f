//! Dates, times and intervals.
//!
//! A TIMESTAMP is an instant, read on the session's clock. MySQL's DATETIME is a wall time, so for
//! its clients every unit counts on the wall clock. A wall time that a clock change repeats is its
//! first instant, and one that it skips is an error.

mod arithmetic;
mod casts;
mod mysql;
mod operand;
mod parts;
mod reading;
mod spans;
mod syntax;

pub(super) use arithmetic::{arithmetic, negate};
pub(super) use casts::{cast, convert, operands, require_no_zone};
pub(crate) use spans::series;
pub(super) use syntax::syntax;

use super::typing::Function;

const ANY: usize = usize::MAX;

pub(super) const FUNCTIONS: &[Function] = &[
    (reading::NOW, 0..=1, reading::now),
    (&["today", "tomorrow", "yesterday"], 0..=0, reading::now),
    (&["timezone"], 2..=2, reading::at_time_zone),
    (&["to_local_time"], 1..=1, reading::local_time),
    (&["convert_tz"], 3..=3, reading::convert_tz),
    (reading::TO_TIMESTAMP, 1..=ANY, reading::to_timestamp),
    (&["to_date", "to_time"], 1..=ANY, reading::to_date_or_time),
    (&["date", "time"], 1..=1, reading::to_date_or_time),
    (
        &["str_to_date", "mysql_str_to_date"],
        2..=2,
        reading::str_to_date,
    ),
    (&["from_unixtime"], 1..=2, reading::from_unixtime),
    (
        &["make_date", "make_time", "maketime"],
        3..=3,
        reading::make,
    ),
    (&["makedate"], 2..=2, reading::make),
    (
        &["extract", "date_part", "datepart"],
        2..=2,
        parts::date_part,
    ),
    (parts::NAMED, 1..=1, parts::named),
    (&["week", "yearweek"], 1..=2, parts::week),
    (&["unix_timestamp"], 0..=1, reading::unix_timestamp),
    (
        &["to_unixtime", "to_unix_timestamp"],
        1..=ANY,
        reading::unix_timestamp,
    ),
    (&["dayname", "monthname"], 1..=1, parts::name),
    (parts::FORMATTING, 2..=2, parts::format),
    (&["to_interval"], 2..=2, arithmetic::to_interval),
    (&["date_add", "date_sub"], 2..=3, arithmetic::date_add),
    (&["adddate", "subdate"], 2..=2, arithmetic::date_add),
    (&["dateadd", "timestampadd"], 3..=3, arithmetic::date_add),
    (arithmetic::BY_UNIT, 2..=2, arithmetic::add_unit),
    (&["date_diff", "timestampdiff"], 3..=3, spans::date_diff),
    (&["datediff"], 2..=3, spans::date_diff),
    (&["date_trunc", "datetrunc"], 2..=2, spans::date_trunc),
    (spans::STARTS, 1..=1, spans::start),
    (&["date_bin"], 2..=3, spans::date_bin),
    (&["timestamp"], 1..=2, mysql::timestamp),
    (&["timediff"], 2..=2, mysql::timediff),
    (&["addtime", "subtime"], 2..=2, mysql::add_time),
    (&["sec_to_time"], 1..=1, mysql::sec_to_time),
    (&["time_to_sec"], 1..=1, mysql::time_to_sec),
    (&["from_days"], 1..=1, mysql::of_numbers),
    (&["period_add", "period_diff"], 2..=2, mysql::of_numbers),
    (&["get_format"], 2..=2, mysql::get_format),
    (&[casts::TO_DIGITS], 2..=2, casts::to_digits),
];
