//! What a mirror needs of a source, whichever server it is.
//!
//! Every call blocks, gives up on a server that stays silent, and returns soon after the source's
//! [`Cancel`](upfuse_storage::Cancel) is raised.

mod changes;
mod endpoint;
mod message;
mod region;
mod rows;
mod sample;
mod schemas;
mod selection;
mod table;
mod withheld;
mod withholding;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use upfuse_storage::{Error, ErrorKind};

pub(super) use self::changes::{Changes, RowKind, RowOrigin, TableChanges};
pub(super) use self::endpoint::{Endpoint, Flavor, TlsMode};
pub(super) use self::message::Message;
pub(super) use self::region::{Limit, Region};
pub(super) use self::rows::{ColumnBuilder, RowsBuilder};
pub(super) use self::sample::{Key, Literal, Sample, Sampler};
pub(super) use self::schemas::Schemas;
pub(super) use self::selection::Selection;
pub(super) use self::table::{
    Action, ColumnOrigin, ColumnTraits, ForeignKey, SchemaChange, SourceColumn, SourceTable,
    fold_ascii, is_same_name,
};
pub(super) use self::withheld::Withheld;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Receives what a mirror has to tell, a sentence at a time.
pub type Notes = Arc<dyn Fn(&str) + Send + Sync>;

/// What went wrong, by what the mirror does next.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// The server is away or busy. Drop what is not committed, wait, and connect again.
    Unreachable(String),
    /// The copy of this table has to start again, for this reason.
    CopyAgain { table: String, reason: String },
    /// Going on could give a wrong row, or cannot help. The message says what to do.
    Fatal(Error),
    /// This table cannot be mirrored as it is. The others go on.
    Block(Block),
    /// The source's history is no longer the one that the mirror holds. This is stored, and only
    /// a resync of everything goes on.
    Stop(Error),
}

/// Why one table cannot be mirrored, where an inspection does not show it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Block {
    pub table: String,
    pub what: String,
    pub fix: Message,
    /// Whether a new copy would not show the fault again. The block is then stored until a resync
    /// of the table. Otherwise a copy is tried at each start, and after growing pauses.
    pub needs_resync: bool,
}

impl Fault {
    /// For a caller that does not try again.
    pub fn into_error(self) -> Error {
        match self {
            Self::Unreachable(why) => Error::new(ErrorKind::Io, why),
            Self::CopyAgain { table, reason } => {
                Error::new(ErrorKind::Conflict, format!("table {table}: {reason}"))
            }
            Self::Block(Block { what, fix, .. }) => {
                let message = Message::from(format!("{what}\n  fix: ")).then(fix);
                message.into_error(ErrorKind::Invalid)
            }
            Self::Fatal(error) | Self::Stop(error) => error,
        }
    }
}

/// A fatal fault that the user can correct.
pub(super) fn invalid(message: impl Into<Message>) -> Fault {
    message.into().into_error(ErrorKind::Invalid).into()
}

/// A [`Fault::Stop`], which says `what` happened and then how to start over.
pub(super) fn stop(what: impl Into<Message>) -> Fault {
    let message = what.into().then(": start over with ");
    Fault::Stop(
        message
            .with_option("resync", "*")
            .into_error(ErrorKind::Invalid),
    )
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.clone().into_error().fmt(f)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// A point between two transactions of the source's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// Rises along the log. A reader at or past it has seen all that came before.
    pub order: u64,
    /// As the source writes it, for people.
    pub text: String,
    /// What else the source needs to go on from here.
    pub resume: String,
}

/// The source, as one mirror or one `verify` uses it.
pub(super) trait Source: Send + Sync {
    /// Where to say why a call takes long.
    fn set_notes(&self, _notes: Notes) {}

    /// Comes before any other call, if a mirror of this source is stored. `attachment` is what
    /// `attach` last gave, unless the mirror starts over.
    fn recall(&self, _mirror_id: u64, _attachment: Option<&str>) {}

    /// Fails unless `position`, which a snapshot gave, is still part of this source's history.
    fn prove(&self, _position: &Position) -> Result<()> {
        Ok(())
    }

    /// The log that the source keeps for a mirror that has stopped. It changes nothing there.
    fn retained_log_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// A connection of its own, for the mirror's checks of itself.
    fn sampler(&self) -> Result<Box<dyn Sampler>> {
        Err(invalid("this source gives no samples"))
    }

    /// Lists the selected tables as they are now, and checks settings, privileges and types.
    fn inspect(&self) -> Result<Inspection>;

    /// Attaches a mirror to this server, and returns what to store for the next call. `mirror_id`
    /// is stored before the first call, and names whatever is made on the server. With `stored` it
    /// fails if this is not the same server and log.
    fn attach(&self, mirror_id: u64, stored: Option<&str>) -> Result<String>;

