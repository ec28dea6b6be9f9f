//! The functions that we add to DataFusion's, or put in place of them.

pub(crate) mod aggregate;
mod arithmetic;
mod bits;
pub(crate) mod bytes;
mod cast;
mod compiled;
pub(crate) mod json;
mod limited;
mod listed_rows;
pub(crate) mod lists;
pub(crate) mod math;
mod narrow;
mod numbers;
mod operands;
pub(crate) mod patterns;
mod rows;
mod scalar;
pub(crate) mod strings;
pub(crate) mod time;

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::Expr;

pub(crate) use arithmetic::{Step, decimal_result, steps_of};
pub(crate) use bits::bitwise;
pub(crate) use cast::{Conversion, is_cast, may_refuse_text};
pub(crate) use compiled::{compiled_condition, condition_of};
pub(crate) use json::to_json_text;
pub(crate) use limited::limited;
pub(crate) use listed_rows::{listed_columns, row_in};
pub(crate) use numbers::{MAX_DIGITS, Rounding, digits_of, number_in, type_name, widens};
pub(crate) use operands::MAX_VALUE_BYTES;
pub(crate) use rows::{complete_row_key, complete_row_keys, only_item, row_key};
pub(crate) use scalar::{between, canonical_float, null_if_any, of_rows, placeholder};

use upfuse_storage::Cancel;
use upfuse_syntax::{Dialect, call};

use super::context::Context;
use super::error::{Result, invalid, not_found};
use super::settings::{Settings, Zone};

const DATABASE: &[&str] = &["database", "current_database", "current_schema", "schema"];

/// The time of a statement that has none: the query of a materialized view.
pub(crate) const NO_CLOCK: i64 = i64::MIN;

/// What functions may know of the statement that calls them.
#[derive(Clone, Default)]
pub(crate) struct Environment<'a> {
    pub zone: Zone,
    pub dialect: Dialect,
    pub started_us: i64,
    settings: Option<&'a Settings>,
    context: Option<&'a Context<'a>>,
    cancel: Cancel,
}

impl<'a> Environment<'a> {
    pub(crate) fn of(context: &'a Context<'a>) -> Self {
        Self {
            zone: context.settings.zone.clone(),
            dialect: context.settings.dialect(),
            started_us: context.started_us,
            settings: Some(context.settings),
            context: Some(context),
            cancel: context.cancel().clone(),
        }
    }

    /// `@name`, `$name` or `@@setting`, as a call that [`find`] resolves.
    pub(crate) fn variable(&self, name: &str) -> Result<Expr> {
        self.value_of(name)?;
        Ok(call(&name.to_lowercase(), Vec::new()))
    }

    fn value_of(&self, variable: &str) -> Result<ScalarValue> {
        let settings = self
            .settings
            .ok_or_else(|| invalid(format!("{variable} cannot be used here")))?;
        if let Some(setting) = variable.strip_prefix("@@") {
            let of_reads = self.context.map(|context| context.read_variable(setting));
            let of_reads = of_reads.transpose()?.flatten();
            return of_reads.map_or_else(|| settings.value(setting), Ok);
        }
        let name = variable.trim_start_matches(['@', '$']).to_lowercase();
        let value = settings.variables.get(&name).cloned();
        value.ok_or_else(|| {
            not_found(format!(
                "{variable} has no value; give it one with SET VARIABLE name = ..."
            ))
        })
    }
}

fn text(value: &str) -> ScalarValue {
    ScalarValue::Utf8View(Some(value.to_owned()))
}

/// Functions are made when a statement names them, so that they can hold its zone and time.
pub(crate) fn find(name: &str, environment: &Environment) -> Option<Arc<ScalarUDF>> {
    let constant = match name {
        _ if let Some(value) = environment.settings.and_then(|given| given.function(name)) => value,
        _ if name.starts_with(['@', '$']) => environment.value_of(name).ok()?,
        _ if DATABASE.contains(&name) => text(
            environment
                .settings
                .map_or("", |settings| &settings.database),
        ),
        "version" => text(concat!("upfuse ", env!("CARGO_PKG_VERSION"))),
        "sleep" => return Some(scalar::sleep(environment.cancel.clone())),
        _ => return None,
    };
    Some(scalar::constant(name, constant))
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    DATABASE.iter().chain(&["sleep"]).copied()
}
