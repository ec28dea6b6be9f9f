//! Reads the records of a file. It passes over what it does not know, such as `control` lines.

use std::io;
use std::path::Path;

const MAX_INCLUDE_DEPTH: usize = 8;
/// The suite runs over several protocols, and a record may be meant for one of them.
const PROTOCOL: &str = "mysql";

pub struct Record {
    /// The file and line.
    pub place: String,
    pub sql: String,
    pub expected: Expected,
    /// Whether the file itself asks for the rows to be sorted.
    sorts: bool,
}

pub enum Expected {
    Success,
    Error,
    Rows(Vec<String>),
}

impl Record {
    pub fn is_scored(&self) -> bool {
        let sql = squeezed(&self.sql).to_lowercase();
        let words: Vec<_> = sql.split([' ', '(', ',']).collect();
        let names_stage = words.iter().any(|word| {
            let name = word.trim_start_matches('\'').strip_prefix('@');
            name.is_some_and(|name| {
                name.starts_with(|first: char| first.is_alphabetic() || "_~".contains(first))
            })
        });
        let defines_stage = matches!(
            words[..],
            ["create" | "drop", "stage", ..] | ["create", "or", "replace", "stage", ..]
        );
        words[0] != "set" && !names_stage && !defines_stage
    }

    pub fn is_ordered(&self) -> bool {
        !self.sorts && squeezed(&self.sql).to_lowercase().contains("order by")
    }
}

/// With one space for each run of white space.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// With the records of the files that it includes.
pub fn read(file: &Path) -> io::Result<Vec<Record>> {
    read_within(file, MAX_INCLUDE_DEPTH)
}

fn read_within(file: &Path, depth_left: usize) -> io::Result<Vec<Record>> {
    let name = file.file_name().unwrap_or_default().display();
    let text = String::from_utf8_lossy(&std::fs::read(file)?).into_owned();
    let mut records = Vec::new();
    let mut lines = (1..).zip(text.lines());
    let mut applies = true;
    while let Some((line, header)) = lines.next() {
        let words: Vec<_> = header.split_whitespace().collect();
        match words[..] {
            ["onlyif", protocol, ..] => applies &= protocol == PROTOCOL,
            ["skipif", protocol, ..] => applies &= protocol != PROTOCOL,
            ["include", other] => match file.with_file_name("").join(other) {
                other if depth_left > 0 && other.is_file() => {
                    records.extend(read_within(&other, depth_left - 1)?)
                }
                _ => println!("{name}:{line}: cannot include {other}"),
            },
            ["halt"] if applies => break,
            ["halt"] => applies = true,
            [kind @ ("statement" | "query"), ..] => {
                let body = lines.by_ref().map(|(_, text)| text);
                let mut body = body.take_while(|text| !text.trim().is_empty());
                let sql: Vec<_> = body
                    .by_ref()
                    .take_while(|text| text.trim_end() != "----")
                    .collect();
                let rows = body.map(str::to_owned).collect();
                let expected = match (kind, words.get(1)) {
                    (_, Some(&"error")) => Expected::Error,
                    ("query", _) => Expected::Rows(rows),
                    _ => Expected::Success,
                };
                if std::mem::replace(&mut applies, true) {
                    records.push(Record {
                        place: format!("{name}:{line}"),
                        sql: sql.join("\n"),
                        expected,
                        sorts: words.contains(&"rowsort"),
                    });
                }
            }
            _ => {}
        }
    }
    Ok(records)
}
