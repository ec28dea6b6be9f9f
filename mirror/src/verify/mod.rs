//! Comparing a mirror with its source, at one position.
//!
//! A source cannot be read at a past position, so the mirror is brought forward: `align` takes a
//! snapshot of the source, and applies the log up to it to a transaction that is never committed.
//! `compare` then sums hashes of both sides' rows in buckets, which needs no common order of keys,
//! and `listing` looks at the rows of the buckets that differ.

mod align;
mod compare;
mod listing;

use std::sync::Arc;
use std::time::Duration;

use upfuse_storage::{Cancel, Database, Error, ErrorKind, Result};

use self::align::Aligned;
use self::compare::Comparison;
use super::source::{Endpoint, Fault, SourceColumn, SourceTable};

/// How often to start, if tables change under the comparison or the source goes away.
const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(500);

/// One thing in which the mirror differs from the source, or may.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The table, as the source names it: after its schema, unless that is the first.
    pub table: String,
    /// The row's key, or all of it if the table has none. `None` if this is about the table.
    pub key: Option<String>,
    /// The difference, in words.
    pub what: String,
}

/// What was compared.
#[derive(Debug, Default)]
pub struct Verdict {
    /// The position of both sides, as the source writes it.
    pub position: String,
    /// Tables whose rows were compared.
    pub tables: u64,
    /// The source's rows in those tables.
    pub rows: u64,
    /// How many differences were reported.
    pub differences: u64,
    /// Tables that await a copy, or cannot be copied.
    pub not_compared: u64,
    /// What the source has that the mirror cannot have.
    pub notes: Vec<String>,
}

/// Takes the differences as they are found.
pub type Report<'a> = &'a mut dyn FnMut(&[Difference]) -> Result<()>;

/// Compares the mirror in `database` with the source at `url`, on `workers` connections.
pub fn verify(
    database: &Database,
    url: &str,
    workers: usize,
    cancel: &Cancel,
    report: Report,
) -> Result<Verdict> {
    let endpoint = Endpoint::parse(url)?;
    let mut attempt = 1;
    loop {
        let may_retry = attempt < ATTEMPTS;
        let mut verdict = Verdict::default();
        let outcome =
            Aligned::new(database, &endpoint, workers, None, cancel).and_then(|aligned| {
                let pairing = pair_tables(&aligned);
                if may_retry && pairing.has_mismatch && aligned.may_match_later(database)? {
                    return Ok(false);
                }
                compare_all(&aligned, pairing, cancel, &mut verdict, report).map(|()| true)
            });
        cancel.check()?;
        let cause = match outcome {
            Ok(true) => return Ok(verdict),
            Ok(false) => "tables kept changing".into(),
            Err(fault @ (Fault::Fatal(_) | Fault::Stop(_) | Fault::Block(_))) => {
                return Err(fault.into_error());
            }
            Err(fault) => fault.to_string(),
        };
        // What has been printed must not be printed again.
        if !may_retry || verdict.differences + verdict.not_compared > 0 {
            let message = format!("the source could not be read to the end: {cause}");
            return Err(Error::new(ErrorKind::Io, message));
        }
        std::thread::sleep(PAUSE * attempt);
        attempt += 1;
    }
}

/// Compares one table on one connection, and gives a row that differs. A table whose definition
/// differs is not compared, since the mirror may be about to follow that.
pub(crate) fn first_difference(
    database: &Database,
    endpoint: &Endpoint,
    table: &str,
    cancel: &Cancel,
) -> Result<Option<Difference>, Fault> {
    let aligned = Aligned::new(database, endpoint, 1, Some(table), cancel)?;
    let (pairing, mut first) = (pair_tables(&aligned), None);
    if pairing.has_mismatch {
        return Ok(None);
    }
    let mut stop_at_first = |differences: &[Difference]| {
        first = differences.first().cloned();
        match first {
            Some(_) => Err(Error::new(ErrorKind::Cancelled, "one difference is enough")),
            None => Ok(()),
        }
    };
    let verdict = &mut Verdict::default();
    match compare_all(&aligned, pairing, cancel, verdict, &mut stop_at_first) {
        Err(fault) if first.is_none() => Err(fault),
        _ => Ok(first),
    }
}

/// The two sides' tables, matched by name.
#[derive(Default)]
struct Pairing {
    /// The source's and the mirror's description of each table whose rows can be compared.
    pairs: Vec<(Arc<SourceTable>, Arc<SourceTable>)>,
    differences: Vec<Difference>,
    not_compared: Vec<Difference>,
    /// Whether there is any of either, which a later position might not show.
    has_mismatch: bool,
}

