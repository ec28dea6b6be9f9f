//! A table's columns and keys as stored: by id, so that names can change.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};

use super::envelope::require;
use super::paths::Id;
use super::retention::{self, Retention};
use crate::error::Detail;
use crate::types::conform;
use crate::{ColumnType, Error, ErrorKind, Limit, Result};

pub(crate) const DEFAULT_BLOCK_ROWS: u32 = 131_072;
/// Row addresses and fingerprints have 24 bits for the row.
pub(crate) const MAX_BLOCK_ROWS: u32 = 1 << 24;

/// The option that asks for a Delta log.
pub(crate) const PUBLISH: &str = "publish";

/// The columns of a key, and the types that they had when it was indexed.
pub(crate) type KeySchema = Vec<(ColumnId, ColumnType)>;

/// A column's Parquet field id. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ColumnId(pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Schema {
    /// Changes with every ALTER.
    pub version: Id,
    pub columns: Vec<Column>,
    pub last_column_id: u32,
    /// The Parquet names of dropped columns, which no later column gets.
    pub retired_names: Vec<String>,
    pub primary_key: Vec<ColumnId>,
    pub version_column: Option<ColumnId>,
    /// Marks the cluster bounds that were computed under `cluster_by`.
    pub cluster_key_id: u32,
    pub cluster_by: Vec<Term>,
    pub row_per_block: Option<u32>,
    pub options: BTreeMap<String, String>,
    /// The version that took over the table for another one, and began column ids anew.
    #[serde(default)]
    pub replaced_in: Option<Id>,
    #[serde(skip)]
    pub arrow: OnceLock<SchemaRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub id: ColumnId,
    pub name: String,
    /// Its name in Parquet files, fixed at creation.
    pub stored_name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
    pub default_sql: Option<String>,
    pub default_value: Option<Constant>,
    /// What blocks older than the column read as; NULL if `None`.
    pub backfill: Option<Constant>,
    pub comment: Option<String>,
    #[serde(default)]
    pub limit: Option<Limit>,
    #[serde(default)]
    pub auto_increment: bool,
    /// Set if an ALTER that wrote all rows again has given it a new id.
    #[serde(default)]
    pub origin: Option<Arc<Origin>>,
    #[serde(default)]
    pub on_update: Option<u8>,
}

/// What it takes to read a column from the blocks that its table had before it was rewritten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The column's first id, and its `backfill` until the first rewrite.
    pub id: ColumnId,
    pub backfill: Option<Constant>,
    /// Oldest first.
    pub retypes: Vec<Retype>,
}

/// A change of a column's type for which values had to be converted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retype {
    pub from: ColumnType,
    pub to: ColumnType,
    pub limit: Option<Limit>,
    /// The settings that SQL converted them under.
    pub rules: String,
}

impl Retype {
    /// `None` if `column` holds all values of that type and limit as they are.
    pub fn unless_wider(
        (from, old_limit): (&ColumnType, Option<Limit>),
        column: &Column,
        rules: &str,
    ) -> Option<Self> {
        let is_wider = from.widens_to(&column.column_type)
            && column.limit.is_none_or(|limit| limit.admits(old_limit));
        (!is_wider).then(|| Self {
            from: from.clone(),
            to: column.column_type.clone(),
            limit: column.limit,
            rules: rules.into(),
        })
    }
}

/// A cluster expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Term {
    Column(ColumnId),
    YearMonthDay(ColumnId),
    YearMonth(ColumnId),
    Sql {
        text: String,
        columns: Vec<ColumnId>,
        result: ColumnType,
    },
}

impl Term {
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            Self::Column(id) | Self::YearMonthDay(id) | Self::YearMonth(id) => {
                std::slice::from_ref(id)
            }
            Self::Sql { columns, .. } => columns,
        }
    }
}

/// One value of any type, as an Arrow IPC stream of one row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Constant(#[serde(with = "serde_bytes")] Vec<u8>);

impl Constant {
    pub fn new(value: ArrayRef) -> Result<Self> {
        let batch = RecordBatch::try_from_iter([("value", value)])?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        Ok(Self(writer.into_inner()?))
    }

