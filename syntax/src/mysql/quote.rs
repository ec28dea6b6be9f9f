//! Writes SQL that a MySQL client, and its session here, read back the same.

use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::Quoting;
use crate::dialect::Dialect;
use crate::quote::{quote_always, quote_string};
use crate::stored::LATER_VERSION;

impl Quoting {
    /// A name in quotes.
    pub fn name(self, name: &str) -> String {
        match self.ansi_quotes {
            true => quote_always(name),
            false => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// A string as a literal.
    pub fn string(self, text: &str) -> String {
        let quoted = quote_string(text);
        match self.no_backslash_escapes {
            true => quoted,
            // Programs read SHOW CREATE TABLE by the line.
            false => quoted
                .replace('\\', r"\\")
                .replace('\n', r"\n")
                .replace('\r', r"\r"),
        }
    }

    /// Requotes stored SQL, such as a view or a default.
    pub fn sql(self, stored: &str) -> String {
        let Ok(tokens) = Tokenizer::new(Dialect::Embedded.grammar(), stored).tokenize() else {
            return stored.to_owned();
        };
        let to_sql = |token| match token {
            Token::SingleQuotedString(text) => self.string(&text),
            Token::DollarQuotedString(text) => self.string(&text.value),
            Token::Word(word) if word.quote_style.is_some() => self.name(&word.value),
            // Clients drop a plain comment before they send a script, but not one for a later version.
            Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                format!("/*{LATER_VERSION}{comment}*/")
            }
            token => token.to_string(),
        };
        tokens.into_iter().map(to_sql).collect()
    }
}