fn pair_tables(aligned: &Aligned) -> Pairing {
    let mut pairing = Pairing::default();
    let about = |table: &str, what: String| Difference {
        table: table.to_owned(),
        key: None,
        what,
    };
    for theirs in &aligned.source_tables {
        let name = &theirs.name;
        match (aligned.mirror_tables.get(name), aligned.uncopied.get(name)) {
            (Some(ours), _) => {
                let columns = column_differences(theirs, ours).into_iter();
                pairing
                    .differences
                    .extend(columns.map(|what| about(name, what)));
                match has_same_key(theirs, ours) {
                    true => pairing.pairs.push((theirs.clone(), ours.clone())),
                    false => pairing
                        .differences
                        .push(about(name, "the key differs".into())),
                }
            }
            (None, Some(reason)) => {
                let what = format!("not compared until the mirror has copied it: {reason}");
                pairing.not_compared.push(about(name, what));
            }
            (None, None) => {
                let what = "the table is missing from the mirror".into();
                pairing.differences.push(about(name, what));
            }
        }
    }
    for (name, reason) in &aligned.blocked {
        let what = format!("not compared, because it cannot be mirrored: {reason}");
        pairing.not_compared.push(about(name, what));
    }
    let mirrored = aligned.mirror_tables.keys();
    for name in mirrored.filter(|name| !aligned.blocked.contains_key(*name)) {
        if !aligned
            .source_tables
            .iter()
            .any(|table| table.name == *name)
        {
            let what = "the table is only in the mirror".into();
            pairing.differences.push(about(name, what));
        }
    }
    pairing.has_mismatch = !pairing.differences.is_empty() || !pairing.not_compared.is_empty();
    pairing
}

fn column_differences(theirs: &SourceTable, ours: &SourceTable) -> Vec<String> {
    let find = |table: &SourceTable, name: &str| {
        let mut columns = table.columns.iter();
        columns.position(|column| column.name == name)
    };
    let of_theirs = theirs.columns.iter().filter_map(|column| {
        let (name, wanted) = (&column.name, &column.column_type);
        let Some(position) = find(ours, name) else {
            return Some(format!("column {name} is missing from the mirror"));
        };
        let held = &ours.columns[position].column_type;
        (held != wanted).then(|| format!("column {name} is {held} in the mirror, not {wanted}"))
    });
    let is_extra = |column: &&SourceColumn| find(theirs, &column.name).is_none();
    let extra = ours.columns.iter().filter(is_extra);
    let extra = extra.map(|column| format!("column {} is only in the mirror", column.name));
    of_theirs.chain(extra).collect()
}

/// Whether the keys have columns of the same names and types, in the same order.
fn has_same_key(left: &SourceTable, right: &SourceTable) -> bool {
    let pairs = left.key.iter().zip(&right.key);
    let mut pairs = pairs.map(|(&one, &other)| (&left.columns[one], &right.columns[other]));
    left.key.len() == right.key.len() && pairs.all(|(one, other)| is_same_column(one, other))
}

fn is_same_column(left: &SourceColumn, right: &SourceColumn) -> bool {
    left.name == right.name && left.column_type == right.column_type
}

fn compare_all(
    aligned: &Aligned,
    pairing: Pairing,
    cancel: &Cancel,
    verdict: &mut Verdict,
    report: Report,
) -> Result<(), Fault> {
    let comparisons = pairing
        .pairs
        .iter()
        .map(|(theirs, ours)| Comparison::new(aligned, theirs.clone(), ours, cancel));
    let comparisons = comparisons.collect::<Result<Vec<_>>>()?;
    compare::sum_both_sides(aligned, &comparisons)?;
    *verdict = Verdict {
        position: aligned.position.clone(),
        tables: comparisons.len() as u64,
        rows: comparisons.iter().map(Comparison::source_rows).sum(),
        differences: pairing.differences.len() as u64,
        not_compared: pairing.not_compared.len() as u64,
        notes: aligned.notes.clone(),
    };
    report(&pairing.differences)?;
    report(&pairing.not_compared)?;
    for comparison in &comparisons {
        listing::list(aligned, comparison, &mut |differences| {
            verdict.differences += differences.len() as u64;
            report(differences)
        })?;
    }
    Ok(())
}
