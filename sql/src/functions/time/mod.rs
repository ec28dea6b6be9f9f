//! Dates and times over the years 1 to 9999. DataFusion's own functions work in nanoseconds, which
//! cover only 1677 to 2262.
//!
//! The kernels compute on integers. An *instant* counts microseconds since 1970 in UTC, and a *wall
//! time* counts them on a [`Clock`]. Most kernels take wall times, and so need no zone.

mod calendar;
mod clock;
pub(crate) mod convert;
pub(crate) mod formats;
mod kernel;
pub(crate) mod mysql;
mod mysql_format;
pub(crate) mod parts;
mod span;
pub(crate) mod steps;
mod text;
mod unit;

pub(crate) use calendar::MICROS_PER_SECOND;
pub(crate) use clock::{Clock, Skipped};
pub(crate) use kernel::{COUNT, DURATION, INTERVAL, TIME};
pub(crate) use span::Span;
pub(crate) use text::{Excess, is_date, is_time};
pub(crate) use unit::{Compound, Unit};