    /// The value `rows` times, in the column's present type.
    pub fn repeat(constant: Option<&Self>, column: &Column, rows: usize) -> Result<ArrayRef> {
        let data_type = column.column_type.to_arrow();
        let Some(Self(bytes)) = constant else {
            return Ok(new_null_array(&data_type, rows));
        };
        let batch = StreamReader::try_new(bytes.as_slice(), None)?
            .next()
            .transpose()?;
        let value = batch
            .filter(|batch| batch.num_rows() == 1 && batch.num_columns() == 1)
            .ok_or_else(|| Error::internal("a default is not one value"))?;
        let value = arrow::compute::cast(value.column(0), &data_type)?;
        Ok(arrow::compute::take(
            &value,
            &UInt32Array::from_value(0, rows),
            None,
        )?)
    }
}

impl Column {
    pub fn first_id(&self) -> ColumnId {
        self.origin.as_ref().map_or(self.id, |origin| origin.id)
    }

    pub fn retypes(&self) -> &[Retype] {
        self.origin.as_ref().map_or(&[], |origin| &origin.retypes)
    }

    /// Takes the place of `old`, whose values are converted under `rules`.
    pub fn descend_from(&mut self, old: &Self, rules: &str) {
        let mut origin = old.origin.as_deref().cloned().unwrap_or_else(|| Origin {
            id: old.id,
            backfill: old.backfill.clone(),
            retypes: Vec::new(),
        });
        (origin.retypes).extend(Retype::unless_wider(
            (&old.column_type, old.limit),
            self,
            rules,
        ));
        self.origin = Some(Arc::new(origin));
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.column_type.to_arrow(), self.nullable)
    }

    /// `values` in the column's type and within its limit, exactly or not at all.
    pub fn conform(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = conform(values, &self.name, &self.column_type)?;
        if let Some(limit) = self.limit {
            limit.check(&values, &self.name, &self.column_type)?;
        }
        Ok(values)
    }
}

/// The form in which names are compared.
pub(crate) fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

pub(crate) fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    fold_case(left) == fold_case(right)
}

impl Schema {
    /// Keeps the ids and Parquet names that another schema of this table has used from reuse,
    /// and takes over its retention, which governs the history that both are part of.
    pub fn continue_from(&mut self, other: &Self) {
        match other.options.get(retention::OPTION) {
            Some(kept) => self.options.insert(retention::OPTION.into(), kept.clone()),
            None => self.options.remove(retention::OPTION),
        };
        self.last_column_id = self.last_column_id.max(other.last_column_id);
        let gone = other
            .columns
            .iter()
            .filter(|column| self.position(column.id).is_err());
        let mut names: Vec<_> = gone.map(|column| column.stored_name.clone()).collect();
        names.extend(other.retired_names.iter().cloned());
        self.retired_names.append(&mut names);
        self.retired_names.sort_unstable();
        self.retired_names.dedup();
    }

    pub fn find(&self, name: &str) -> Option<&Column> {
        self.columns
            .iter()
            .find(|column| same_name(&column.name, name))
    }

