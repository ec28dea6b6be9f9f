//! The columns of files that store their types: what Parquet, Arrow IPC and frames share.

mod fit;
mod pandas;

use std::ops::Range;

use arrow::datatypes::{DataType, Field};
use upfuse_storage::{ColumnType, Error, ErrorKind, Result};

pub(super) use self::fit::{Fit, with_nanosecond_advice, with_shared_texts};
pub(super) use self::pandas::{METADATA_KEY as PANDAS_KEY, Sequence};
use super::InputOptions;
use super::column::JSON_EXTENSION;
use super::durations::{counted_type, with_leaves};
use super::hints::WithOption;
use super::names::{distinct_columns, name_key, trim_name};

pub(super) const UUID_EXTENSION: &str = "arrow.uuid";

/// A top-level column of a file.
pub(super) struct StoredColumn {
    pub name: String,
    pub key: String,
    pub column_type: Option<ColumnType>,
    /// Its leaves in Parquet, or its field in Arrow.
    pub leaves: Range<usize>,
    pub is_uuid: bool,
    pub has_int96: bool,
    /// Its values, if the file does not store them.
    pub sequence: Option<Sequence>,
    /// Why it cannot be read. That is an error only for whoever reads it.
    pub refusal: Option<Error>,
}

impl StoredColumn {
    /// The column of `file` that decodes as `field`. `extension` names the Arrow extension type that
    /// says what its values mean.
    pub fn new(file: &str, field: &Field, extension: Option<&str>, leaves: Range<usize>) -> Self {
        let decoded = field.data_type();
        let held = ColumnType::from_arrow(&held_type(decoded));
        let unheld = match extension {
            // Its numbers count days, months or years, which the next file may choose otherwise.
            Some("pandas.period") => Some("pandas.period".to_owned()),
            _ => held.is_none().then(|| decoded.to_string()),
        };
        let refusal = unheld.map(|unheld| {
            let message = format!(
                "{file}: the column {} has the type {unheld}, which no table can hold; leave it \
                 out with ",
                field.name()
            );
            Error::new(ErrorKind::Unsupported, message)
                .with_option("ignore_columns", &[field.name()])
        });
        let is_uuid =
            extension == Some(UUID_EXTENSION) && *decoded == DataType::FixedSizeBinary(16);
        let column_type = match decoded {
            DataType::Null => None,
            _ if is_uuid => Some(ColumnType::String),
            _ if extension == Some(JSON_EXTENSION) => Some(ColumnType::Json),
            _ => held,
        };
        let name = trim_name(field.name()).to_owned();
        Self {
            key: name_key(&name),
            name,
            column_type,
            leaves,
            is_uuid,
            has_int96: false,
            sequence: None,
            refusal,
        }
    }

    fn of_sequence(name: &str, sequence: Sequence) -> Self {
        Self {
            name: name.to_owned(),
            key: name_key(name),
            column_type: Some(ColumnType::Int64),
            leaves: 0..0,
            is_uuid: false,
            has_int96: false,
            sequence: Some(sequence),
            refusal: None,
        }
    }
}

/// Gives the columns of a file of `rows` rows their final names, and drops those that are no data.
/// `pandas` is what the file's metadata has under [`PANDAS_KEY`].
pub(super) fn settle(
    file: &str,
    mut columns: Vec<StoredColumn>,
    pandas: Option<&str>,
    rows: i64,
    options: &InputOptions,
) -> Result<Vec<StoredColumn>> {
    pandas::settle_index(file, pandas, rows, &mut columns, options);
    let names = columns.iter().map(|column| column.name.clone()).collect();
    for (column, name) in columns
        .iter_mut()
        .zip(distinct_columns(file, names, options)?)
    {
        (column.key, column.name) = (name_key(&name), name);
    }
    columns.retain(|column| !options.ignores(&column.name));
    Ok(columns)
}

/// The type in which a table keeps decoded values. Each value is checked against it.
fn held_type(decoded: &DataType) -> DataType {
    /// BigQuery's BIGNUMERIC has 38 places, which in 38 digits would leave none before the point.
    const WIDE_DECIMAL_SCALE: i8 = 18;
    with_leaves(&counted_type(decoded), &|leaf| match leaf {
        DataType::Decimal256(39.., scale) => {
            Some(DataType::Decimal128(38, WIDE_DECIMAL_SCALE.min(*scale)))
        }
        _ => None,
    })
}
