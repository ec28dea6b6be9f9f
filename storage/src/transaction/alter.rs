//! Making and changing a table's schema. No change here rewrites a block, unless Delta readers
//! need it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, make_array, new_null_array};

use super::Transaction;
use super::column::{check_column_name, is_in_sql_term, modified, needs_rewrite, new_column};
use crate::delta::{self, Conformer};
use crate::format::paths::Id;
use crate::format::schema::{Column, ColumnId, Constant, MAX_BLOCK_ROWS, Schema, Term, fold_case};
use crate::replace::tombstones;
use crate::{ClusterTerm, ColumnDefinition, ColumnType, Error, Result, TableDefinition, TableName};

/// A change to a table's definition.
#[derive(Clone, Debug)]
pub enum Alteration {
    /// Adds a column. Older rows read its constant default, or else NULL, or its type's zero.
    AddColumn {
        /// The column.
        column: ColumnDefinition,
        /// Where it goes; at the end unless given.
        position: Option<usize>,
    },
    /// Drops a column that no key uses.
    DropColumn(String),
    /// Renames a column.
    RenameColumn {
        /// Its name.
        from: String,
        /// Its new name.
        to: String,
    },
    /// Widens a column, lets it hold NULL, or changes its default or comment. Any other change
    /// needs the rows rewritten, and is [`ErrorKind::Unsupported`].
    ModifyColumn(ColumnDefinition),
    /// Puts the columns, all of which it names, in this order.
    OrderColumns(Vec<String>),
    /// Gives the table a new definition and no rows, keeping its history. Its tombstones stay
    /// while it has a version column, and must then still fit that column and the key.
    Redefine(TableDefinition),
    /// The same, where the caller writes the rows again, converted under these rules. Readers of
    /// changes pass them to [`convert`](crate::options::ExpressionCompiler::convert) for older rows.
    Convert(TableDefinition, String),
    /// Changes the cluster key, or drops it if empty.
    ClusterBy(Vec<ClusterTerm>),
    /// Sets the options that are given.
    SetOptions {
        /// Rows in a full block.
        row_per_block: Option<u32>,
        /// Those of [`TableDefinition::options`]. An empty one counts as not set.
        options: BTreeMap<String, String>,
    },
}

impl Transaction {
    /// Changes a table's definition.
    pub fn alter_table(&self, name: &TableName, change: &Alteration) -> Result<()> {
        if !matches!(
            change,
            Alteration::ClusterBy(_) | Alteration::SetOptions { .. }
        ) {
            self.require_writable(name)?;
        }
        let before = self.table(name)?.snapshot.schema.clone();
        let version = self.store().new_id();
        let after = Arc::new(altered(&before, change, version)?);
        delta::check(&after)?;
        if delta::changes_options(&before, &after) {
            delta::check_location(self.store(), &after)?;
        }
        let mut conformer = Conformer::default();
        let (table, clears) = (
            name.clone(),
            matches!(change, Alteration::Redefine(_) | Alteration::Convert(..)),
        );
        self.change_table(name, move |files, snapshot| {
            if snapshot.schema.version != before.version {
                return Err(Error::conflict(&table));
            }
            let kept = tombstones::altered(&table, snapshot, &after, clears)?;
            if clears {
                snapshot.clear(version);
            }
            snapshot.tombstones = kept;
            if after.positions(&snapshot.last_key).is_err() {
                snapshot.last_key.clear();
            }
            snapshot.schema = after.clone();
            conformer.run(files, &before, snapshot)?;
            Ok(true)
        })
    }
}

/// `earlier` is the schema that this one takes over from, whose ids and names stay used.
pub(super) fn new_schema(
    definition: &TableDefinition,
    version: Id,
    earlier: Option<&Schema>,
) -> Result<Schema> {
    let mut schema = Schema {
        version,
        columns: Vec::new(),
        last_column_id: 0,
        retired_names: Vec::new(),
        primary_key: Vec::new(),
        version_column: None,
        cluster_key_id: 0,
        cluster_by: Vec::new(),
        row_per_block: checked_block_rows(definition.row_per_block)?,
        options: definition.options.clone(),
        replaced_in: earlier.and_then(|earlier| earlier.replaced_in),
        arrow: OnceLock::new(),
    };
    if definition.columns.is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    schema.retention()?;
    if let Some(earlier) = earlier {
        schema.continue_from(earlier);
        delta::keep_options(&mut schema, earlier);
    }
    for column in &definition.columns {
        let column = new_column(&mut schema, column)?;
        schema.columns.push(column);
    }
    schema.primary_key = schema.key(&definition.primary_key, "primary key")?;
    if let Some(name) = &definition.version_column {
        let column = schema.key(std::slice::from_ref(name), "version")?[0];
        if schema.primary_key.is_empty() || schema.primary_key.contains(&column) {
            return Err(Error::invalid(format!(
                "the version column {name} needs a primary key, and must not be part of it"
            )));
        }
        schema.version_column = Some(column);
    }
    for column in &mut schema.columns {
        column.nullable &=
            !schema.primary_key.contains(&column.id) && schema.version_column != Some(column.id);
    }
    set_cluster_key(&mut schema, &definition.cluster_by)?;
    Ok(schema)
}

fn redefined(
    before: &Schema,
    definition: &TableDefinition,
    rules: &str,
    version: Id,
) -> Result<Schema> {
    let mut schema = new_schema(definition, version, Some(before))?;
    for column in &mut schema.columns {
        if let Some(old) = before.find(&column.name) {
            column.descend_from(old, rules);
        }
    }
    Ok(schema)
}