    /// For `verify`, in place of `attach`: from now on `follow` can start at any position that the
    /// mirror has stored or will store, and neither disturbs nor moves that mirror.
    fn borrow_log(&self, mirror_id: u64, stored: &str) -> Result<()>;

    /// Removes what the mirror made on the server, and says what that was.
    fn detach(&self, mirror_id: u64) -> Result<Vec<String>>;

    /// What stays on the server after the mirror exits, as a sentence.
    fn leftovers(&self) -> Option<Message>;

    /// Cuts a table into about `ranges` ranges of similar row counts, which cover every row.
    fn split(&self, table: &SourceTable, ranges: usize) -> Result<Vec<KeyRange>>;

    /// Whether a table as a snapshot had it is the one that was `inspected`.
    fn is_as_inspected(&self, inspected: &SourceTable, in_snapshot: &SourceTable) -> bool {
        inspected == in_snapshot
    }

    /// Opens `workers` readers that all see `tables` at one position, from which `follow` gives
    /// their changes.
    fn snapshot(&self, tables: &[String], workers: usize) -> Result<Snapshot>;

    /// Reads the changes to `tables`, which are described as of `from`, and notices new tables.
    /// With `until`, it gives exactly the transactions before that position and then `Event::End`.
    fn follow(
        &self,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Box<dyn Log>>;

    /// A connection of its own, for asking the position.
    fn poller(&self) -> Result<Box<dyn Poller>>;
}

/// The state of the source before a copy.
#[derive(Debug, Default)]
pub(super) struct Inspection {
    /// The selected tables that can be mirrored, with their estimated rows.
    pub tables: Vec<(SourceTable, u64)>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Something wrong on the source, with the command or option that fixes it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Problem {
    /// The table, if the problem is with that table alone.
    pub table: Option<String>,
    pub what: String,
    pub fix: Message,
}

/// Keys from `start` up to but without `end`, as texts that only the source reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyRange {
    pub start: Option<String>,
    pub end: Option<String>,
}

/// One point in time, open for reading.
pub(super) struct Snapshot {
    pub position: Position,
    /// The source's clock just before and just after the position was taken.
    pub between_us: (i64, i64),
    /// The tables asked for, as of `position`. Those that no longer exist are left out.
    pub tables: Vec<Arc<SourceTable>>,
    pub readers: Vec<Box<dyn RangeReader>>,
    /// How long the source's writers were held up, if they were.
    pub locked_for: Option<Duration>,
}

/// One connection inside a [`Snapshot`].
pub(super) trait RangeReader: Send {
    /// Hands over the rows of one range, in batches of a few megabytes at most. After any fault the
    /// reader is of no further use.
    fn read(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()>;
}

/// The source's log, from some position on.
pub(super) trait Log: Send {
    /// Reads up to the next event, adding row changes to `changes`. Gives `Event::Idle` if nothing
    /// arrives within `wait`.
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event>;

    /// The position of the last `Event::Boundary`, or where reading began.
    fn position(&self) -> Position;

    /// At a boundary at or past the poll's position: the schema changes that the poll saw and the
    /// log has not told of. The mirror applies them before it counts the poll as reached.
    fn reconcile(&mut self, poll: &PollResult) -> Result<Vec<SchemaChange>>;

    /// Whether rows are still to come that belong with what `reconcile` gave. The poll then counts
    /// as reached only at the next boundary.
    fn is_mid_change(&self) -> bool {
        false
    }

    /// Lets the source free its log before `position`, which is durable in the mirror.
    fn confirm(&mut self, position: &Position) -> Result<()>;
}

/// One step along the log.
#[derive(Debug)]
pub(super) enum Event {
    /// Rows of a transaction that has not ended yet were added.
    Rows,
    /// Comes after the rows added so far. The log already reads by the new schema.
    Schema(SchemaChange),
    /// All that was given so far is whole transactions, and nothing else lies before `order`. Also
    /// sent when only other tables were written.
    Boundary {
        order: u64,
        /// When the transaction that ends here committed, if the log tells.
        committed_us: Option<i64>,
    },
    Idle,
    /// `until` is reached.
    End,
}

/// Asks the source how far it is.
pub(super) trait Poller: Send {
    /// One round trip where the source allows it.
    fn poll(&mut self) -> Result<PollResult>;
}

/// The source's clock and position at one moment.
#[derive(Clone, Debug, Default)]
pub(super) struct PollResult {
    /// The source's clock. All that it had acknowledged by then lies before `order`.
    pub time_us: i64,
    /// The log reaches this soon, even if nobody writes.
    pub order: u64,
    /// Log that the source keeps only for this mirror.
    pub retained_log_bytes: Option<u64>,
    /// What the source saw of its catalog, for `Log::reconcile`.
    pub catalog: String,
}
