//! A small, strict Delta reader: it panics at whatever the protocol forbids.

use std::collections::BTreeMap;

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use roaring::RoaringTreemap;
use serde_json::Value;
use upfuse_storage::arrow::array::{AsArray, RecordBatch};
use upfuse_storage::arrow::datatypes::Int64Type;
use upfuse_storage::arrow::json::LineDelimitedWriter;

use crate::simulation::disk::Disk;
use crate::support::Rows;

/// The log of one table.
pub struct Log {
    disk: Disk,
    table: String,
}

impl Log {
    pub fn of(disk: &Disk, table: u64) -> Self {
        let (disk, table) = (disk.clone(), format!("tables/{table:016x}"));
        Self { disk, table }
    }

    /// That of the only table on a disk.
    pub fn on(disk: &Disk) -> Self {
        let table = format!("tables/{}", disk.list("tables")[0].name);
        let disk = disk.clone();
        Self { disk, table }
    }

    fn read(&self, path: &str) -> Bytes {
        let bytes = self.disk.read(&format!("{}/{path}", self.table));
        bytes.unwrap_or_else(|| panic!("{path} is missing"))
    }

    pub fn names(&self) -> Vec<String> {
        let listed = self.disk.list(&format!("{}/_delta_log", self.table));
        listed.into_iter().map(|file| file.name).collect()
    }

    fn numbered(&self, suffix: &str) -> Vec<u64> {
        let number = |name: &String| name.strip_suffix(suffix)?.parse().ok();
        self.names().iter().filter_map(number).collect()
    }

    pub fn versions(&self) -> Vec<u64> {
        self.numbered(".json")
    }

    pub fn checkpoints(&self) -> Vec<u64> {
        self.numbered(".checkpoint.parquet")
    }

    pub fn entry(&self, version: u64) -> Vec<Value> {
        lines(&self.read(&format!("_delta_log/{version:020}.json")))
    }

    fn checkpoint(&self, version: u64) -> Vec<Value> {
        let mut writer = LineDelimitedWriter::new(Vec::new());
        for batch in self.batches(&format!("_delta_log/{version:020}.checkpoint.parquet")) {
            writer.write(&batch).unwrap();
        }
        lines(&writer.into_inner())
    }

    fn batches(&self, path: &str) -> Vec<RecordBatch> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(self.read(path)).unwrap();
        reader.build().unwrap().map(Result::unwrap).collect()
    }

    /// Whether all that is left is an entry which asks for a feature that no reader has.
    pub fn is_closed(&self) -> bool {
        let is_closing = |version| {
            let feature = &self.entry(version)[0]["protocol"]["readerFeatures"][0];
            feature == "upfuseTableWasDroppedOrReplaced"
        };
        self.checkpoints().is_empty() && matches!(self.versions()[..], [last] if is_closing(last))
    }

    /// The rows at the newest version; `None` if there is no log.
    pub fn rows(&self) -> Option<Rows> {
        if self.names().iter().any(|name| name == "_last_checkpoint") {
            let pointer = lines(&self.read("_delta_log/_last_checkpoint")).remove(0);
            assert!(pointer["version"].as_u64() <= self.checkpoints().pop());
        }
        let newest = self.versions().pop().max(self.checkpoints().pop())?;
        Some(self.rows_at(newest))
    }

    pub fn rows_at(&self, version: u64) -> Rows {
        let start = self.checkpoints().into_iter().rfind(|at| *at <= version);
        let entries = (start.map_or(0, |start| start + 1)..=version).map(|at| self.entry(at));
        let start = start.map(|start| self.checkpoint(start));
        let (mut files, mut has_protocol, mut has_metadata) = (BTreeMap::new(), false, false);
        for actions in start.into_iter().chain(entries) {
            let all = |kind| actions.iter().filter_map(move |action| action.get(kind));
            has_protocol |= all("protocol").count() == 1;
            has_metadata |= all("metaData").count() == 1;
            let path = |action: &Value| action["path"].as_str().unwrap().to_owned();
            for remove in all("remove") {
                let mask = files.remove(&path(remove));
                assert_eq!(mask.as_ref(), Some(&remove["deletionVector"]));
            }
            for add in all("add") {
                assert_eq!(files.insert(path(add), add["deletionVector"].clone()), None);
            }
        }
        assert!(has_protocol && has_metadata);
        let mut rows = Rows::new();
        for (path, mask) in files {
            let (mask, mut position) = (self.mask(&mask), 0);
            for batch in self.batches(&path) {
                let column = |name| batch[name].as_primitive::<Int64Type>().values();
                for (id, n) in column("id").iter().zip(column("n")) {
                    assert!(mask.contains(position) || rows.insert(*id, *n).is_none());
                    position += 1;
                }
            }
        }
        rows
    }

    fn mask(&self, descriptor: &Value) -> RoaringTreemap {
        let Some(encoded) = descriptor["pathOrInlineDv"].as_str() else {
            return RoaringTreemap::new();
        };
        let id = uuid::Uuid::from_slice(&z85::decode(encoded).unwrap()).unwrap();
        let number = |name: &str| descriptor[name].as_u64().unwrap() as usize;
        let file = self.read(&format!("deletion_vector_{id}.bin"));
        let vector = &file[number("offset") + 4..][..number("sizeInBytes")];
        let mask = RoaringTreemap::deserialize_from(&vector[4..]).unwrap();
        assert_eq!(mask.len() as usize, number("cardinality"));
        mask
    }
}

fn lines(text: &[u8]) -> Vec<Value> {
    assert!(text.ends_with(b"\n"), "a file is torn");
    let values = serde_json::Deserializer::from_slice(text).into_iter();
    values.map(Result::unwrap).collect()
}
