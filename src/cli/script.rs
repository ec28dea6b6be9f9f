//! Runs a script as it arrives, up to its first failing statement.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use upfuse_formats::input::{InputOptions, Unconfined, find_files};
use upfuse_storage::objects::ObjectUrl;
use upfuse_syntax::StatementSplitter;

use super::runner::Runner;
use upfuse::{Error, ErrorKind, Result};

/// A longer line is read in pieces.
const PIECE_BYTES: u64 = 1 << 20;
/// Above the session's own limit on a statement. It keeps text that never ends from filling memory.
const MAX_UNFINISHED_BYTES: usize = 66 << 20;

pub(super) fn run_file(runner: &mut Runner, path: &str) -> Result<()> {
    if ObjectUrl::parse(path)?.is_some() {
        let files = find_files(&[path.to_owned()], &InputOptions::default(), &Unconfined)?;
        return files.iter().try_for_each(|file| {
            run(
                runner,
                &mut BufReader::new(file.contents()?),
                Some(&file.name),
            )
        });
    }
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    run(runner, &mut BufReader::new(file), Some(path))
}

/// Errors give the line on which their statement starts, if the script has a `name`.
pub(super) fn run(runner: &mut Runner, script: &mut dyn BufRead, name: Option<&str>) -> Result<()> {
    let at_line = |line: u64, error: Error| match name {
        Some(name) => error.at(format_args!("{name}, line {line}")),
        None => error,
    };
    let refusal = |line: u64, message: &str| at_line(line, Error::new(ErrorKind::Invalid, message));
    let mut splitter = StatementSplitter::new();
    let (mut line, mut first_line, mut unfinished_bytes) = (1, 1, 0);
    let mut piece = Vec::new();
    loop {
        let read = script.take(PIECE_BYTES).read_until(b'\n', &mut piece);
        let at_end = read.map_err(|error| unreadable(name.unwrap_or_default(), &error))? == 0;
        let text = whole_characters(&piece, at_end)
            .ok_or_else(|| refusal(line, "this is not UTF-8 text; save the script as UTF-8"))?;
        if !splitter.has_partial() {
            first_line = line;
        }
        splitter.push(if line == 1 && unfinished_bytes == 0 {
            text.trim_start_matches('\u{feff}')
        } else {
            text
        });
        unfinished_bytes += text.len();
        while let Some(statement) = splitter
            .next_statement()
            .or_else(|| at_end.then(|| splitter.finish())?)
        {
            runner
                .run(&statement)
                .map_err(|error| at_line(first_line, error))?;
            (first_line, unfinished_bytes) = (line, 0);
        }
        if at_end {
            return Ok(());
        }
        if unfinished_bytes > MAX_UNFINISHED_BYTES {
            return Err(refusal(
                first_line,
                "the statement is longer than the limit of 64 MiB; split it, or load the rows \
                 from a file",
            ));
        }
        line += u64::from(text.ends_with('\n'));
        piece.drain(..text.len());
    }
}

/// The text of a piece, short of a character that the next piece completes.
fn whole_characters(piece: &[u8], at_end: bool) -> Option<&str> {
    match std::str::from_utf8(piece) {
        Ok(text) => Some(text),
        Err(error) if error.error_len().is_none() && !at_end => {
            std::str::from_utf8(&piece[..error.valid_up_to()]).ok()
        }
        Err(_) => None,
    }
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {name}: {error}"))
}
