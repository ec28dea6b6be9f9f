//! What a database is opened with.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use crate::{ColumnDefinition, Result};

/// What to assume of a machine that does not say how much memory it has.
const ASSUMED_MEMORY_BYTES: u64 = 4 << 30;

/// Options for opening a database.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Bytes for sorting and caches; larger inputs spill to disk. Unless given, half of what the
    /// machine or its container has.
    pub memory_limit: Option<u64>,
    /// Evaluates cluster expressions that are SQL text. The SQL layer supplies it.
    pub compiler: Option<Arc<dyn ExpressionCompiler>>,
    /// Makes each write do its upkeep before it returns, in place of background threads. It suits
    /// a program that ends after a few statements, or whose runs must be alike.
    pub inline_upkeep: bool,
    /// Takes the place of the system's clock.
    #[cfg(feature = "testing")]
    pub clock: Option<Arc<dyn crate::clock::Clock>>,
    /// Fixes ids and waits, and keeps all work on the caller's thread, so that a run replays.
    #[cfg(feature = "testing")]
    pub seed: Option<u64>,
    /// The `AWS_*` variables to use in place of the environment's.
    #[cfg(feature = "testing")]
    pub aws_variables: Option<std::collections::BTreeMap<String, String>>,
}

impl Options {
    /// The same options with this memory limit, in bytes.
    pub fn with_memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// The same options with [`Self::inline_upkeep`] set.
    pub fn with_inline_upkeep(mut self) -> Self {
        self.inline_upkeep = true;
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("memory_limit", &self.memory_limit)
            .field("inline_upkeep", &self.inline_upkeep)
            .finish_non_exhaustive()
    }
}

/// A compiled cluster expression.
pub type Expression = Arc<dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync>;

/// Does for storage what only SQL can: cluster expressions that are text, and its conversions.
pub trait ExpressionCompiler: Send + Sync {
    /// `columns` is the schema of the batches that the result will be given.
    fn compile(&self, text: &str, columns: &SchemaRef) -> Result<Expression>;

    /// Converts `values` for `column` as an [`Alteration::Convert`](crate::transaction::Alteration)
    /// with these `rules` did, or as a new session would if they are empty.
    fn convert(
        &self,
        values: &ArrayRef,
        _column: &ColumnDefinition,
        _rules: &str,
    ) -> Result<ArrayRef> {
        Ok(values.clone())
    }
}

/// Half of the least that the machine and the control groups around this process allow.
pub(crate) fn default_memory_limit() -> u64 {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let machine = read("/proc/meminfo").lines().find_map(|line| {
        let kilobytes = line.strip_prefix("MemTotal:")?.trim().strip_suffix("kB")?;
        Some(kilobytes.trim().parse::<u64>().ok()? * 1024)
    });
    let mut least = machine.unwrap_or(ASSUMED_MEMORY_BYTES);
    for line in read("/proc/self/cgroup").lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limits = std::path::Path::new(group).ancestors().filter_map(|group| {
            read(&format!("{root}{}/{file}", group.display()))
                .trim()
                .parse()
                .ok()
        });
        least = limits.fold(least, u64::min);
    }
    least / 2
}
