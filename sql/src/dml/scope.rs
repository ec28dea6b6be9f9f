//! The columns that an expression can name, and those that a statement does name.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, TableReference};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use upfuse_syntax::visit_expressions;

use crate::batches::{batch_of, in_zone};
use crate::error::Result;
use crate::settings::Zone;

/// The columns of a batch, each with the name of its relation. All names are in lower case.
#[derive(Clone)]
pub(super) struct Scope {
    pub qualifiers: Vec<String>,
    pub schema: SchemaRef,
    /// The positions of each name. An UPDATE asks for every column of its table.
    by_name: OnceLock<HashMap<String, Vec<usize>>>,
}

impl Scope {
    pub(super) fn new<'a>(
        columns: impl Iterator<Item = (&'a str, &'a Field)>,
        zone: &Zone,
    ) -> Self {
        let (qualifiers, fields): (_, Vec<_>) = columns
            .map(|(qualifier, field)| {
                let data_type = in_zone(field.data_type(), zone);
                let own = Field::new(field.name().to_lowercase(), data_type, true);
                // The metadata tells JSON from text.
                (
                    qualifier.to_owned(),
                    own.with_metadata(field.metadata().clone()),
                )
            })
            .unzip();
        Self {
            qualifiers,
            schema: Arc::new(Schema::new(fields)),
            by_name: OnceLock::new(),
        }
    }

    pub(super) fn width(&self) -> usize {
        self.qualifiers.len()
    }

    pub(super) fn followed_by(&self, other: &Self) -> Self {
        let fields = self.schema.fields().iter().chain(other.schema.fields());
        Self {
            qualifiers: [&self.qualifiers[..], &other.qualifiers].concat(),
            schema: Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())),
            by_name: OnceLock::new(),
        }
    }

    fn names(&self) -> impl Iterator<Item = (&String, &String)> {
        let names = self.schema.fields().iter().map(|field| field.name());
        self.qualifiers.iter().zip(names)
    }

    /// The position of a column, if exactly one has this name.
    pub(super) fn position(&self, qualifier: Option<&str>, name: &str) -> Option<usize> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for (position, (_, name)) in self.names().enumerate() {
                by_name.entry(name.clone()).or_default().push(position);
            }
            by_name
        });
        let mut found = (by_name.get(&name.to_lowercase())?.iter().copied())
            .filter(|&at| qualifier.is_none_or(|qualifier| qualifier == self.qualifiers[at]));
        let position = found.next()?;
        found.next().is_none().then_some(position)
    }

    /// The position of the column that `expr` is, if it is no more than that.
    pub(super) fn resolve(&self, expr: &Expr) -> Option<usize> {
        let (qualifier, name) = as_column(expr)?;
        self.position(qualifier.as_deref(), &name)
    }

    pub(super) fn references(&self) -> impl Iterator<Item = Expr> {
        self.names()
            .map(|(qualifier, name)| reference(qualifier, name))
    }

    pub(super) fn qualified_schema(&self) -> Result<DFSchema> {
        let qualifiers = self.qualifiers.iter();
        let qualifiers = qualifiers.map(|qualifier| Some(TableReference::bare(qualifier.as_str())));
        Ok(DFSchema::from_field_specific_qualified_schema(
            qualifiers.collect(),
            &self.schema,
        )?)
    }

    pub(super) fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        batch_of(self.schema.clone(), columns, rows)
    }
}

pub(super) fn reference(qualifier: &str, name: &str) -> Expr {
    let parts = [qualifier, name].map(|part| Ident::with_quote('"', part));
    Expr::CompoundIdentifier(parts.into())
}

/// The qualifier and name, in lower case, of an expression that is only a column.
pub(super) fn as_column(expr: &Expr) -> Option<(Option<String>, String)> {
    let lower = |name: &Ident| name.value.to_lowercase();
    match expr {
        Expr::Nested(inner) => as_column(inner),
        Expr::Identifier(name) if !name.value.starts_with('@') => Some((None, lower(name))),
        Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
            Some((Some(lower(&parts[0])), lower(&parts[1])))
        }
        _ => None,
    }
}

/// The names that may be columns. It errs towards too many, which only costs reading them.
#[derive(Clone, Default)]
pub(super) struct ColumnRefs {
    names: HashSet<(Option<String>, String)>,
    is_everything: bool,
}

impl ColumnRefs {
    pub(super) fn everything() -> Self {
        Self {
            is_everything: true,
            ..Self::default()
        }
    }

    pub(super) fn of(expr: &Expr) -> Self {
        let mut refs = Self::default();
        refs.add_all(expr);
        refs
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_everything && self.names.is_empty()
    }

    pub(super) fn add(&mut self, qualifier: Option<&str>, name: &str) {
        self.names
            .insert((qualifier.map(str::to_lowercase), name.to_lowercase()));
    }

    pub(super) fn add_all(&mut self, expr: &Expr) {
        _ = visit_expressions(expr, |part| {
            match part {
                Expr::Identifier(name) => self.add(None, &name.value),
                // Either a relation and its column, or a column and its field.
                Expr::CompoundIdentifier(parts) if parts.len() > 1 => {
                    self.add(None, &parts[0].value);
                    self.add(Some(&parts[0].value), &parts[1].value);
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }

    pub(super) fn names_relation(&self, qualifier: &str) -> bool {
        self.names
            .iter()
            .any(|(owner, _)| owner.as_deref() == Some(qualifier))
    }

    pub(super) fn includes(&self, qualifier: &str, name: &str) -> bool {
        let has = |qualifier| self.names.contains(&(qualifier, name.to_owned()));
        self.is_everything || has(None) || has(Some(qualifier.to_owned()))
    }
}
