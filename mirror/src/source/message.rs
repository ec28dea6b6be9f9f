//! Text for the user that may name the mirror's options.

use upfuse_storage::error::Mention;
use upfuse_storage::{Error, ErrorKind};

/// Each option in it stays typed, so that the caller can put it in its own words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message(Vec<(String, Option<Mention>)>);

impl Message {
    /// The option `name` with a value.
    pub fn option(name: &'static str, value: &str) -> Self {
        let words = format!("{name} = '{value}'");
        Self(vec![(words, Some(Mention::option(name, &[value])))])
    }

    /// The option `name` alone.
    pub fn option_name(name: &'static str) -> Self {
        Self(vec![(name.into(), Some(Mention::option(name, &[])))])
    }

    /// The advice to leave out a table, or a `table.column`.
    pub fn exclude(path: &str) -> Self {
        Self::option("exclude", path)
    }

    pub fn then(mut self, rest: impl Into<Self>) -> Self {
        self.0.extend(rest.into().0);
        self
    }

    pub fn with_option(self, name: &'static str, value: &str) -> Self {
        self.then(Self::option(name, value))
    }

    pub fn into_error(self, kind: ErrorKind) -> Error {
        let append = |error: Error, (words, mention)| match mention {
            Some(mention) => error.with_mention(mention, words),
            None => error.with_text(words),
        };
        self.0.into_iter().fold(Error::new(kind, ""), append)
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self(vec![(text, None)])
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
