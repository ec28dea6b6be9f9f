//! Applies only the files that a table has no record of, and records them in the same commit.
//!
//! The result must not depend on how the files fall into runs. So among files the later row of a
//! key wins, `readiness` holds back files behind an unfinished one, and `late` refuses a file that
//! would undo one that follows it.

mod late;
mod readiness;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use upfuse_formats::input::{Input, InputOptions, ListedFile, list_files};
use upfuse_storage::transaction::{LoadedFile, TableState};
use upfuse_storage::{ErrorKind, TableName};

use super::request::{FileCounts, NewOnly, ReplaceFiles, ReplacedFiles};
use super::upsert::upsert;
use crate::context::Context;
use crate::error::{Result, invalid};

/// A listed file, beside the table's record of it.
struct Candidate {
    file: ListedFile,
    /// Set if the table holds what the file holds now.
    applied: Option<LoadedFile>,
}

pub(super) fn replace_new_files(
    context: &Context,
    name: &TableName,
    request: &ReplaceFiles,
    rules: &NewOnly,
) -> Result<ReplacedFiles> {
    let mut options = request.input.clone();
    options.cancel = context.cancel().clone();
    let stored = context.transaction.entry(name);
    let stored = stored
        .map(|_| context.transaction.table(name))
        .transpose()?;
    let listed = list(&request.files, &options)?;
    let (mut files, mut records) = compare(context, listed, stored.as_ref(), rules)?;
    let waiting = readiness::hold_back(&mut files, rules.watch.as_ref());
    let new = files.iter().filter(|file| file.applied.is_none());
    let new: Vec<_> = new.map(|candidate| candidate.file.clone()).collect();

    let mut replaced = ReplacedFiles::default();
    if !new.is_empty() {
        if let Some(stored) = stored.as_ref().filter(|_| !rules.allow_late) {
            late::check(context, stored, request, &quiet(&options), &files)?;
        }
        // Before the files are opened, which fails if they have changed since they were listed.
        let checksums = new.iter().map(|file| {
            options.cancel.check()?;
            file.checksum()
        });
        let checksums = checksums.collect::<upfuse_storage::Result<Vec<_>>>()?;
        let input;
        (replaced, input) = apply(context, request, &options, &new)
            .map_err(|error| readiness::blame_youth(error, &new, rules.watch.as_ref()))?;
        let rows = input.files().into_iter();
        let rows = rows.map(|(file, rows)| (&file.identity, rows));
        let rows: HashMap<_, _> = rows.collect();
        records.extend(
            new.iter()
                .zip(checksums)
                .map(|(file, checksum)| LoadedFile {
                    name: file.identity.clone(),
                    bytes: file.bytes,
                    modified_us: file.modified_us(),
                    checksum,
                    rows: rows.get(&file.identity).copied().unwrap_or(0),
                    loaded_us: context.started_us,
                }),
        );
    }
    if !request.dry_run && !records.is_empty() {
        let seen = stored.map_or_else(|| context.transaction.table(name), Ok)?;
        context.transaction.record_loaded_files(&seen, records)?;
    }
    replaced.files = Some(FileCounts {
        new: new.len() as u64,
        known: (files.len() - new.len()) as u64,
        waiting,
    });
    Ok(replaced)
}

/// Each file once, however many patterns or links lead to it.
fn list(patterns: &[String], options: &InputOptions) -> Result<Vec<ListedFile>> {
    let mut files = list_files(patterns, options)?;
    if let Some(stream) = files.iter().find(|file| file.is_stream()) {
        let message = format!("{} is not a file, so ", stream.name);
        return Err(invalid(message)
            .with_option("new_only")
            .with_text(" cannot know it again"));
    }
    let mut seen = HashSet::new();
    // A shell's glob names a file that is still empty, where a folder's listing leaves it out.
    files.retain(|file| file.bytes > 0 && seen.insert(file.identity.clone()));
    Ok(files)
}

/// Also gives new records for the files that were only touched, so that they are not hashed again.
fn compare(
    context: &Context,
    listed: Vec<ListedFile>,
    stored: Option<&TableState>,
    rules: &NewOnly,
) -> Result<(Vec<Candidate>, Vec<LoadedFile>)> {
    let names: Vec<_> = listed.iter().map(|file| file.identity.as_str()).collect();
    let recorded = stored.map(|stored| stored.loaded_files_among(&names));
    let mut recorded = recorded.transpose()?.unwrap_or_default();
    let (mut files, mut touched) = (Vec::with_capacity(listed.len()), Vec::new());
    for file in listed {
        context.cancel().check()?;
        let applied = match recorded.remove(&file.identity) {
            Some(record) if looks_the_same(&file, &record) => Some(record),
            Some(record) if has_the_same_contents(&file, &record)? => {
                touched.push(LoadedFile {
                    modified_us: file.modified_us(),
                    ..record.clone()
                });
                Some(record)
            }
            Some(record) if !rules.allow_changed => return Err(changed(&file, &record)),
            _ => None,
        };
        files.push(Candidate { file, applied });
    }
    Ok((files, touched))
}

fn looks_the_same(file: &ListedFile, record: &LoadedFile) -> bool {
    file.bytes == record.bytes
        && match (&file.etag, &record.checksum) {
            (Some(etag), Some(recorded)) => etag == recorded,
            _ => file.modified_us() == record.modified_us,
        }
}

fn has_the_same_contents(file: &ListedFile, record: &LoadedFile) -> Result<bool> {
    let may_be = file.bytes == record.bytes && record.checksum.is_some();
    Ok(may_be && file.checksum()? == record.checksum)
}

fn changed(file: &ListedFile, record: &LoadedFile) -> crate::error::Failure {
    let how = match (record.bytes, file.bytes) {
        (then, now) if then == now => "its contents differ".to_owned(),
        (then, now) => format!("it had {then} bytes, and has {now}"),
    };
    let name = &file.name;
    invalid(format!(
        "{name} has changed since it was applied: {how}. Restore it or move it away, or let "
    ))
    .with_option("allow_changed")
    .with_text(" apply it again")
}

/// A key may be repeated between files, as it could between runs, but not within one.
fn apply(
    context: &Context,
    request: &ReplaceFiles,
    options: &InputOptions,
    files: &[ListedFile],
) -> Result<(ReplacedFiles, Arc<Input>)> {
    let run = |request: &ReplaceFiles, options: &InputOptions, files: &[ListedFile]| {
        let open = |target: Option<&Schema>| Ok(Input::open_listed(files, options, target)?.into());
        upsert(context, request, &open)
    };
    let start = context.transaction.savepoint();
    let repeat = match run(request, options, files) {
        Err(error) if error.0.kind() == ErrorKind::DuplicateKey && files.len() > 1 => error,
        outcome => return outcome,
    };
    if request.last_wins {
        return Err(repeat);
    }
    let options = quiet(options);
    // The table has the columns of all the files by now.
    let alone = ReplaceFiles {
        dry_run: true,
        update_only_given: false,
        reset_missing: true,
        progress: None,
        ..request.clone()
    };
    for file in files.chunks(1) {
        match run(&alone, &options, file) {
            Err(error) if error.0.kind() != ErrorKind::Invalid => return Err(error),
            // What else is wrong with it shows when it is read with the others.
            _ => {}
        }
    }
    context.transaction.restore(start);
    let together = ReplaceFiles {
        last_wins: true,
        ..request.clone()
    };
    run(&together, &options, files)
}

/// For files that are read more than once, whose notes have been given.
fn quiet(options: &InputOptions) -> InputOptions {
    let mut options = options.clone();
    options.notes = None;
    options
}
