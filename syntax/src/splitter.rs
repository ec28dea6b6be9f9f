//! Cuts a script into statements as its text arrives.

use std::collections::VecDeque;

/// Finds the semicolons outside strings, quoted names and comments, in one pass.
#[derive(Default)]
pub(crate) struct StatementSplitter {
    ready: VecDeque<String>,
    current: String,
    /// Whether `current` holds more than white space and comments.
    has_content: bool,
    place: Place,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Place {
    #[default]
    Code,
    /// After a `-` or `/` that may start a comment.
    Opener(char),
    LineComment,
    BlockComment {
        depth: usize,
        previous: char,
    },
    Quoted(char),
    /// Inside `E'...'`, where a backslash takes the next character with it.
    Escaped {
        skip: bool,
    },
    /// After a quote that either ends `E'...'` or is the first of two.
    EscapedQuote,
    /// After the `$` at `start`, which may begin `$tag$`.
    Tag {
        start: usize,
    },
    /// Inside a string that the tag at `start..end` opened.
    Dollars {
        start: usize,
        end: usize,
    },
}

impl StatementSplitter {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn push(&mut self, text: &str) {
        for character in text.chars() {
            self.place = self.step(character);
            if character == ';' && self.place == Place::Code {
                let statement = self.take();
                self.ready.extend(statement);
            } else {
                self.current.push(character);
            }
        }
    }

    /// The next complete statement, without its semicolon.
    pub(crate) fn next_statement(&mut self) -> Option<String> {
        self.ready.pop_front()
    }

    /// Whether a statement or a comment has begun and not ended.
    pub(crate) fn has_partial(&self) -> bool {
        self.has_content || !matches!(self.place, Place::Code | Place::LineComment)
    }

    /// The last statement, if the script ended without a semicolon.
    pub(crate) fn finish(&mut self) -> Option<String> {
        self.has_content = self.has_partial();
        self.place = Place::Code;
        self.take()
    }

    fn take(&mut self) -> Option<String> {
        let text = std::mem::take(&mut self.current);
        std::mem::take(&mut self.has_content).then(|| text.trim().to_owned())
    }

    fn step(&mut self, character: char) -> Place {
        match (self.place, character) {
            (Place::Code, _) => self.in_code(character),
            (Place::Opener('-'), '-') => Place::LineComment,
            (Place::Opener('/'), '*') => Place::BlockComment {
                depth: 1,
                previous: ' ',
            },
            (Place::Opener(_), _) => {
                self.has_content = true;
                self.in_code(character)
            }
            (Place::LineComment, '\n') => Place::Code,
            (Place::BlockComment { depth, previous }, _) => match (previous, character) {
                ('*', '/') if depth == 1 => Place::Code,
                ('*', '/') => Place::BlockComment {
                    depth: depth - 1,
                    previous: ' ',
                },
                ('/', '*') => Place::BlockComment {
                    depth: depth + 1,
                    previous: ' ',
                },
                _ => Place::BlockComment {
                    depth,
                    previous: character,
                },
            },
            (Place::Quoted(quote), _) if character == quote => Place::Code,
            (Place::Escaped { skip: false }, '\'') => Place::EscapedQuote,
            (Place::Escaped { skip }, _) => Place::Escaped {
                skip: !skip && character == '\\',
            },
            (Place::EscapedQuote, '\'') => Place::Escaped { skip: false },
            (Place::Tag { start }, '$') => Place::Dollars {
                start,
                end: self.current.len() + 1,
            },
            (Place::Tag { .. }, _) if is_name_part(character) => self.place,
            (Place::Tag { .. } | Place::EscapedQuote, _) => self.in_code(character),
            (Place::Dollars { start, end }, '$')
                if self.current[end..].ends_with(&self.current[start..end - 1]) =>
            {
                Place::Code
            }
            (place, _) => place,
        }
    }

    fn in_code(&mut self, character: char) -> Place {
        let is_blank =
            character.is_whitespace() || matches!(character, '-' | '/' | ';' | '\u{feff}');
        self.has_content |= !is_blank;
        match character {
            '-' | '/' => Place::Opener(character),
            '\'' if self.follows_lone_e() => Place::Escaped { skip: false },
            '\'' | '"' | '`' => Place::Quoted(character),
            '$' if !self.current.ends_with(is_name_part) => Place::Tag {
                start: self.current.len(),
            },
            _ => Place::Code,
        }
    }

    fn follows_lone_e(&self) -> bool {
        self.current
            .strip_suffix(['e', 'E'])
            .is_some_and(|before| !before.ends_with(is_name_part))
    }
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(pieces: impl Iterator<Item = String>) -> Vec<String> {
        let mut splitter = StatementSplitter::new();
        pieces.for_each(|piece| splitter.push(&piece));
        let mut statements: Vec<_> = std::iter::from_fn(|| splitter.next_statement()).collect();
        statements.extend(splitter.finish());
        statements
    }

    #[test]
    fn only_semicolons_in_code_end_a_statement_however_the_text_arrives() {
        let statements = [
            "select ';', 'it''s;', \"a;\", `b;`",
            "select 1 -- no;\n - 2 / 3",
            "select /* a; /* b; */ c; */ 1",
            r"select E'\';''\';', date'\'",
            "select $$;$$, $x$ $$; $x$, $name, a$b$",
        ];
        let script = statements.join(";\n;") + "; -- the end;";
        assert_eq!(split([script.clone()].into_iter()), statements);
        assert_eq!(split(script.chars().map(String::from)), statements);
    }

    #[test]
    fn an_unfinished_string_or_comment_is_handed_on_for_the_parser_to_refuse() {
        assert_eq!(split(["a; 'b; c".to_owned()].into_iter()), ["a", "'b; c"]);
        assert_eq!(
            split(["a; /* b; c".to_owned()].into_iter()),
            ["a", "/* b; c"]
        );
    }
}
