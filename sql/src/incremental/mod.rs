//! Keeps the result of a query current from the changes of its tables. Nothing here does I/O.
//!
//! 1. [`algebra`] has rows with weights: 1 for a row that arrived, -1 for one that left.
//! 2. A [`Flow`] takes such rows through the query's filters, expressions and joins.
//! 3. [`Aggregates`] adds what comes out to each [`Group`], in totals that can take rows back.
//!
//! [`kernel`] computes the same groups from nothing, inside a query. [`Layout`] is how a table
//! holds them.

mod algebra;
mod extremes;
mod float_sum;
mod flow;
mod group;
mod kernel;
mod layout;
mod state;

pub(crate) use algebra::Weighted;
pub(crate) use flow::{Flow, Join, Scan, Step, Tables, Wanted, too_large};
pub(crate) use group::{Aggregates, Function, Group};
pub(crate) use kernel::group_state;
pub(crate) use layout::Layout;
