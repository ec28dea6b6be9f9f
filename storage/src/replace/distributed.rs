//! Distributed prepare and commit: many processes prepare writes, and one commits them all.
//!
//! A worker takes its input through stage 6. The committer joins the workers' keys and matches as
//! if they were the chunks of one input, so it probes only the blocks that changed meanwhile.

use std::collections::HashMap;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_bytes::ByteBuf;

use super::chunk::KeyChunk;
use super::input::Rules;
use super::intake::Input;
use super::job::Job;
use super::pending::PendingWrite;
use super::probe::{self, Hits, Matches};
use crate::error::Mention;
use crate::format::envelope;
use crate::format::paths::{Id, TableFile};
use crate::format::prepared::{BlockMatches, KeyFile, PreparedRecord};
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::keys::Keys;
use crate::scan::LookupKeys;
use crate::store::TableFiles;
use crate::util::compacted;
use crate::{Error, ErrorKind, Result};

/// Stores the input's keys, and describes the write for the process that will commit it.
pub(super) fn record(
    Job { rules, target, .. }: &Job,
    mut input: Input,
    matches: &Matches,
    snapshot: &Snapshot,
    commit: u64,
) -> Result<PreparedRecord> {
    let files = &target.files;
    let key_files = (0..input.keys.len())
        .map(|number| write_keys(files, &*input.keys.get(rules, number)?))
        .collect::<Result<_>>()?;
    [input.report.bytes_read, input.report.bytes_written] = files.take_io_bytes();
    let conflict_key = rules.schema.names(&rules.key);
    Ok(PreparedRecord {
        id: files.store().new_id(),
        name: rules.table.clone(),
        table: snapshot.table,
        base: SnapshotRef {
            commit,
            id: snapshot.id,
        },
        schema_version: snapshot.schema.version,
        conflict_key: conflict_key.iter().map(|name| name.to_string()).collect(),
        matches: matches.hits().map(stored).collect::<Result<_>>()?,
        appended: input.appended,
        key_files,
        deleting_rows: input.deleting_rows,
        report: input.report,
        depends_on_rows: rules.depends_on_rows,
        tombstones: input.tombstones,
    })
}

/// One write made of `parts`, which were prepared for the job's schema and conflict key.
pub(crate) fn join_prepared(
    job: Job,
    snapshot: &Snapshot,
    parts: &[&PreparedRecord],
) -> Result<PendingWrite> {
    let (Job { rules, target, .. }, mut input) = (&job, Input::default());
    let (mut ends, mut first_chunks) = (Vec::new(), Vec::new());
    for (number, part) in parts.iter().enumerate() {
        first_chunks.push(input.keys.len() as u64);
        for &id in &part.key_files {
            target.cancel.check()?;
            let chunk = read_keys(&target.files, rules, id)
                .map_err(|error| advise_preparing_again(part, error))?;
            let keys = &chunk.lookup.keys;
            ends.push((number, keys.take(&[0, keys.len() as u32 - 1])));
            input.keys.push(target, chunk, false)?;
        }
        input.appended.extend(part.appended.iter().cloned());
        input.tombstones.extend(part.tombstones.iter().cloned());
        input.deleting_rows += part.deleting_rows;
        input.report.rows_added += part.report.rows_added;
        input.report.original_row_number += part.report.original_row_number;
        input.report.bytes_read += part.report.bytes_read;
        input.report.bytes_written += part.report.bytes_written;
    }
    // A commit must never name a file that is gone.
    let files = &target.files;
    let blocks = parts
        .iter()
        .flat_map(|part| part.blocks().map(move |block| (part, block)));
    target.pool().map(blocks, |(part, block)| {
        let tail = block.meta.tail_start..block.meta.file_bytes();
        let read = files.read_checked(&block.meta, Some(tail));
        read.map(drop)
            .map_err(|error| advise_preparing_again(part, error))
    })?;
    refuse_shared_keys(&job, &input, parts, &ends)?;
    // On different snapshots, a part may not have seen a block in which another found matches.
    let matches = match parts.iter().all(|part| part.base == parts[0].base) {
        true => restore_matches(files, snapshot, parts, &first_chunks)?,
        false => Matches::default(),
    };
    Ok(PendingWrite::new(job, input, matches))
}

fn restore_matches(
    files: &TableFiles,
    snapshot: &Snapshot,
    parts: &[&PreparedRecord],
    first_chunks: &[u64],
) -> Result<Matches> {
    let mut matches = Matches::default();
    let blocks = files.blocks(snapshot)?.into_iter();
    let blocks: HashMap<_, _> = blocks
        .map(|placed| (placed.block.meta.id, placed))
        .collect();
    for (part, first_chunk) in parts.iter().zip(first_chunks) {
        let damaged = |cause| {
            Error::new(ErrorKind::Damaged, "the file of prepared write ")
                .with_mention(Mention::PreparedWrite, part.id)
                .with_text(format!(" is damaged: {cause}"))
        };
        let renumbered = |bytes: &[u8]| -> Result<RoaringTreemap> {
            let keys = RoaringTreemap::deserialize_from(bytes).map_err(damaged)?;
            Ok(keys.iter().map(|key| key + (first_chunk << 32)).collect())
        };
        for found in &part.matches {
            let placed = blocks.get(&found.block);
            let Some(placed) = placed.filter(|placed| placed.block.mask == found.mask) else {
                continue;
            };
            let hits = matches.searched(placed);
            hits.rows |= RoaringBitmap::deserialize_from(&found.rows[..]).map_err(damaged)?;
            hits.replacing |= renumbered(&found.replacing)?;
            hits.losers |= renumbered(&found.losers)?;
            hits.replacing_count += found.replacing_count;
            hits.losing_rows += found.losing_rows;
            hits.read_keys |= found.read_keys;
        }
    }
    Ok(matches)
}

