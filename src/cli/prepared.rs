//! The file that `upfuse replace --prepare` writes, and `upfuse commit`, which reads many.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Instant;

use clap::Args;
use upfuse_formats::input::{InputOptions, Unconfined, find_files, list_files};
use upfuse_formats::output::{RowFormat, write_atomically, write_failure};
use upfuse_sql::frontend::ReplaceFiles;
use upfuse_storage::PreparedWrite;
use upfuse_storage::error::Mention;
use upfuse_storage::objects::ObjectUrl;

use super::console::say;
use super::runner::Runner;
use super::{open_existing, replace, report};
use upfuse::{Error, ErrorKind, Options, Result};

/// Far above what a write of billions of rows needs.
const MAX_FILE_BYTES: u64 = 4 << 30;
const SNIFFED_BYTES: u64 = 4096;

#[derive(Args)]
pub(super) struct CommitArguments {
    /// The database that the writes were prepared in
    #[arg(value_name = "DB")]
    database: String,
    /// What `upfuse replace --prepare` wrote: files, folders or URLs; - is standard input
    #[arg(value_name = "OUT.json", required = true)]
    files: Vec<String>,
}

/// The file is created first, so that a wrong path costs no work.
pub(super) fn prepare(
    location: &str,
    options: Options,
    request: ReplaceFiles,
    path: &str,
) -> Result<()> {
    let started = Instant::now();
    refuse_other_file(path)?;
    let mut runner = Runner::new(&open_existing(location, options)?, RowFormat::Table)?;
    let name = if path == "-" { "standard output" } else { path };
    let fill = |file: &mut dyn Write| {
        let write = replace::with_progress(&mut runner, request)?.prepared;
        let write = write.ok_or_else(|| Error::new(ErrorKind::Internal, "nothing was prepared"))?;
        writeln!(file, "{}", write.to_json()?).map_err(|error| write_failure(name, error))?;
        Ok(write)
    };
    let write = match path {
        "-" => fill(&mut io::stdout())?,
        _ => write_atomically(path, |file| fill(file))?,
    };
    say(&format!(
        "{}: {} prepared in {name}, nothing committed ({})",
        write.table(),
        report::counted(write.rows(), "row"),
        report::duration(started.elapsed())
    ));
    Ok(())
}

/// A mistake such as `--prepare *.csv` must not overwrite a file.
fn refuse_other_file(path: &str) -> Result<()> {
    let is_other = match ObjectUrl::parse(path)? {
        Some(url) => {
            let listed = list_files(&[path.to_owned()], &InputOptions::default())?;
            match listed.iter().find(|file| file.identity == url.to_string()) {
                Some(file) => file.bytes > 0 && parse(&mut file.contents()?, path).is_err(),
                None => false,
            }
        }
        None => {
            let has_content = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
            path != "-" && has_content && read(path).is_err()
        }
    };
    if !is_other {
        return Ok(());
    }
    let message = format!(
        "--prepare would overwrite {path}, which is no prepared write: name a new file after \
         --prepare, or delete this one"
    );
    Err(Error::new(ErrorKind::AlreadyExists, message))
}

pub(super) fn commit(arguments: &CommitArguments, options: Options) -> Result<()> {
    let started = Instant::now();
    let (mut names, mut writes) = (Vec::new(), Vec::new());
    for path in &arguments.files {
        if ObjectUrl::parse(path)?.is_none() && !Path::new(path).is_dir() {
            writes.push(read(path)?);
            names.push(path.clone());
            continue;
        }
        let patterns = std::slice::from_ref(path);
        for file in find_files(patterns, &InputOptions::default(), &Unconfined)? {
            writes.push(parse(&mut file.contents()?, &file.name)?);
            names.push(file.name);
        }
    }
    let database = open_existing(&arguments.database, options)?;
    let committed = database.commit_prepared(&writes).map_err(|error| {
        // People know these writes by their files.
        error.reworded(|mention, id| {
            let is_named =
                |write: &PreparedWrite| *mention == Mention::PreparedWrite && write.id() == id;
            Some(names[writes.iter().position(is_named)?].clone())
        })
    })?;
    let elapsed = report::duration(started.elapsed());
    for (table, written) in &committed.tables {
        say(&format!(
            "{table}: {} ({elapsed})",
            report::changes(written)
        ));
        say(&report::funnel(written, false).join("\n"));
    }
    if committed.repeated > 0 {
        let repeated = report::counted(committed.repeated as u64, "prepared write");
        say(&format!(
            "Left out as given twice or committed before: {repeated}"
        ));
    }
    Ok(())
}

fn read(path: &str) -> Result<PreparedWrite> {
    match path {
        "-" => parse(&mut io::stdin(), path),
        _ => parse(
            &mut File::open(path).map_err(|error| unreadable(path, &error))?,
            path,
        ),
    }
}

fn parse(source: &mut dyn Read, path: &str) -> Result<PreparedWrite> {
    let (mut source, mut bytes) = (source.take(SNIFFED_BYTES), Vec::new());
    source
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(path, &error))?;
    // A large file of another kind is refused by its start.
    if decode(&bytes).trim_start().starts_with('{') {
        source.set_limit(MAX_FILE_BYTES);
        source
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(path, &error))?;
    }
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unreadable(
            path,
            &"it is over 4 GiB, so it is no prepared write",
        ));
    }
    PreparedWrite::from_json(&decode(&bytes), path)
}

/// An editor or a shell may have saved the file with a byte order mark, or as UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

fn unreadable(path: &str, cause: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {path}: {cause}"))
}
