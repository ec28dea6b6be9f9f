//! Following the log: one thread reads and decodes it, while the caller applies what came before.

mod follower;
mod reader;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use upfuse_storage::{Error, ErrorKind};

pub(super) use self::follower::Follower;
use self::reader::Reader;
use super::apply::Followed;
use super::context::Context;
use super::polls::Answer;
use super::source::{Position, Result, SchemaChange, Source, TableChanges};
use super::visible::Span;

/// How long the caller waits for a piece before it looks after its other duties.
const TICK: Duration = Duration::from_millis(50);

/// How far to read.
#[derive(Clone)]
pub(super) enum Goal {
    /// For ever, noting each poll that is passed.
    Forever,
    /// Up to a position, and then also what a poll before it saw of the catalog.
    Until(Position, Option<Arc<Answer>>),
}

/// A batch, or a part of one that is too large for memory.
pub(super) struct Piece {
    pub steps: Vec<Step>,
    /// `None` inside a source transaction.
    pub end: Option<BatchEnd>,
}

pub(super) enum Step {
    Rows(Vec<TableChanges>),
    Schema(SchemaChange),
}

pub(super) struct BatchEnd {
    pub position: Position,
    /// `None` if the batch changed nothing.
    pub span: Option<Span>,
    /// What the source had acknowledged by this time lies before `position`.
    pub complete_us: i64,
    /// The newest poll that lies before `position`.
    pub answer: Option<Arc<Answer>>,
    /// Whether the goal is reached.
    pub is_last: bool,
}

/// An open log. Dropping it closes the connection before it returns.
pub(super) struct Feed {
    pieces: Receiver<Result<Piece>>,
    requests: Option<Sender<Option<Position>>>,
    has_asked: bool,
    reader: Option<JoinHandle<()>>,
}

impl Feed {
    pub fn open(
        context: &Arc<Context>,
        source: &dyn Source,
        from: &Position,
        followed: &Followed,
        goal: Goal,
    ) -> Result<Self> {
        let tables = followed.tables.values();
        let tables: Vec<_> = tables.map(|followed| followed.table.clone()).collect();
        let until = match &goal {
            Goal::Forever => None,
            Goal::Until(position, _) => Some(position),
        };
        let log = source.follow(from, &tables, until)?;
        let ((give, pieces), (requests, take)) = (channel(), channel());
        let reader = Reader::new(context.clone(), log, goal, give, take);
        Ok(Self {
            pieces,
            requests: Some(requests),
            has_asked: false,
            reader: Some(super::spawn("upfuse-log", || reader.run())?),
        })
    }

    /// The next piece, if one comes soon. The source may free its log before `durable`.
    pub fn next(&mut self, durable: Option<&Position>) -> Result<Option<Piece>> {
        if !std::mem::replace(&mut self.has_asked, true) {
            self.confirm(durable);
        }
        match self.pieces.recv_timeout(TICK) {
            Ok(piece) => {
                self.has_asked = false;
                piece.map(Some)
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                let message = "internal error: the log's reader has ended";
                Err(Error::new(ErrorKind::Internal, message).into())
            }
        }
    }

    /// Also asks for the next piece, so call it only while that is wanted or before the end.
    pub fn confirm(&self, durable: Option<&Position>) {
        if let Some(requests) = &self.requests {
            let _ = requests.send(durable.cloned());
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.requests = None;
        if let Some(reader) = self.reader.take() {
            let _ = reader.join();
        }
    }
}
