//! A damaged file gives the right answer or an error that names it, and never a wrong row.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use upfuse_storage::format::FORMAT_VERSION;
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::{Cancel, Error, ErrorKind, Result, WriteSettings};

use crate::fixture::{self, NUMBERS};
use crate::support::{
    Rows, TEXT_KEYED, create, files, open, read, replace, rows, rows_of, scan, state, upsert,
};

/// A database, and the rows of its tables.
struct Subject {
    folder: TempDir,
    tables: Vec<(&'static str, Rows)>,
}

impl Subject {
    fn with_every_kind_of_file() -> Self {
        let folder = TempDir::new().unwrap();
        fixture::generate(folder.path());
        let tables = [NUMBERS, TEXT_KEYED].map(|table| (table, fixture::expected(table)));
        let tables = tables.into();
        Self { folder, tables }
    }

    /// One block with many checksummed ranges, of which a lookup reads a few.
    fn with_a_large_block() -> Self {
        let folder = TempDir::new().unwrap();
        let (database, mut random) = (open(folder.path()), fastrand::Rng::with_seed(1));
        let stored: Rows = (0..50_000).map(|key| (key, random.i64(..))).collect();
        create(&database, TEXT_KEYED, 50_000);
        upsert(&database, TEXT_KEYED, &stored).unwrap();
        let tables = vec![(TEXT_KEYED, stored)];
        Self { folder, tables }
    }

    fn files(&self, part_of_name: &str) -> Vec<PathBuf> {
        let mut files = files(self.folder.path());
        files.retain(|file| file.to_str().unwrap().contains(part_of_name));
        files
    }

    fn newest_commit(&self) -> PathBuf {
        self.files("/commits/").pop().unwrap()
    }

