//! What SET and USE change.

mod notes;
mod reads;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use datafusion::common::ScalarValue;
use upfuse_formats::input::{InputOptions, ListedFile};
use upfuse_storage::error::{Detail, Mention};
use upfuse_storage::{DuplicateKeys, MissingValues, Strategy, TableName, WriteSettings};
use upfuse_syntax::Statement;
use upfuse_syntax::{Dialect, quote_string};

pub(crate) use self::reads::{EXTERNAL_READ, parse_external_read};

use self::notes::Notes;
use self::reads::ReadSettings;
use crate::access::Rights;
use crate::client::Client;
use crate::error::{Failure, Result, invalid, not_found};
use crate::temporary::TemporaryTables;

/// A time zone by name or offset. `None` is UTC, in which timestamps carry no zone.
pub(crate) type Zone = Option<Arc<str>>;

const MAX_THREADS: usize = 1024;

/// Name, default and description.
const SETTINGS: &[(&str, &str, &str)] = &[
    (
        "enable_auto_upkeep",
        "1",
        "Compact, recluster and vacuum in small steps after writes",
    ),
    (
        "enable_replace_into_partitioning",
        "1",
        "Prune by key bounds per value of the first cluster expression",
    ),
    (
        "enable_shortcuts",
        "1",
        "Let queries take the shortcuts that change only their speed",
    ),
    ("max_threads", "0", "Threads per query; 0 is one per core"),
    (
        "replace_duplicate_keys",
        "error",
        "A key twice in one input: 'error' or 'last'",
    ),
    (
        "replace_missing_values",
        "error",
        "A stored value whose column a file lacks: 'error', 'keep' or 'reset'",
    ),
    (
        "replace_strategy",
        "auto",
        "How replaced rows leave a block: 'auto', 'rewrite' or 'mask'",
    ),
    (
        "time_zone",
        "UTC",
        "The zone in which timestamps are read and shown",
    ),
];

/// Databend's settings that tune it and cannot change a result, by how their names start.
const HINTS: &[&str] = &[
    "auto_compaction_",
    "compact_max_block_selection",
    "disable_join_reorder",
    "enable_analyze_histogram",
    "enable_auto_analyze",
    "enable_bloom_runtime_filter",
    "enable_cbo",
    "enable_distributed_",
    "enable_dphyp",
    "enable_experimental_",
    "enable_merge_into_row_fetch",
    "enable_parallel_multi_merge_sort",
    "enable_planner_cache",
    "enable_query_result_cache",
    "enable_replace_into_bloom_pruning",
    "lazy_read_threshold",
    "max_block_size",
    "max_storage_io_requests",
    "recluster_block_size",
    "replace_into_bloom_pruning_",
    "replace_into_shuffle_strategy",
    "storage_read_buffer_size",
];

#[derive(Clone)]
pub(crate) struct Settings {
    /// The current database.
    pub database: String,
    pub write: WriteSettings,
    pub input: InputOptions,
    /// What reading files under `input` has noted.
    pub notes: Notes,
    pub zone: Zone,
    pub max_threads: Option<usize>,
    pub has_shortcuts: bool,
    /// User variables, by lower-case name without `@` or `$`.
    pub variables: BTreeMap<String, ScalarValue>,
    /// The frames that a program has registered as tables, by lower-case name.
    pub frames: BTreeMap<String, Arc<[ListedFile]>>,
    pub temporary: TemporaryTables,
    /// Set for a connection to the server.
    pub client: Option<Client>,
    /// Those of the running statement, or of the view that it is binding.
    pub rights: Rights,
    pub reads: ReadSettings,
    /// The first AUTO_INCREMENT value of the last write that generated any.
    pub last_insert_id: u64,
    /// The settings that were set, as text.
    given: BTreeMap<String, String>,
}

pub(crate) struct Setting {
    pub name: String,
    pub value: String,
    pub default: &'static str,
    pub description: &'static str,
}

