//! Our functions in FROM: those that read files, `numbers`, and those that describe a table.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use upfuse_storage::TableName;

use super::Binder;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::constants::constant_text;
use crate::scan::{self, Numbers, StoredTable};
use crate::system;

const FILE_FUNCTIONS: &[(&str, Option<&str>)] = &[
    ("read_csv", Some("csv")),
    ("read_csv_auto", Some("csv")),
    ("read_json", Some("json")),
    ("read_json_auto", Some("json")),
    ("read_parquet", Some("parquet")),
    ("read_xlsx", Some("xlsx")),
    ("read_file", None),
];

enum TableFunction {
    /// With the format, unless the file's name is to give it.
    ReadFiles(Option<&'static str>),
    Numbers,
    System,
}

impl TableFunction {
    fn named(name: &str) -> Option<Self> {
        match FILE_FUNCTIONS.iter().find(|(known, _)| *known == name) {
            Some((_, format)) => Some(Self::ReadFiles(*format)),
            None if matches!(name, "numbers" | "numbers_mt") => Some(Self::Numbers),
            None => system::FUNCTIONS.contains(&name).then_some(Self::System),
        }
    }
}

/// The arguments of a call, as text.
#[derive(Default)]
struct Arguments {
    values: Vec<String>,
    options: Vec<(String, String)>,
}

impl Arguments {
    fn evaluate(
        context: &Context,
        function: &str,
        args: &[FunctionArg],
        takes_options: bool,
    ) -> Result<Self> {
        let mut all = Self::default();
        let text = |expr| constant_text(context, expr);
        for arg in args {
            match arg {
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } if takes_options => {
                    all.options.push((name.value.to_lowercase(), text(value)?));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(list))) => {
                    for item in &list.elem {
                        all.values.push(text(item)?);
                    }
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                    all.values
                        .push(text(value).map_err(|failure| failure.at(function))?);
                }
                _ => {
                    return Err(invalid(format!(
                        "{function} does not take the argument {arg}"
                    )));
                }
            }
        }
        Ok(all)
    }
}

impl Binder<'_> {
    /// `None` leaves the name to DataFusion.
    pub(super) fn table_function(
        &mut self,
        context: &Context,
        name: &str,
        qualifier: &str,
        args: &[FunctionArg],
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(function) = TableFunction::named(name) else {
            return Ok(None);
        };
        let takes_options = matches!(function, TableFunction::ReadFiles(_));
        let Arguments {
            values,
            mut options,
        } = Arguments::evaluate(context, name, args, takes_options)?;
        Ok(Some(match function {
            TableFunction::ReadFiles(format) => {
                options.extend(format.map(|format| ("format".to_owned(), format.to_owned())));
                self.files(context, qualifier, &values, &options)?
            }
            TableFunction::Numbers => match &values[..] {
                [count] if let Ok(count @ 0..) = count.parse::<i64>() => Arc::new(Numbers(count)),
                _ => return Err(invalid("numbers takes one whole number, 0 or more")),
            },
            TableFunction::System => {
                let table = match &values[..] {
                    [table] => TableName::new(&self.planner.database, table),
                    [database, table] => TableName::new(database, table),
                    _ => return Err(invalid(format!("write {name}('database', 'table')"))),
                };
                context.settings.rights.require_read(&table)?;
                let zone = &self.planner.environment.zone;
                if name == system::TOMBSTONES {
                    let tombstones = context.transaction.table(&table)?.tombstones()?;
                    self.names.record_table(&tombstones.definition());
                    return Ok(Some(Arc::new(StoredTable::new(tombstones, zone))));
                }
                scan::in_memory(&system::function(context, name, &table)?, zone)?
            }
        }))
    }
}
