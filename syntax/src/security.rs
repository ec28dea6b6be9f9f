//! Whose rights a view reads with. A comment before its stored SQL says so.
//!
//! A statement cannot forge that comment, since stored SQL is made from tokens without comments.

const DEFINER: &str = "/* definer: ";
const INVOKER: &str = "/* invoker */ ";
const END: &str = " */ ";

/// Whose rights a view reads with.
#[derive(Clone, Debug, PartialEq)]
pub enum Security {
    /// Those that the user of this name has at the time.
    Definer(String),
    /// Those of whoever reads the view.
    Invoker,
}

impl Security {
    /// Splits a view's stored SQL at the end of that comment, if it has one.
    pub fn split(stored: &str) -> (Option<Self>, &str) {
        if let Some(rest) = stored.strip_prefix(INVOKER) {
            return (Some(Self::Invoker), rest);
        }
        let definer = stored.strip_prefix(DEFINER);
        let Some((digits, rest)) = definer.and_then(|rest| rest.split_once(END)) else {
            return (None, stored);
        };
        let name = hex::decode(digits).ok().map(String::from_utf8);
        let name = name.and_then(Result::ok);
        (Some(name.map_or(Self::Invoker, Self::Definer)), rest)
    }

    /// The text to store. The name is in hexadecimal, so that it cannot end the comment.
    pub fn mark(&self, stored: &str) -> String {
        let (_, stored) = Self::split(stored);
        match self {
            Self::Definer(name) => format!("{DEFINER}{}{END}{stored}", hex::encode(name)),
            Self::Invoker => format!("{INVOKER}{stored}"),
        }
    }
}
