//! What a session does for a program in the same process: parameters, frames and streams.

use upfuse_formats::input::Frames;
use upfuse_storage::{Result, StreamBatch, TableName};
use upfuse_syntax::{self as parse, Parameters};

use super::Session;
use crate::outcome::{Outcome, RowStream};
use crate::scan::ChangedRows;

impl Session {
    /// Like [`Self::execute`], with values for the statement's placeholders.
    #[doc(hidden)]
    pub async fn execute_with(&mut self, text: String, parameters: Parameters) -> Result<Outcome> {
        self.run(move |state, interrupt| {
            let parsed = parse::statement_with(&text, &parameters);
            let statement = parsed.inspect_err(|_| state.settings.notes.begin(false))?;
            state.run_statement(statement, interrupt)
        })
        .await
    }

    /// Lets this session's queries read `frames` as the table `name`. `None` ends that.
    #[doc(hidden)]
    pub async fn register(&mut self, name: &str, frames: Option<Frames>) -> Result<()> {
        let name = name.to_lowercase();
        self.run(move |state, _| {
            let registered = &mut state.settings.frames;
            match frames {
                Some(frames) => registered.insert(name, frames.into_files().into()),
                None => registered.remove(&name),
            };
            Ok(())
        })
        .await
    }

    /// The changes that the stream `name` or `database.name` has now, and their rows.
    #[doc(hidden)]
    pub async fn read_stream(&mut self, name: String) -> Result<(StreamBatch, RowStream)> {
        self.run(move |state, interrupt| {
            let in_current = (state.settings.database.as_str(), name.as_str());
            let (database, name) = name.split_once('.').unwrap_or(in_current);
            let stream = (state.database.storage).stream(TableName::new(database, name))?;
            let batch = stream.read_with(interrupt.flag())?;
            let rows = ChangedRows::of_batch(&batch, &state.settings.zone)?;
            Ok((batch, rows))
        })
        .await
    }

    /// Moves a stream past `batch`, as a part of the open transaction if there is one.
    #[doc(hidden)]
    pub async fn acknowledge(&mut self, batch: StreamBatch) -> Result<()> {
        self.run(move |state, _| match &state.transaction {
            Some(transaction) => Ok(batch.acknowledge_in(transaction)?),
            None => Ok(batch.acknowledge()?),
        })
        .await
    }
}
