//! Names an input option in an error, so that each front end can put it in its own words.

use upfuse_storage::Error;
use upfuse_storage::error::Mention;

pub(super) trait WithOption {
    /// Appends the option `name`, set to each of `values` in turn.
    fn with_option(self, name: &'static str, values: &[&str]) -> Self;
}

impl WithOption for Error {
    fn with_option(self, name: &'static str, values: &[&str]) -> Self {
        let choices: Vec<_> = values
            .iter()
            .map(|value| format!("{name} = '{value}'"))
            .collect();
        let words = match choices.is_empty() {
            true => name.to_owned(),
            false => choices.join(" or "),
        };
        self.with_mention(Mention::option(name, values), words)
    }
}
