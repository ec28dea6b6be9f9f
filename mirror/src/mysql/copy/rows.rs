//! Reads the rows of a query, straight from packets into columns.

use std::time::Duration;

use arrow::array::RecordBatch;

use crate::mysql::bytes::{Bytes, Malformed, has_bit};
use crate::mysql::client::{Client, Failure};
use crate::mysql::schema::Definition;
use crate::mysql::values::{Cell, Field, copied_width, select_expression};
use crate::source::{Fault, Result, RowsBuilder, SourceTable};

const BATCH_BYTES: usize = 2 << 20;
const ROWS_PER_SIZE_CHECK: usize = 256;
/// The server sends nothing while it passes over deleted rows.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(in crate::mysql) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Selects the mirrored columns, with `from` after the word FROM.
pub(super) fn read_rows(
    client: &mut Client,
    table: &SourceTable,
    definition: &Definition,
    from: &str,
    sink: Sink,
) -> Result<(), Failure> {
    let fields = Field::all_of(table, definition)?;
    let columns = fields.iter().map(|field| select_expression(&field.column));
    let columns = columns.collect::<Vec<_>>().join(", ");
    let timeout = std::mem::replace(&mut client.packets.timeout, READ_TIMEOUT);
    let codes = client.start_rows(&format!("SELECT {columns} FROM {from}"))?;
    if codes.len() != fields.len() {
        return Err(Malformed.into());
    }
    let mut decoder = Decoder {
        table: &table.name,
        fields: codes.into_iter().map(copied_width).zip(fields).collect(),
        rows: RowsBuilder::new(&table.columns).map_err(Fault::from)?,
        scratch: Vec::new(),
    };
    let (mut count, mut unchecked_bytes) = (0, 0);
    while let Some(row) = client.next_row()? {
        decoder.append(row)?;
        (count, unchecked_bytes) = (count + 1, unchecked_bytes + row.len());
        if count % ROWS_PER_SIZE_CHECK == 0 || unchecked_bytes > BATCH_BYTES / 8 {
            unchecked_bytes = 0;
            if decoder.rows.bytes() >= BATCH_BYTES {
                sink(decoder.finish()?)?;
                count = 0;
            }
        }
    }
    client.packets.timeout = timeout;
    if count > 0 {
        sink(decoder.finish()?)?;
    }
    Ok(())
}

struct Decoder<'a> {
    table: &'a str,
    /// Each with the width of its values.
    fields: Vec<(usize, Field)>,
    rows: RowsBuilder,
    scratch: Vec<u8>,
}

impl Decoder<'_> {
    #[inline]
    fn append(&mut self, row: &[u8]) -> Result<()> {
        // The first two bits are unused.
        let mut row = Bytes(row);
        let nulls = row.take((self.fields.len() + 2).div_ceil(8))?;
        let columns = self.fields.iter().zip(&mut self.rows.columns);
        for (index, ((width, field), out)) in columns.enumerate() {
            let bytes = match width {
                _ if has_bit(nulls, index + 2) => {
                    out.append_null();
                    continue;
                }
                0 => row.string()?,
                _ => row.take(*width)?,
            };
            let scratch = &mut self.scratch;
            field.refuse_alias(bytes, self.table)?;
            if let Err(issue) = (Cell { out, scratch }).copied(&field.column.kind, bytes) {
                field.tolerate(issue, self.table)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        Ok(self.rows.finish()?)
    }
}
