//! Ranges of a table's key as SQL, and guesses at a key between two others.
//!
//! Only the server compares keys, since only it knows its collations. A guess that is not between
//! its two keys after all is found out by the server, and dropped.

use arrow::array::{BooleanArray, RecordBatch};
use chrono::DateTime;
use upfuse_storage::util::MICROS_PER_SECOND;

use crate::mysql::bytes::{Malformed, lossy};
use crate::mysql::charset::Charset;
use crate::mysql::client::{Client, Failure, literal, quoted};
use crate::mysql::schema::{Definition, Kind, PRIMARY};
use crate::mysql::server::Server;
use crate::mysql::values::{DateTimeParts, cell_to_sql};
use crate::source::{Fault, KeyRange, SourceTable, is_same_name};

/// Characters that nearly all collations sort in this order.
const ALPHABET: &str = "0123456789abcdefghijklmnopqrstuvwxyz";

const ROWS_PER_QUERY: usize = 500;

/// The values of a key's columns, as the server sent them.
pub(super) type Key = Vec<Vec<u8>>;
/// Literals for the first columns of a key.
pub(super) type Bound = Vec<String>;

/// The leading columns of a table's key that its index can find ranges of. There may be none.
pub(super) struct SortedKey {
    /// What follows FROM.
    pub source: String,
    /// Each name as SQL.
    columns: Vec<(String, Kind)>,
}

