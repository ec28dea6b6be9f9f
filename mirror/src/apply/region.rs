//! Deleting the rows of a region, as when a partition leaves its table.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use upfuse_storage::Result;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::ScanColumn;

use super::{Applier, scan_of};
use crate::source::Region;

impl Applier {
    /// Reads only the region's columns, of the blocks that its bounds leave.
    pub(super) fn delete_rows(&mut self, table: &str, region: &Region) -> Result<()> {
        let Some(followed) = self.followed.tables.get(table) else {
            return Ok(());
        };
        if followed.is_replaying {
            self.invalidate(table, "a partition left it while it was being copied");
            return Ok(());
        }
        let name = followed.name.clone();
        let columns = region.columns();
        let mut scan = scan_of(&columns);
        scan.columns.push(ScanColumn::RowAddress);
        scan.predicate = Some(region.predicate());
        let plan = self.transaction.table(&name)?.plan_scan(&scan)?;
        let removal = |batch: RecordBatch| {
            let values = |column| batch.column(columns.partition_point(|&other| other < column));
            let inside = BooleanArray::from(region.contains(batch.num_rows(), &values)?);
            let addresses = filter(batch.column(columns.len()), &inside)?;
            Ok(Change {
                remove: Some(addresses.as_primitive().clone()),
                ..Change::default()
            })
        };
        let mut input = (0..plan.parts()).flat_map(|part| {
            let batches = plan.read(part);
            let changes = batches.and_then(|all| all.map(|batch| removal(batch?)).collect());
            match changes {
                Ok::<Vec<_>, _>(changes) => changes.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        });
        let request = WriteRequest {
            mode: WriteMode::Insert,
            cancel: self.cancel.clone(),
            statement: "MIRROR".into(),
            ..WriteRequest::default()
        };
        self.transaction.write(&name, &request, &mut input)?;
        self.counts.writes += 1;
        Ok(())
    }
}