    /// Looks up, replaces and scans with `file` holding `bytes` or missing, and says whether any
    /// of that met the damage. If so, CHECK TABLE must meet it too.
    fn survives(&self, file: &Path, bytes: Option<&[u8]>) -> bool {
        let original = fs::read(file).unwrap();
        match bytes {
            Some(bytes) => fs::write(file, bytes).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        let mut is_noticed = false;
        for (table, expected) in &self.tables {
            let database = open(self.folder.path());
            let stored = || state(&database, table);
            let keys = [4, 100, 251].map(|key| (key, expected[&key])).into();
            let found = stored().and_then(|it| scan(&it, ScanColumn::Column(1), Some(&keys)));
            let after_replace = database.begin().and_then(|transaction| {
                let report = replace(&transaction, table, &WriteSettings::default(), &keys)?;
                Ok((
                    report.rows_replaced,
                    transaction.table(&(*table).into())?.row_count(),
                ))
            });
            let is_met = is_refused(found, &keys, file)
                | is_refused(after_replace, &(3, expected.len() as u64), file)
                | is_refused(stored().and_then(|it| rows_of(&it)), expected, file);
            if let (true, Ok(stored)) = (is_met, stored()) {
                let findings = stored.check(&Cancel::default()).unwrap();
                let mut faults = findings.iter().filter(|finding| !finding.ok);
                let name = file.to_str().unwrap();
                assert!(
                    faults.any(|fault| fault.detail.contains(name)),
                    "{findings:?}"
                );
            }
            is_noticed |= is_met;
        }
        fs::write(file, original).unwrap();
        is_noticed
    }

    /// Flips a bit at `places` places spread over each file, and gives how many were noticed.
    fn flip_bits(&self, files: &[PathBuf], places: usize) -> usize {
        let (mut random, mut noticed, mut flips) = (fastrand::Rng::with_seed(2), 0, 0);
        for file in files {
            let original = fs::read(file).unwrap();
            let stretch = original.len().div_ceil(places);
            for start in (0..original.len()).step_by(stretch) {
                let mut bytes = original.clone();
                let end = original.len().min(start + stretch);
                bytes[random.usize(start..end)] ^= 1 << random.u8(..8);
                noticed += usize::from(self.survives(file, Some(&bytes)));
                flips += 1;
            }
        }
        eprintln!("{flips} flips in {} files, {noticed} met", files.len());
        noticed
    }
}

#[track_caller]
fn is_refused<T: PartialEq + Debug>(answer: Result<T>, right: &T, file: &Path) -> bool {
    match &answer {
        Ok(answer) => assert!(answer == right, "a wrong answer, from {}", file.display()),
        Err(error) => assert_names(error, ErrorKind::Damaged, file),
    }
    answer.is_err()
}

#[track_caller]
fn assert_names(error: &Error, kind: ErrorKind, file: &Path) {
    let is_named = error.to_string().contains(file.to_str().unwrap());
    assert!(error.kind() == kind && is_named, "{file:?}: {error:?}");
}

const NEEDED_KINDS: [&str; 4] = ["/commits/", ".segment", ".parquet", ".bin"];

#[test]
fn a_flipped_bit_in_any_file_gives_no_wrong_answer() {
    let subject = Subject::with_every_kind_of_file();
    for kind in NEEDED_KINDS {
        assert!(subject.flip_bits(&subject.files(kind), 2) > 0, "{kind}");
    }
    for helper in ["/latest", "/floors/"] {
        assert_eq!(subject.flip_bits(&subject.files(helper), 4), 0);
    }
}

#[test]
#[ignore = "flips thousands of bits"]
fn flipped_bits_at_many_places_give_no_wrong_answer() {
    let subject = Subject::with_every_kind_of_file();
    assert!(subject.flip_bits(&subject.files(""), 60) > 1000);
    let large = Subject::with_a_large_block();
    assert!(large.flip_bits(&large.files(".parquet"), 100) > 50);
}

#[test]
fn a_lookup_checks_the_parts_that_it_reads_and_needs_no_others() {
    let subject = Subject::with_a_large_block();
    let (block, key) = (&subject.files(".parquet")[0], 30_000);
    let (original, right) = (
        fs::read(block).unwrap(),
        rows([key], subject.tables[0].1[&key]),
    );
    let mut refused = Vec::new();
    for place in (0..original.len()).step_by(16 * 1024) {
        let mut bytes = original.clone();
        bytes[place] ^= 1;
        fs::write(block, bytes).unwrap();
        let stored = state(&open(subject.folder.path()), TEXT_KEYED).unwrap();
        let found = scan(&stored, ScanColumn::Column(1), Some(&right));
        refused.push(is_refused(found, &right, block));
    }
    assert!(refused.contains(&true) && refused.contains(&false));
}

#[test]
fn a_short_or_missing_file_gives_no_wrong_answer() {
    let subject = Subject::with_every_kind_of_file();
    for kind in NEEDED_KINDS.into_iter().chain(["/latest", "/floors/"]) {
        let mut noticed = 0;
        for file in subject.files(kind).iter().rev().take(3) {
            let bytes = fs::read(file).unwrap();
            for left in [None, Some(0), Some(bytes.len() / 2), Some(bytes.len() - 1)] {
                noticed += usize::from(subject.survives(file, left.map(|left| &bytes[..left])));
            }
        }
        assert_eq!(noticed > 0, NEEDED_KINDS.contains(&kind), "{kind}");
    }
}

#[test]
fn a_sound_file_under_the_name_of_another_gives_no_wrong_answer() {
    let subject = Subject::with_every_kind_of_file();
    for kind in ["/commits/", ".parquet", ".bin"] {
        let files = subject.files(kind);
        let swap =
            |pair: &[PathBuf]| subject.survives(&pair[1], Some(&fs::read(&pair[0]).unwrap()));
        assert!(files.windows(2).map(swap).filter(|met| *met).count() > 0);
    }
    let commit = fs::read(subject.newest_commit()).unwrap();
    assert!(subject.survives(&subject.files(".segment")[0], Some(&commit)));
}

#[test]
fn a_mask_of_the_same_size_does_not_pass_for_another() {
    let folder = TempDir::new().unwrap();
    let database = open(folder.path());
    create(&database, NUMBERS, 200);
    for change in [rows(0..400, 1), rows([4], 2), rows([251], 2)] {
        upsert(&database, NUMBERS, &change).unwrap();
    }
    let tables = vec![(NUMBERS, read(&database, NUMBERS).unwrap())];
    let subject = Subject { folder, tables };
    let masks = subject.files(".bin");
    assert!(subject.survives(&masks[0], Some(&fs::read(&masks[1]).unwrap())));
}

#[test]
fn a_damaged_or_missing_newest_commit_never_shows_an_older_state() {
    let subject = Subject::with_every_kind_of_file();
    let (newest, hint) = (subject.newest_commit(), &subject.files("/latest")[0]);
    let assert_refused = || {
        let error = open(subject.folder.path()).begin().unwrap_err();
        assert_names(&error, ErrorKind::Damaged, &newest);
    };
    fs::remove_file(&newest).unwrap();
    assert_refused();
    fs::write(&newest, "not a commit at all").unwrap();
    assert_refused();
    fs::remove_file(hint).unwrap();
    assert_refused();
}

#[test]
fn a_stale_hint_still_leads_to_the_newest_commit() {
    let folder = TempDir::new().unwrap();
    let (database, hint) = (open(folder.path()), folder.path().join("latest"));
    create(&database, NUMBERS, 200);
    let stale = fs::read(&hint).unwrap();
    for value in 0..4 {
        upsert(&database, NUMBERS, &rows([1], value)).unwrap();
        if value == 1 {
            database.remove_history(std::time::Duration::ZERO).unwrap();
        }
    }
    fs::write(hint, stale).unwrap();
    assert_eq!(read(&open(folder.path()), NUMBERS).unwrap(), rows([1], 3));
}

#[test]
fn a_commit_of_another_database_is_not_taken_for_the_next() {
    let [ours, theirs] = [1, 2].map(|commits| {
        let folder = TempDir::new().unwrap();
        (0..commits).for_each(|table| create(&open(folder.path()), &format!("t{table}"), 9));
        folder
    });
    let second = "commits/00000000000000000002";
    fs::copy(theirs.path().join(second), ours.path().join(second)).unwrap();
    let error = open(ours.path()).begin().unwrap_err();
    assert_names(&error, ErrorKind::Damaged, &ours.path().join(second));
}

#[test]
fn check_table_finds_a_damaged_commit_that_its_process_had_cached() {
    let subject = Subject::with_every_kind_of_file();
    let stored = state(&open(subject.folder.path()), TEXT_KEYED).unwrap();
    fs::write(subject.newest_commit(), "").unwrap();
    let fault = stored.check(&Cancel::default()).unwrap().remove(0);
    let name = subject.newest_commit().display().to_string();
    assert!(!fault.ok && fault.detail.contains(&name), "{fault:?}");
}

#[test]
fn a_newer_format_version_is_refused_by_name() {
    let subject = Subject::with_every_kind_of_file();
    let newer = FORMAT_VERSION + 1;
    for kind in ["/latest", "/commits/", ".segment"] {
        let file = subject.files(kind).pop().unwrap();
        let original = fs::read(&file).unwrap();
        let mut bytes = original[..original.len() - 4].to_vec();
        bytes[4..6].copy_from_slice(&newer.to_le_bytes());
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        fs::write(&file, bytes).unwrap();
        let error = read(&open(subject.folder.path()), NUMBERS).unwrap_err();
        assert_names(&error, ErrorKind::Unsupported, &file);
        assert!(error.to_string().contains(&format!("version {newer}")));
        fs::write(&file, original).unwrap();
    }
}
