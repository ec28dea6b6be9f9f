//! Cuts a table into ranges of similar size, from index seeks and the optimizer's estimates.
//!
//! Each round halves the pieces that are still too large, and shrinks the halves to the keys that
//! they really have. Gaps so cost one step, however wide. Neighbours are then joined into ranges.

use super::keys::{Bound, Key, SortedKey};
use crate::mysql::bytes::Malformed;
use crate::mysql::client::{Answer, Client, Failure};
use crate::mysql::schema::Definition;
use crate::mysql::server::Server;
use crate::source::{KeyRange, Result, SourceTable};

/// No piece has more than one range's rows over this, nor the table's over the least count.
const PIECES_PER_RANGE: u64 = 2;
const LEAST_PIECES: u64 = 48;
const MAX_ROUNDS: usize = 200;
const MAX_PIECES: usize = 50_000;
const PIECES_PER_TRIP: usize = 64;
/// Where no guess lands between two keys, the server walks this far along its index at most.
const MAX_WALKED_ROWS: u64 = 100_000;

/// The keys from `first` to `last`, both of which the table had.
struct Piece {
    first: Key,
    last: Key,
    rows: u64,
    /// The guesses that failed.
    misses: usize,
    is_whole: bool,
}

pub(in crate::mysql) fn split(
    server: &Server,
    table: &SourceTable,
    ranges: usize,
) -> Result<Vec<KeyRange>> {
    let key = SortedKey::of(server, &table.name, &Definition::of(table)?);
    let mut pieces = Vec::new();
    if ranges > 1 && !key.is_empty() {
        let client = server.connect()?;
        let wanted = (PIECES_PER_RANGE * ranges as u64).max(LEAST_PIECES);
        // If the table has changed meanwhile, the pieces so far will do.
        if let Err(Failure::Broken(fault)) =
            (Splitter { client, key: &key }).cut(&mut pieces, wanted)
        {
            return Err(fault);
        }
    }
    let sizes: Vec<_> = pieces.iter().map(|piece| piece.rows).collect();
    let bound = |start: usize| Some(serde_json::json!(key.bound(&pieces[start].first)).to_string());
    let bounds: Vec<_> = range_starts(&sizes, ranges)
        .into_iter()
        .map(bound)
        .collect();
    let starts = [None].into_iter().chain(bounds.clone());
    let pairs = starts.zip(bounds.into_iter().chain([None]));
    Ok(pairs.map(|(start, end)| KeyRange { start, end }).collect())
}

/// The pieces at which the second and later ranges start.
fn range_starts(sizes: &[u64], ranges: usize) -> Vec<usize> {
    let total: u128 = sizes.iter().map(|&size| u128::from(size)).sum();
    let mut before = 0;
    let range_of_middle = |&size: &u64| {
        before += u128::from(size);
        (2 * before - u128::from(size)) * ranges as u128 / (2 * total).max(1)
    };
    let owners: Vec<_> = sizes.iter().map(range_of_middle).collect();
    (1..sizes.len())
        .filter(|&at| owners[at] != owners[at - 1])
        .collect()
}

struct Splitter<'a> {
    client: Client,
    key: &'a SortedKey,
}