impl Default for Settings {
    fn default() -> Self {
        let notes = Notes::default();
        Self {
            database: "default".to_owned(),
            write: WriteSettings::default(),
            input: input_options(notes.clone()),
            notes,
            zone: None,
            max_threads: None,
            has_shortcuts: true,
            variables: BTreeMap::new(),
            frames: BTreeMap::new(),
            temporary: TemporaryTables::default(),
            client: None,
            rights: Rights::ALL,
            reads: ReadSettings::default(),
            last_insert_id: 0,
            given: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub(crate) fn dialect(&self) -> Dialect {
        match self.client {
            Some(_) => Dialect::MySql,
            None => Dialect::Embedded,
        }
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = canonical(name);
        if let Some(client) = &mut self.client
            && client.set(&name, Some(value))?
        {
            return Ok(());
        }
        if let Some(shown) = self.reads.set(&name, value)? {
            self.given.insert(name, shown);
            return Ok(());
        }
        let word = value.to_lowercase();
        let expected = |values| invalid(format!("{name} must be {values}, not '{value}'"));
        let flag = || match word.as_str() {
            "1" | "true" | "on" => Ok(true),
            "0" | "false" | "off" => Ok(false),
            _ => Err(expected("1 or 0")),
        };
        let mut shown = value.to_owned();
        match name.as_str() {
            "enable_auto_upkeep" => {
                self.write.auto_upkeep = flag()?;
                shown = u8::from(flag()?).to_string();
            }
            "enable_replace_into_partitioning" => {
                self.write.partitioning = flag()?;
                shown = u8::from(flag()?).to_string();
            }
            "enable_shortcuts" => {
                self.has_shortcuts = flag()?;
                shown = u8::from(flag()?).to_string();
            }
            "max_threads" => match value.parse() {
                Ok(0) => self.max_threads = None,
                Ok(threads @ 1..=MAX_THREADS) => self.max_threads = Some(threads),
                _ => return Err(expected("a number from 0 to 1024")),
            },
            "replace_duplicate_keys" => match word.as_str() {
                "error" => self.write.duplicate_keys = DuplicateKeys::Error,
                "last" => self.write.duplicate_keys = DuplicateKeys::Last,
                _ => return Err(expected("'error' or 'last'")),
            },
            "replace_missing_values" => match word.as_str() {
                "error" => self.write.missing_values = MissingValues::Error,
                "keep" => self.write.missing_values = MissingValues::Keep,
                "reset" => self.write.missing_values = MissingValues::Reset,
                _ => return Err(expected("'error', 'keep' or 'reset'")),
            },
            "replace_strategy" => match word.as_str() {
                "auto" => self.write.strategy = Strategy::Auto,
                "rewrite" => self.write.strategy = Strategy::Rewrite,
                "mask" => self.write.strategy = Strategy::Mask,
                _ => return Err(expected("'auto', 'rewrite' or 'mask'")),
            },
            "time_zone" if ["utc", "+00:00", "z", "system"].contains(&word.as_str()) => {
                self.zone = None
            }
            "time_zone" => match value.parse::<Tz>() {
                Ok(_) => self.zone = Some(value.into()),
                Err(_) => return Err(expected("a zone such as 'Europe/Berlin' or '+08:00'")),
            },
            _ if HINTS.iter().any(|hint| name.starts_with(hint)) => return Ok(()),
            _ => match name.strip_prefix("input_") {
                Some(option) => self.input.set(option, value)?,
                None => return Err(unknown(&name)),
            },
        }
        self.given.insert(name, shown);
        Ok(())
    }

    /// Returns a setting to its default.
    pub(crate) fn unset(&mut self, name: &str) -> Result<()> {
        let name = canonical(name);
        if let Some(client) = &mut self.client
            && client.set(&name, None)?
        {
            return Ok(());
        }
        if !HINTS.iter().any(|hint| name.starts_with(hint)) {
            self.get(&name)?;
        }
        let mut reset = Self {
            database: self.database.clone(),
            variables: self.variables.clone(),
            client: self.client.clone(),
            last_insert_id: self.last_insert_id,
            ..Self::default()
        };
        for (other, value) in self.given.iter().filter(|(other, _)| **other != name) {
            reset.set(other, value)?;
        }
        *self = reset;
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Result<String> {
        let name = canonical(name);
        let setting = self.list().into_iter().find(|setting| setting.name == name);
        setting
            .map(|setting| setting.value)
            .ok_or_else(|| unknown(&name))
    }

    /// What `@@name` gives. Clients expect numbers from MySQL's numeric variables.
    pub(crate) fn value(&self, name: &str) -> Result<ScalarValue> {
        if let Some(name) = name.to_lowercase().strip_prefix("global.") {
            let client = self.client.as_ref();
            let defaults = Self {
                client: client.map(|client| Client::new(client.peer.clone())),
                ..Self::default()
            };
            return defaults.value(name);
        }
        let (client, name) = (self.client.as_ref(), canonical(name));
        Ok(match client.and_then(|client| client.variable(&name)) {
            Some(text) => match text.parse::<i64>() {
                Ok(number) => number.into(),
                Err(_) => ScalarValue::Utf8View(Some(text)),
            },
            None => ScalarValue::Utf8View(Some(self.get(&name)?)),
        })
    }

    /// The temporary table that `statement` creates, changes or describes.
    pub(crate) fn temporary_target(&self, statement: &Statement) -> Option<TableName> {
        self.temporary.target_of(statement, &self.database)
    }

    /// Whether `statement` may change what other sessions see.
    pub(crate) fn changes_stored(&self, statement: &Statement) -> bool {
        self.temporary.changes_stored(statement, &self.database)
    }

    /// The value of a function that describes the session.
    pub(crate) fn function(&self, name: &str) -> Option<ScalarValue> {
        match name {
            "last_insert_id" => Some(self.last_insert_id.into()),
            _ => self.client.as_ref()?.function(name),
        }
    }

    pub(crate) fn list(&self) -> Vec<Setting> {
        let own = SETTINGS
            .iter()
            .chain(reads::SETTINGS)
            .map(|&(name, default, text)| (name.to_owned(), default, text));
        let input = InputOptions::NAMES.iter().map(|name| {
            (
                format!("input_{name}"),
                "",
                "How files are read; detected if not set",
            )
        });
        own.chain(input)
            .map(|(name, default, description)| {
                let value = self
                    .given
                    .get(&name)
                    .map_or(default, String::as_str)
                    .to_owned();
                Setting {
                    name,
                    value,
                    default,
                    description,
                }
            })
            .collect()
    }
}

fn canonical(name: &str) -> String {
    let name = name.to_lowercase();
    let scopes = ["session.", "local.", "global."];
    let bare = scopes.iter().find_map(|scope| name.strip_prefix(scope));
    match bare.unwrap_or(&name) {
        "timezone" => "time_zone",
        "threads" => "max_threads",
        "enable_compact_after_write" | "enable_recluster_after_write" => "enable_auto_upkeep",
        name => name,
    }
    .to_owned()
}

fn unknown(name: &str) -> Failure {
    not_found(format!("unknown setting {name}; SHOW SETTINGS lists them"))
        .with_detail(Detail::Setting)
}

/// The default input options. Their errors and notes name each option as the setting that sets it.
fn input_options(notes: Notes) -> InputOptions {
    fn as_setting(mention: &Mention) -> Option<String> {
        match mention {
            Mention::Option { name, values } if values.is_empty() => Some(format!("input_{name}")),
            Mention::Option { name, values } => {
                let values: Vec<_> = values.iter().map(|value| quote_string(value)).collect();
                Some(format!("SET input_{name} = {}", values.join(" or ")))
            }
            _ => None,
        }
    }
    let mut options = InputOptions::default();
    options.reword = Some(|error| error.reworded(|mention, _| as_setting(mention)));
    options.notes = Some(Arc::new(move |note, option| {
        let hint = option.map(|option| format!(" (input_{option} overrides)"));
        notes.add(format!("{note}{}", hint.unwrap_or_default()));
    }));
    options
}
