//! Small reads of a table as it is now, for the mirror's checks of itself.

use std::sync::Arc;

use arrow::array::RecordBatch;
use postgres_protocol::escape::escape_literal;

use super::connection::{Connection, Purpose};
use super::layout::Layout;
use super::reader::Reader;
use super::split::Order;
use super::{Server, copy_again};
use crate::source::{Literal, Result, RowsBuilder, Sample, Sampler, SourceTable};

pub(super) struct RowSampler(Reader);

impl RowSampler {
    pub fn open(server: &Arc<Server>) -> Result<Self> {
        let mut connection = Connection::open(server, Purpose::Rows)?;
        connection.query(
            "SET lock_timeout = '100ms'; SET statement_timeout = '2s'; SET enable_seqscan = off",
        )?;
        Ok(Self(Reader::new(server, connection, None)))
    }

    fn read_rows(&mut self, table: &SourceTable, sample: &Sample) -> Result<RecordBatch> {
        let layout = Layout::of(table)?;
        let clauses = clauses(&layout, sample);
        let unordered = || copy_again(&table.name, "its key cannot be compared with literals");
        self.0
            .ask(table, &layout, &clauses.ok_or_else(unordered)?)?;
        let mut rows = RowsBuilder::new(&table.columns)?;
        while self.0.advance()? {
            self.0.append(table, &mut rows)?;
        }
        Ok(rows.finish()?)
    }
}

impl Sampler for RowSampler {
    fn read(&mut self, table: &SourceTable, sample: &Sample) -> Result<RecordBatch> {
        let outcome = self.read_rows(table, sample);
        outcome.map_err(|fault| match self.0.connection.failed_with(&[""]) {
            // The server's words may quote a key.
            true => copy_again(&table.name, "the source refused a sample of it"),
            false => fault,
        })
    }
}

/// What follows WHERE.
fn clauses(layout: &Layout, sample: &Sample) -> Option<String> {
    let order = Order::of(layout);
    let compare = |operator, key: &[Literal]| {
        let values: Vec<_> = key.iter().map(literal).collect();
        (values.len() == order.columns.len()).then(|| order.compare(operator, &values))
    };
    match sample {
        Sample::From { limit, .. } if layout.key.is_empty() => Some(format!("true LIMIT {limit}")),
        Sample::From { start, limit } if order.columns.len() == layout.key.len() => {
            let condition = match start {
                Some(start) => compare(">=", start)?,
                None => "true".into(),
            };
            let columns = order.columns.join(", ");
            Some(format!("{condition} ORDER BY {columns} LIMIT {limit}"))
        }
        Sample::From { .. } => None,
        Sample::Keys(keys) => {
            let conditions = keys.iter().map(|key| compare("=", key));
            Some(conditions.collect::<Option<Vec<_>>>()?.join(" OR "))
        }
    }
}

/// Quoted, so that it takes its column's type.
fn literal(value: &Literal) -> String {
    match value {
        Literal::Number(text) | Literal::Text(text) => escape_literal(text),
        Literal::Bytes(bytes) => format!("'\\x{}'", hex::encode(bytes)),
    }
}