    pub fn auto_increment_column(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.auto_increment)
    }

    pub fn to_arrow(&self) -> SchemaRef {
        let build = || {
            let fields: Vec<_> = self.columns.iter().map(Column::field).collect();
            Arc::new(arrow::datatypes::Schema::new(fields))
        };
        self.arrow.get_or_init(build).clone()
    }

    /// Whether the table has a Delta log.
    pub fn is_published(&self) -> bool {
        self.options.get(PUBLISH).is_some_and(|to| to == "delta")
    }

    /// The table's own retention, if it has one. An error if the option is not one.
    pub fn retention(&self) -> Result<Option<Retention>> {
        let text = self.options.get(retention::OPTION);
        let text = text.filter(|text| !text.is_empty());
        text.map(|text| text.parse()).transpose()
    }

    /// The type in which new blocks hold a column.
    pub fn stored_type(&self, column: &Column) -> DataType {
        match &column.column_type {
            // So that other readers take them as moments, and not as local times.
            ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            other if self.is_published() => other.without_uint64().to_arrow(),
            other => other.to_arrow(),
        }
    }

    pub fn block_rows(&self) -> u32 {
        self.row_per_block.unwrap_or(DEFAULT_BLOCK_ROWS)
    }

    pub fn position(&self, id: ColumnId) -> Result<usize> {
        let position = self.columns.iter().position(|column| column.id == id);
        position.ok_or_else(|| Error::internal(format!("no column has id {}", id.0)))
    }

    pub fn positions(&self, ids: &[ColumnId]) -> Result<Vec<usize>> {
        ids.iter().map(|&id| self.position(id)).collect()
    }

    pub fn column(&self, id: ColumnId) -> Result<&Column> {
        Ok(&self.columns[self.position(id)?])
    }

    pub fn named(&self, name: &str) -> Result<&Column> {
        self.find(name).ok_or_else(|| {
            let names: Vec<_> = self
                .columns
                .iter()
                .take(30)
                .map(|column| &*column.name)
                .collect();
            let more = if self.columns.len() > names.len() {
                ", …"
            } else {
                ""
            };
            Error::new(ErrorKind::NotFound, format!("there is no column {name}"))
                .naming(&[name])
                .with_text(format_args!("; the columns are {}{more}", names.join(", ")))
                .with_detail(Detail::Column)
        })
    }

    pub fn names(&self, ids: &[ColumnId]) -> Vec<String> {
        let columns = ids.iter().filter_map(|&id| self.column(id).ok());
        columns.map(|column| column.name.clone()).collect()
    }

    /// The ids of the named columns, checked to be fit for a key.
    pub fn key(&self, names: &[String], role: &str) -> Result<Vec<ColumnId>> {
        let mut ids = Vec::new();
        for name in names {
            let column = self.named(name)?;
            if !column.column_type.can_be_key() {
                return Err(Error::invalid(format!(
                    "column {name} is {}, which cannot be part of a {role}",
                    column.column_type
                )));
            }
            if ids.contains(&column.id) {
                return Err(Error::invalid(format!(
                    "the {role} names column {name} twice"
                )));
            }
            ids.push(column.id);
        }
        Ok(ids)
    }

    /// One order for a set of key columns, so that `ON (a, b)` and `ON (b, a)` share an index:
    /// that of the primary key, then of the cluster key, then of the table.
    pub fn in_index_order(&self, key: &[ColumnId]) -> Vec<ColumnId> {
        let clustered = self.cluster_by.iter().flat_map(Term::columns);
        let preferred: Vec<_> = self.primary_key.iter().chain(clustered).collect();
        let mut key = key.to_vec();
        key.sort_by_key(|id| {
            (
                preferred
                    .iter()
                    .position(|other| *other == id)
                    .unwrap_or(usize::MAX),
                *id,
            )
        });
        key
    }

    pub fn key_schema(&self, ids: &[ColumnId]) -> Result<KeySchema> {
        let typed = |&id| Ok((id, self.column(id)?.column_type.clone()));
        ids.iter().map(typed).collect()
    }

    /// What blocks are sorted by: CLUSTER BY, or else the primary key.
    pub fn cluster_key(&self) -> Vec<Term> {
        if self.cluster_by.is_empty() {
            self.primary_key
                .iter()
                .map(|&id| Term::Column(id))
                .collect()
        } else {
            self.cluster_by.clone()
        }
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        require(!self.columns.is_empty(), "a table has no column")?;
        let sound = |column: &Column| column.column_type.fault().is_none();
        require(
            self.columns.iter().all(sound),
            "a column has an impossible type",
        )?;
        let clustered = self.cluster_by.iter().flat_map(Term::columns);
        let mut keyed = self
            .primary_key
            .iter()
            .chain(&self.version_column)
            .chain(clustered);
        require(
            keyed.all(|&id| self.position(id).is_ok()),
            "a key names no column",
        )?;
        require(
            (1..=MAX_BLOCK_ROWS).contains(&self.block_rows()),
            "the block size is impossible",
        )
    }
}
