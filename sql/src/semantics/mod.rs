//! What SQL means. Every answer follows these rules, and `tests/integration/answers` checks them
//! against MySQL and DuckDB:
//!
//! 1. Where MySQL and DuckDB agree, upfuse gives their answer.
//! 2. Where they differ, embedded SQL has its documented meaning. A MySQL client gets MySQL's
//!    answer, or an error that says what to write. Stored SQL keeps its [`Dialect`].
//! 3. These stay ours: text compares by bytes; an error where MySQL gives NULL, a warning or a cut
//!    value; more digits than MySQL; `date + 1` and `date - date` count days; `||` joins text.
//! 4. No implicit conversion rounds, cuts or reinterprets a value.
//! 5. Whatever is parsed is honoured or refused.
//!
//! The meaning is fixed while a query is planned, in three steps:
//!
//! 1. [`syntax`] turns special syntax into calls, and refuses clauses that DataFusion would ignore.
//! 2. [`marks`] marks each expression, so that DataFusion hands it to [`planner`] with typed
//!    operands. [`dispatch`] gives it to the file of its topic, which chooses the conversions and a
//!    kernel from [`functions`](super::functions). Nothing is left to DataFusion's coercion.
//! 3. [`late_filters`] and [`guards`] keep a condition from failing on rows that another one rules out.
//!
//! [`Dialect`]: upfuse_syntax::Dialect

mod aggregates;
mod arguments;
mod arithmetic;
mod casts;
mod chains;
mod choices;
mod comparison;
mod conversion;
mod dispatch;
mod grouping;
pub(crate) mod guards;
pub(crate) mod json;
mod late_filters;
mod lists;
pub(crate) mod marks;
mod math;
mod null_safe;
mod patterns;
mod planner;
mod sets;
mod shown;
mod sorting;
mod spelling;
pub(crate) mod subqueries;
mod synonyms;
pub(crate) mod syntax;
mod text;
mod time;
mod typing;
mod windows;

pub(crate) use aggregates::{declared as declared_aggregate, names as aggregate_names};
pub(crate) use dispatch::{declared, names};
pub(crate) use late_filters::{LateFilters, must_wait};
pub(crate) use spelling::quote_unit;
pub(crate) use time::series;
pub(crate) use typing::{Semantics, Typing};
