//! Matches the columns of a write's input with the table's.

use datafusion::sql::sqlparser::ast::Expr;
use upfuse_storage::error::Detail;
use upfuse_storage::{TableDefinition, TableName};
use upfuse_syntax::Columns;

use super::columns::{ColumnIndex, find_column};
use crate::error::{Result, invalid};
use crate::plan;

/// For each input column, the table column that it fills. Only DELETE WHEN reads the others.
pub(crate) type Targets = Vec<Option<usize>>;

pub(crate) struct ColumnMatcher<'a> {
    name: &'a TableName,
    pub definition: &'a TableDefinition,
    pub columns: &'a Columns,
    /// The names in DELETE WHEN, in lower case.
    pub condition_names: Vec<String>,
}

impl<'a> ColumnMatcher<'a> {
    pub(crate) fn new(
        name: &'a TableName,
        definition: &'a TableDefinition,
        columns: &'a Columns,
        delete_when: Option<&Expr>,
    ) -> Self {
        Self {
            name,
            definition,
            columns,
            condition_names: delete_when.map(plan::column_names).unwrap_or_default(),
        }
    }

    pub(crate) fn is_in_condition(&self, name: &str) -> bool {
        self.condition_names.contains(&name.to_lowercase())
    }

    fn by_name(&self, names: &[String]) -> Result<Targets> {
        let index = ColumnIndex::new(self.definition, names.len());
        let target = |name: &String| match self.is_in_condition(name) {
            true => Ok(find_column(self.definition, name)),
            false => index.position(name).map(Some),
        };
        names
            .iter()
            .map(target)
            .collect::<Result<_>>()
            .map_err(|failure| failure.at(self.name))
    }

    pub(crate) fn targets(&self, input: &[String]) -> Result<Targets> {
        let wanted: Targets = match self.columns {
            Columns::ByName => return self.by_name(input),
            Columns::Listed(names) => self.by_name(names)?,
            Columns::All => (0..self.definition.columns.len()).map(Some).collect(),
        };
        // If the input is wider, leave out what DELETE WHEN names: first only the columns that the
        // table lacks, and failing that all of them.
        let is_foreign =
            |name: &str| self.is_in_condition(name) && find_column(self.definition, name).is_none();
        let rules: [&dyn Fn(&str) -> bool; 3] =
            [&|_| false, &is_foreign, &|name| self.is_in_condition(name)];
        for is_extra in rules {
            if input.iter().filter(|name| !is_extra(name)).count() == wanted.len() {
                let mut wanted = wanted.into_iter();
                return Ok(input
                    .iter()
                    .map(|name| if is_extra(name) { None } else { wanted.next()? })
                    .collect());
            }
        }
        let (wanted, given) = (wanted.len(), input.len());
        let message = match self.columns {
            Columns::Listed(_) => {
                format!("the column list has {wanted} columns, but the input has {given}")
            }
            _ => format!(
                "table {} has {wanted} columns, but the input has {given}; list the columns to fill",
                self.name
            ),
        };
        Err(invalid(message).with_detail(Detail::ValueCount))
    }
}