impl Splitter<'_> {
    fn cut(&mut self, pieces: &mut Vec<Piece>, wanted: u64) -> Result<(), Failure> {
        let ends = ["ASC", "DESC"].map(|direction| self.key.seek("TRUE", direction, 0));
        let ends = self.client.query_all(&ends.join(";"))?;
        pieces.extend(ends.first().zip(ends.get(1)).and_then(|(first, last)| {
            Some(Piece::new(found_key(first)?, found_key(last)?, u64::MAX))
        }));
        for _ in 0..MAX_ROUNDS {
            let total = pieces.iter().map(|it| it.rows).fold(0, u64::saturating_add);
            let is_large = |&at: &usize| !pieces[at].is_whole && pieces[at].rows > total / wanted;
            let large: Vec<_> = (0..pieces.len()).filter(is_large).collect();
            if large.is_empty() || pieces.len() > MAX_PIECES {
                break;
            }
            // From the end, so that a new piece moves none that is still to be halved.
            for some in large.rchunks(PIECES_PER_TRIP) {
                self.halve(pieces, some)?;
            }
        }
        Ok(())
    }

    fn halve(&mut self, pieces: &mut Vec<Piece>, which: &[usize]) -> Result<(), Failure> {
        let (mut asked, mut statements) = (Vec::new(), Vec::new());
        for &at in which.iter().rev() {
            match self.middle(&mut pieces[at])? {
                Some(middle) => statements.push(self.examine(&pieces[at], &middle)),
                None => continue,
            }
            asked.push(at);
        }
        if asked.is_empty() {
            return Ok(());
        }
        let answers = self.client.query_all(&statements.join(";"))?;
        for (at, answers) in asked.into_iter().zip(answers.chunks(4)) {
            let [below, above, rows_below, rows_above] = answers else {
                return Err(Malformed.into());
            };
            let Some((below, above)) = found_key(below).zip(found_key(above)) else {
                pieces[at].misses += 1;
                continue;
            };
            let rows = |plan: &Answer| plan.named("rows").parse().unwrap_or(1).max(1);
            let Piece { first, last, .. } = pieces.remove(at);
            pieces.insert(at, Piece::new(above, last, rows(rows_above)));
            pieces.insert(at, Piece::new(first, below, rows(rows_below)));
        }
        Ok(())
    }

    /// The next place at which to try a cut.
    fn middle(&mut self, piece: &mut Piece) -> Result<Option<Bound>, Failure> {
        let mut guesses = self.key.guesses(&piece.first, &piece.last);
        if piece.misses < guesses.len() {
            return Ok(Some(guesses.swap_remove(piece.misses)));
        }
        piece.is_whole = true;
        let (from, to) = self.limits(piece);
        let mut skipped = (piece.rows / 2).clamp(1, MAX_WALKED_ROWS);
        // An estimate can be far too high.
        while skipped > 0 {
            let walk = self.key.seek(&format!("{from} AND {to}"), "ASC", skipped);
            if let Some(key) = found_key(&self.client.query(&walk)?) {
                return Ok(Some(self.key.bound(&key)));
            }
            skipped /= 4;
        }
        Ok(None)
    }

    fn limits(&self, piece: &Piece) -> (String, String) {
        let compare = |operator, key| self.key.compare(operator, &self.key.bound(key));
        (compare(">=", &piece.first), compare("<=", &piece.last))
    }

    /// Asks for the keys on either side of `middle`, and the sizes of both halves.
    fn examine(&self, piece: &Piece, middle: &Bound) -> String {
        let (key, (from, to)) = (self.key, self.limits(piece));
        let below = format!("{from} AND {to} AND {}", key.compare("<", middle));
        let above = format!("{from} AND {to} AND {}", key.compare(">=", middle));
        let explain = match self.client.version.is_mariadb {
            true => "EXPLAIN",
            false => "EXPLAIN FORMAT = TRADITIONAL",
        };
        // For a plain query with FORCE INDEX, MySQL would not look into the index, and say one row.
        let estimate = |half| format!("{explain} SELECT COUNT(*) FROM {} WHERE {half}", key.source);
        let seeks = [key.seek(&below, "DESC", 0), key.seek(&above, "ASC", 0)];
        [seeks, [estimate(&below), estimate(&above)]]
            .concat()
            .join(";")
    }
}

impl Piece {
    fn new(first: Key, last: Key, rows: u64) -> Self {
        Self {
            is_whole: first == last,
            first,
            last,
            rows,
            misses: 0,
        }
    }
}

fn found_key(answer: &Answer) -> Option<Key> {
    answer.rows.first()?.iter().cloned().collect()
}
