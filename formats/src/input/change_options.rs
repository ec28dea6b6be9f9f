//! Options for files that describe changes, and not rows.

use upfuse_storage::Result;

use super::invalid;

/// The tool that wrote the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChangeFormat {
    Debezium,
    Dms,
}

/// How Debezium wrote a column, for events that carry no schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoded {
    /// The value means what it says.
    Plain,
    Days,
    /// A count of this many nanoseconds each.
    Units(i64),
    /// A whole number in base64, with this scale.
    Decimal(i8),
    Base64,
    Hex,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ChangeOptions {
    pub format: Option<ChangeFormat>,
    /// By column name in lower case.
    pub encoded: Vec<(String, Encoded)>,
    pub placeholder: Option<String>,
    pub source_table: Option<String>,
    pub time_column: Option<String>,
    pub allow_late: bool,
}

impl ChangeOptions {
    /// Whether to read the events of `table`, which has its database and schema before it.
    pub fn reads_table(&self, table: &str) -> bool {
        self.source_table.as_deref().is_none_or(|wanted| {
            let table = table.to_lowercase();
            let rest = table.strip_suffix(&wanted.to_lowercase());
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    }

    /// `None` restores the default.
    pub fn set(&mut self, name: &str, value: Option<String>) -> Result<()> {
        match name {
            "changes" => self.format = value.as_deref().map(parse_format).transpose()?,
            "encoded" => {
                let pairs = value.iter().flat_map(|list| list.split(','));
                self.encoded = pairs.map(parse_encoded).collect::<Result<_>>()?;
            }
            "placeholder" => self.placeholder = value,
            "source_table" => self.source_table = value,
            _ => self.time_column = value,
        }
        Ok(())
    }
}

fn parse_format(word: &str) -> Result<ChangeFormat> {
    match word.to_ascii_lowercase().as_str() {
        "debezium" => Ok(ChangeFormat::Debezium),
        "dms" => Ok(ChangeFormat::Dms),
        _ => Err(invalid(format!(
            "the input option changes takes debezium or dms, not '{word}'"
        ))),
    }
}

fn parse_encoded(pair: &str) -> Result<(String, Encoded)> {
    let lower = pair.to_lowercase();
    let parsed = lower.rsplit_once('=').and_then(|(column, word)| {
        let encoded = match word.trim() {
            "plain" => Encoded::Plain,
            "days" => Encoded::Days,
            "millis" => Encoded::Units(1_000_000),
            "micros" => Encoded::Units(1_000),
            "nanos" => Encoded::Units(1),
            "base64" => Encoded::Base64,
            "hex" => Encoded::Hex,
            word => Encoded::Decimal(word.strip_prefix("decimal:")?.parse().ok()?),
        };
        Some((column.trim().to_owned(), encoded))
    });
    parsed.ok_or_else(|| {
        invalid(format!(
            "the input option encoded takes pairs such as created=micros, with days, millis, \
             micros, nanos, decimal:SCALE, base64, hex or plain; not '{pair}'"
        ))
    })
}