fn altered(before: &Schema, change: &Alteration, version: Id) -> Result<Schema> {
    let mut schema = Schema {
        version,
        arrow: OnceLock::new(),
        ..before.clone()
    };
    match change {
        Alteration::Redefine(definition) => return redefined(before, definition, "", version),
        Alteration::Convert(definition, rules) => {
            return redefined(before, definition, rules, version);
        }
        Alteration::AddColumn { column, position } => {
            if column.auto_increment {
                return Err(needs_rewrite(&column.name));
            }
            let mut added = new_column(&mut schema, column)?;
            added.backfill = match &added.default_value {
                None if !added.nullable => Some(Constant::new(zero(&added.column_type)?)?),
                default => default.clone(),
            };
            let position = position.unwrap_or(usize::MAX).min(schema.columns.len());
            schema.columns.insert(position, added);
        }
        Alteration::DropColumn(name) => {
            let id = before.named(name)?.id;
            if let Some(role) = role_of(before, id) {
                return Err(Error::invalid(format!(
                    "column {name} cannot be dropped: it is {role}"
                )));
            }
            if before.columns.len() == 1 {
                return Err(Error::invalid(format!(
                    "column {name} cannot be dropped: it is the only one"
                )));
            }
            let dropped = schema.columns.remove(before.position(id)?);
            schema.retired_names.push(dropped.stored_name);
        }
        Alteration::RenameColumn { from, to } => {
            let id = before.named(from)?.id;
            refuse_in_sql_term(before, id, from)?;
            if fold_case(from) != fold_case(to) {
                check_column_name(before, to)?;
            }
            schema.columns[before.position(id)?].name.clone_from(to);
        }
        Alteration::ModifyColumn(definition) => {
            let old = before.named(&definition.name)?;
            schema.columns[before.position(old.id)?] = modified(before, old, definition)?;
        }
        Alteration::OrderColumns(names) => {
            let ids = names.iter().map(|name| Ok(before.named(name)?.id));
            let ids = ids.collect::<Result<Vec<_>>>()?;
            let place = |column: &Column| ids.iter().position(|id| *id == column.id);
            if ids.len() != before.columns.len()
                || before.columns.iter().any(|column| place(column).is_none())
            {
                return Err(Error::invalid("a new order must name each column once"));
            }
            schema.columns.sort_by_cached_key(place);
        }
        Alteration::ClusterBy(terms) => set_cluster_key(&mut schema, terms)?,
        Alteration::SetOptions {
            row_per_block,
            options,
        } => {
            schema.row_per_block = checked_block_rows(*row_per_block)?.or(before.row_per_block);
            schema.options.extend(options.clone());
            schema.retention()?;
        }
    }
    Ok(schema)
}

fn role_of(schema: &Schema, column: ColumnId) -> Option<&'static str> {
    if schema.primary_key.contains(&column) {
        Some("part of the primary key")
    } else if schema.version_column == Some(column) {
        Some("the version column")
    } else {
        let is_clustered = schema
            .cluster_by
            .iter()
            .any(|term| term.columns().contains(&column));
        is_clustered.then_some("part of the cluster key; change or drop that key first")
    }
}

fn refuse_in_sql_term(schema: &Schema, column: ColumnId, name: &str) -> Result<()> {
    if is_in_sql_term(schema, column) {
        return Err(Error::invalid(format!(
            "column {name} cannot be renamed while a cluster expression names it: drop the cluster key first"
        )));
    }
    Ok(())
}

fn set_cluster_key(schema: &mut Schema, terms: &[ClusterTerm]) -> Result<()> {
    let dated = |name: &String| {
        let column = schema.named(name)?;
        match column.column_type {
            ColumnType::Date | ColumnType::Timestamp => Ok(column.id),
            ref other => Err(Error::invalid(format!(
                "the cluster key needs column {name} to be a DATE or TIMESTAMP, and it is {other}"
            ))),
        }
    };
    let terms = terms.iter().map(|term| {
        Ok(match term {
            ClusterTerm::Column(name) => Term::Column(schema.key(std::slice::from_ref(name), "cluster key")?[0]),
            ClusterTerm::YearMonthDay(name) => Term::YearMonthDay(dated(name)?),
            ClusterTerm::YearMonth(name) => Term::YearMonth(dated(name)?),
            ClusterTerm::Sql { text, columns, result } if result.can_be_key() && !columns.is_empty() => Term::Sql {
                text: text.clone(),
                columns: columns.iter().map(|name| Ok(schema.named(name)?.id)).collect::<Result<_>>()?,
                result: result.clone(),
            },
            ClusterTerm::Sql { text, .. } => {
                return Err(Error::invalid(format!(
                    "the cluster expression {text} must read a column, and give a value that is not nested or JSON"
                )));
            }
        })
    });
    let (terms, before) = (terms.collect::<Result<_>>()?, schema.cluster_key());
    schema.cluster_by = terms;
    if schema.cluster_key() != before {
        schema.cluster_key_id += 1;
    }
    Ok(())
}

fn checked_block_rows(rows: Option<u32>) -> Result<Option<u32>> {
    if rows.is_some_and(|rows| !(1..=MAX_BLOCK_ROWS).contains(&rows)) {
        return Err(Error::invalid(format!(
            "row_per_block must be from 1 to {MAX_BLOCK_ROWS}"
        )));
    }
    Ok(rows)
}

/// One row of 0, empty text, false, 1970, JSON's `null`, an empty list, or a tuple of NULLs.
fn zero(column_type: &ColumnType) -> Result<ArrayRef> {
    if *column_type == ColumnType::Json {
        return Ok(Arc::new(arrow::array::StringViewArray::from(vec!["null"])));
    }
    // The buffers under a NULL are zeroed, so taking the NULL away leaves the zero.
    let null = new_null_array(&column_type.to_arrow(), 1).to_data();
    Ok(make_array(null.into_builder().nulls(None).build()?))
}