impl SortedKey {
    pub fn of(server: &Server, table: &str, definition: &Definition) -> Self {
        let key = definition.keys().next();
        let names = key
            .iter()
            .flat_map(|key| key.columns.iter().take(key.sorted_columns));
        let columns = names.map_while(|name| definition.column(name));
        let columns = columns.take_while(|column| can_bound(&column.kind));
        let hint = match key {
            Some(key) if key.name == PRIMARY => " FORCE INDEX (PRIMARY)",
            _ => "",
        };
        Self {
            source: format!("{}{hint}", server.path(table)),
            columns: columns
                .map(|it| (quoted(&it.name), it.kind.clone()))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// What follows FROM in a query of the range.
    pub fn rows_in(&self, range: &KeyRange) -> Result<String, Malformed> {
        let condition = within(&self.names(), &self.bounds(range)?);
        Ok(format!("{} WHERE {condition}", self.source))
    }

    /// For each of `rows`, which need not be in the table, whether its key lies in the range.
    pub fn which_in(
        &self,
        client: &mut Client,
        range: &KeyRange,
        table: &SourceTable,
        rows: &RecordBatch,
    ) -> Result<BooleanArray, Failure> {
        let bounds = self.bounds(range)?;
        if bounds.is_empty() || rows.num_rows() == 0 {
            return Ok(vec![true; rows.num_rows()].into());
        }
        let collation = |name: &String| format!("COLLATION(MAX({name}))");
        let collations: Vec<_> = self.names().iter().map(collation).collect();
        let sql = format!(
            "SELECT {} FROM {} WHERE FALSE",
            collations.join(", "),
            self.source
        );
        let collations = client.query(&sql)?;
        let value = |row: usize, (at, (name, kind)): (usize, &(String, Kind))| {
            let column =
                (table.columns.iter()).position(|it| is_same_name(&quoted(&it.name), name));
            let value = cell_to_sql(kind, rows.column(column.ok_or(Malformed)?), row);
            let value = value.map_err(Fault::from)?;
            Ok::<_, Failure>(match kind {
                Kind::Text { charset, .. } => {
                    let (charset, collation) = (charset.name(), quoted(&collations.text(0, at)));
                    format!("CONVERT({value} USING {charset}) COLLATE {collation}")
                }
                _ => value,
            })
        };
        let mut tests = Vec::new();
        for row in 0..rows.num_rows() {
            let key = self
                .columns
                .iter()
                .enumerate()
                .map(|column| value(row, column));
            tests.push(within(&key.collect::<Result<Vec<_>, _>>()?, &bounds));
        }
        let mut answers = Vec::new();
        for tests in tests.chunks(ROWS_PER_QUERY) {
            let digits = client.query(&format!("SELECT CONCAT({})", tests.join(", ")))?;
            answers.extend(digits.text(0, 0).chars().map(|digit| digit == '1'));
        }
        if answers.len() != rows.num_rows() {
            let (table, reason) = (table.name.clone(), "a new key lies in no range".into());
            return Err(Fault::CopyAgain { table, reason }.into());
        }
        Ok(answers.into())
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The range's ends, each with its operator.
    fn bounds(&self, range: &KeyRange) -> Result<Vec<(&'static str, Bound)>, Malformed> {
        let mut bounds = Vec::new();
        for (bound, operator) in [(&range.start, ">="), (&range.end, "<")] {
            let Some(bound) = bound else { continue };
            let bound: Bound = serde_json::from_str(bound).map_err(|_| Malformed)?;
            if !(1..=self.columns.len()).contains(&bound.len()) {
                return Err(Malformed);
            }
            bounds.push((operator, bound));
        }
        Ok(bounds)
    }

    pub fn compare(&self, operator: &str, bound: &[String]) -> String {
        compare(&self.names(), operator, bound)
    }

    /// A query of the first or last key that meets `condition`, after `skipped` others.
    pub fn seek(&self, condition: &str, direction: &str, skipped: u64) -> String {
        let names = self.names();
        let (list, order) = (names.join(", "), names.join(&format!(" {direction}, ")));
        let source = &self.source;
        format!(
            "SELECT {list} FROM {source} WHERE {condition} ORDER BY {order} {direction} \
             LIMIT {skipped}, 1"
        )
    }

    pub fn bound(&self, key: &[Vec<u8>]) -> Bound {
        let pairs = self.columns.iter().zip(key);
        pairs
            .map(|((_, kind), value)| to_literal(kind, value))
            .collect()
    }

    /// Bounds that may lie above `low` and not above `high`, likeliest first.
    pub fn guesses(&self, low: &Key, high: &Key) -> Vec<Bound> {
        let mut guesses = Vec::new();
        for (at, ((_, kind), pair)) in self.columns.iter().zip(low.iter().zip(high)).enumerate() {
            if pair.0 != pair.1 {
                let extended = |middle| [self.bound(&high[..at]), vec![middle]].concat();
                guesses.extend(middles(kind, pair.0, pair.1).into_iter().map(extended));
            }
        }
        guesses.dedup();
        guesses
    }
}

/// MySQL would scan the whole index for `(a, b) > (x, y)`, so that is spelled out.
pub(super) fn compare(key: &[String], operator: &str, bound: &[String]) -> String {
    let strict = &operator[..1];
    let pairs = key.iter().zip(bound).rev();
    pairs.fold(String::new(), |rest, (name, value)| match &*rest {
        "" => format!("{name} {operator} {value}"),
        _ => format!("({name} {strict} {value} OR {name} = {value} AND {rest})"),
    })
}

fn within(key: &[String], bounds: &[(&str, Bound)]) -> String {
    let and = |sql, (operator, bound): &(&str, Bound)| {
        format!("{sql} AND {}", compare(key, operator, bound))
    };
    bounds.iter().fold("TRUE".into(), and)
}

fn can_bound(kind: &Kind) -> bool {
    use Kind::{Binary, Date, DateTime, Decimal, Integer, Text, Timestamp, Uuid};
    matches!(
        kind,
        Integer { .. } | Decimal { .. } | Text { .. } | Binary(_) | Uuid
    ) || matches!(kind, Date | DateTime(_) | Timestamp(_))
}

fn to_literal(kind: &Kind, value: &[u8]) -> String {
    let is_plain = |char: &char| char.is_ascii_hexdigit() || "-.: ".contains(*char);
    let plain = || lossy(value).chars().filter(is_plain).collect::<String>();
    match kind {
        Kind::Integer { .. } | Kind::Decimal { .. } => plain(),
        Kind::Text { charset, .. } => format!("_{} X'{}'", charset.name(), hex::encode(value)),
        Kind::Binary(_) => format!("X'{}'", hex::encode(value)),
        _ => format!("'{}'", plain()),
    }
}

fn middles(kind: &Kind, low: &[u8], high: &[u8]) -> Vec<String> {
    let between = |parse: &dyn Fn(&str) -> Option<i128>| {
        let (low, high) = (parse(&lossy(low))?, parse(&lossy(high))?);
        high.checked_sub(high.checked_sub(low)? / 2)
    };
    let middle = match kind {
        Kind::Text { charset, .. } => {
            return text_middles(*charset, &charset.to_text(low), &charset.to_text(high));
        }
        Kind::Uuid => return uuid_middles(&lossy(low), &lossy(high)).unwrap_or_default(),
        Kind::Binary(_) => Some(to_literal(kind, &byte_middle(low, high))),
        Kind::Integer { .. } | Kind::Decimal { .. } => {
            between(&|text| text.split('.').next()?.parse().ok()).map(|it| it.to_string())
        }
        _ => {
            let (form, unit) = match kind {
                Kind::Date => ("'%F'", 86_400),
                _ => ("'%F %T'", 1),
            };
            let units = |text: &str| {
                Some(DateTimeParts::parse(text, 6)?.micros()? / MICROS_PER_SECOND / unit)
            };
            let middle = between(&|text| units(text).map(i128::from));
            let middle = middle.and_then(|it| DateTime::from_timestamp(it as i64 * unit, 0));
            middle.map(|time| time.format(form).to_string())
        }
    };
    middle.into_iter().collect()
}

/// What the two share, and then a byte halfway between theirs.
fn byte_middle(low: &[u8], high: &[u8]) -> Vec<u8> {
    let shared = low.iter().zip(high).take_while(|(a, b)| a == b).count();
    let [low_byte, high_byte] = [low, high].map(|it| it.get(shared).copied().unwrap_or(0));
    let middle = high_byte - high_byte.saturating_sub(low_byte) / 2;
    [&high[..shared], &[middle]].concat()
}

/// MariaDB sorts some UUIDs by their groups from last to first.
fn uuid_middles(low: &str, high: &str) -> Option<Vec<String>> {
    let middle = |order: [usize; 5]| {
        let sorted = |uuid: &str| {
            let groups: [&str; 5] = uuid.split('-').collect::<Vec<_>>().try_into().ok()?;
            hex::decode(order.map(|group| groups[group]).concat()).ok()
        };
        let mut digits = format!(
            "{:0<32}",
            hex::encode(byte_middle(&sorted(low)?, &sorted(high)?))
        );
        let mut groups = [const { String::new() }; 5];
        for group in order {
            groups[group] = digits.drain(..[8, 4, 4, 4, 12][group]).collect();
        }
        // The version and variant choose the order.
        let mut guess = groups.join("-");
        for at in [14, 19] {
            guess.replace_range(at..=at, high.get(at..=at)?);
        }
        Some(format!("'{guess}'"))
    };
    [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]]
        .into_iter()
        .map(middle)
        .collect()
}

fn text_middles(charset: Charset, low: &str, high: &str) -> Vec<String> {
    let [low, high] = [low, high].map(|text| text.chars().collect::<Vec<_>>());
    let fold = |char: char| char.to_lowercase().next().unwrap_or(char);
    let pairs = || low.iter().copied().zip(high.iter().copied());
    let shared = pairs().take_while(|(a, b)| a == b).count();
    let alike = pairs().take_while(|&(a, b)| fold(a) == fold(b)).count();
    let halfway = |a: usize, b: usize| (a < b).then(|| b - (b - a) / 2);

    let rank = |text: &[char]| ALPHABET.find(fold(*text.get(alike)?));
    let letter = rank(&high).and_then(|top| halfway(rank(&low).unwrap_or(0), top));
    let letter = letter.and_then(|rank| ALPHABET.chars().nth(rank));
    let code = |text: &[char]| text.get(shared).map_or(0, |&char| char as usize);
    let by_code = halfway(code(&low), code(&high)).and_then(|it| char::from_u32(it as u32));
    let halves = [(alike, letter), (shared, by_code)].into_iter();
    let halves =
        halves.filter_map(|(at, last)| Some(high[..at].iter().copied().chain([last?]).collect()));
    // Failing those, a start of the higher key sets at least some keys apart.
    let starts = (alike + 1..=high.len())
        .take(2)
        .map(|end| high[..end].iter().collect());
    let guesses = halves
        .chain(starts)
        .filter(|guess: &String| charset.holds(guess));
    guesses.map(|guess| literal(&guess)).collect()
}