/// `ends` has each chunk's part, and its first and last key.
fn refuse_shared_keys(
    job: &Job,
    input: &Input,
    parts: &[&PreparedRecord],
    ends: &[(usize, Keys)],
) -> Result<()> {
    let mut order: Vec<_> = (0..ends.len()).collect();
    order.sort_by(|&left, &right| ends[left].1.compare(0, &ends[right].1, 0));
    for (position, &left) in order.iter().enumerate() {
        let (part, range) = &ends[left];
        let overlapping = order[position + 1..]
            .iter()
            .take_while(|&&right| ends[right].1.compare(0, range, 1).is_le());
        for &right in overlapping.filter(|&&right| ends[right].0 != *part) {
            let own = input.keys.get(&job.rules, left)?;
            let other = input.keys.get(&job.rules, right)?;
            if let Some(key) = first_shared(&own.lookup.keys, &other.lookup.keys) {
                let pair = [parts[*part], parts[ends[right].0]];
                return Err(shared_key(job, pair, own.lookup.keys.take(&[key]))?);
            }
        }
    }
    Ok(())
}

fn shared_key(
    Job { rules, target, .. }: &Job,
    [first, second]: [&PreparedRecord; 2],
    key: Keys,
) -> Result<Error> {
    let lookup = LookupKeys::new(key, rules.key_schema.clone(), rules.schema.clone());
    let mut what = "delete one and the same key".to_owned();
    for block in first.appended.iter().chain(&second.appended) {
        if let Some(&(row, _)) = lookup.find(&target.files, block)?.matches.first() {
            let key = probe::describe_stored_key(rules, target, block, row)?;
            what = format!("both have the key {key}");
            break;
        }
    }
    Ok(Error::new(ErrorKind::DuplicateKey, "the prepared writes ")
        .with_mention(Mention::PreparedWrite, first.id)
        .with_text(" and ")
        .with_mention(Mention::PreparedWrite, second.id)
        .with_text(format!(
            " {what}, so nothing was committed: split the input by key, or commit them one \
                 after the other"
        )))
}

/// No backup has a file that was never committed, but its part can be made again.
fn advise_preparing_again(part: &PreparedRecord, error: Error) -> Error {
    if error.kind() != ErrorKind::Damaged {
        return error;
    }
    Error::new(ErrorKind::Damaged, "cannot commit the prepared write ")
        .with_mention(Mention::PreparedWrite, part.id)
        .with_text(", so prepare it again: ")
        .with_cause(error.without(&Mention::RestoreAdvice))
}

/// The position in `left` of the first key that `right` has too. Both ascend.
fn first_shared(left: &Keys, right: &Keys) -> Option<u32> {
    let (mut own, mut other) = (0, 0);
    while own < left.len() && other < right.len() {
        match left.compare(own, right, other) {
            std::cmp::Ordering::Less => own += 1,
            std::cmp::Ordering::Greater => other += 1,
            std::cmp::Ordering::Equal => return Some(own as u32),
        }
    }
    None
}

fn stored(hits: &Hits) -> Result<BlockMatches> {
    let [mut rows, mut replacing, mut losers] = [(); 3].map(|()| Vec::new());
    hits.rows
        .serialize_into(&mut rows)
        .and_then(|()| hits.replacing.serialize_into(&mut replacing))
        .and_then(|()| hits.losers.serialize_into(&mut losers))
        .map_err(Error::internal)?;
    Ok(BlockMatches {
        block: hits.placed.block.meta.id,
        mask: hits.placed.block.mask,
        rows: rows.into(),
        replacing_count: hits.replacing_count,
        replacing: replacing.into(),
        losers: losers.into(),
        losing_rows: hits.losing_rows,
        read_keys: hits.read_keys,
    })
}

fn write_keys(files: &TableFiles, chunk: &KeyChunk) -> Result<Id> {
    let (batch, split) = chunk.to_batch()?;
    let columns = batch.columns().iter().map(compacted);
    let batch =
        arrow::array::RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    let file = KeyFile {
        id: files.store().new_id(),
        split,
        batch: ByteBuf::from(writer.into_inner()?),
    };
    files.write(TableFile::Keys(file.id), envelope::encode(&file)?)?;
    Ok(file.id)
}

fn read_keys(files: &TableFiles, rules: &Rules, id: Id) -> Result<KeyChunk> {
    let name = TableFile::Keys(id);
    let file: KeyFile = envelope::decode(&files.full_path(name), &files.read(name, None)?)?;
    let batch = StreamReader::try_new(&file.batch[..], None)
        .and_then(|mut batches| batches.next().transpose())
        .map_err(|cause| files.damaged(name, cause))?;
    match batch.filter(|batch| file.id == id && batch.num_rows() > 0) {
        Some(batch) => KeyChunk::from_batch(rules, &batch, file.split),
        None => Err(files.damaged(name, "it holds other keys")),
    }
}
