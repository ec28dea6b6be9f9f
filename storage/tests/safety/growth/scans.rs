//! A scan that tests its columns one after another reads each block in one request.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use upfuse_storage::Error;
use upfuse_storage::scan::{ScanColumn, ScanRequest};

use super::bucket::Bucket;
use crate::support::{Rows, batch, definition};

#[test]
fn a_tested_column_takes_no_request_of_its_own() {
    let (bucket, mut rng) = (Bucket::new(), fastrand::Rng::with_seed(1));
    let rows: Rows = (0..30_000).map(|_| (rng.i64(..), rng.i64(..))).collect();
    let table = (bucket.open()).create_table("t", &definition("t", 30_000));
    let written = (table.unwrap()).insert([Ok::<_, Error>(batch("t", &rows))]);
    written.unwrap();

    let state = bucket.open().begin().unwrap().table(&"t".into()).unwrap();
    let request = ScanRequest {
        columns: vec![ScanColumn::Column(0), ScanColumn::Column(1)],
        ..ScanRequest::default()
    };
    let plan = state.plan_scan(&request).unwrap().with_cache();
    let mut block = plan.open(0, &[]).unwrap().unwrap();
    let stretch = block.next_stretch(usize::MAX, false, &[1]);
    let (mut stretch, mut found) = (stretch.unwrap().unwrap(), Vec::new());
    let is_negative = |rows, columns: Vec<ArrayRef>| {
        let values = columns[0].as_primitive::<Int64Type>();
        Ok::<_, Error>(BooleanBuffer::collect_bool(rows, |at| values.value(at) < 0))
    };
    let cost = bucket.cost_of(|| {
        let failure = stretch.keep_passing(&[1], true, &is_negative).unwrap();
        assert!(failure.is_none());
        for batch in stretch.read(&[0], &[]).unwrap() {
            found.extend_from_slice(
                batch
                    .unwrap()
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values(),
            );
        }
    });
    let expected = rows.iter().filter(|(_, value)| **value < 0);
    assert!(found.iter().eq(expected.map(|(key, _)| key)));
    assert_eq!(cost.requests, 1);
}
