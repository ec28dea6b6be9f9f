//! Writes Arrow batches in two steps, then joins the table with one of a DataFusion context.
//!
//! Run it with `cargo run --example embed`.

use std::sync::Arc;

use upfuse::Database;
use upfuse::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use upfuse::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(&folder.path().to_string_lossy())?;
    let create = "CREATE TABLE item (id INT PRIMARY KEY, name STRING)";
    database.session().execute(create).await?;

    // Other processes could prepare these, and send them with `to_json`.
    let item = database.table("item")?;
    let mut parts = Vec::new();
    for (id, name) in [(1, "bolt"), (2, "nut")] {
        let rows = RecordBatch::try_from_iter([
            ("id", Arc::new(Int32Array::from(vec![id])) as ArrayRef),
            ("name", Arc::new(StringArray::from(vec![name]))),
        ]);
        parts.push(item.prepare_replace(&[], [rows])?);
    }
    database.commit_prepared(&parts)?;

    let context = SessionContext::new();
    context.register_catalog("upfuse", database.catalog());
    let own = "CREATE TABLE sold (id INT, pieces INT) AS VALUES (1, 5), (2, 7), (1, 30)";
    context.sql(own).await?;
    let joined = "SELECT name, sum(pieces) AS pieces
                  FROM upfuse.default.item JOIN sold USING (id) GROUP BY name ORDER BY name";
    context.sql(joined).await?.show().await?;
    Ok(())
}
