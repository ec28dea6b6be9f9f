//! What a program in the same process may hand to a session: parameters, and frames as tables.

use upfuse_formats::input::Frames;
use upfuse_storage::Result;
use upfuse_syntax::{self as parse, Parameters};

use super::Session;
use crate::outcome::Outcome;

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
}
