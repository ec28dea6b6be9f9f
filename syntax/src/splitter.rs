//! Cuts a script into statements as its text arrives.

use std::collections::VecDeque;

/// Finds the semicolons outside strings, quoted names and comments, in one pass.
#[derive(Default)]
pub struct StatementSplitter {
    ready: VecDeque<String>,
    current: String,
    /// Whether `current` holds more than white space and comments.
    has_content: bool,
    state: State,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum State {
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
    /// A splitter at the start of a script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text, which may end anywhere in a statement.
    pub fn push(&mut self, text: &str) {
        for character in text.chars() {
            self.state = self.step(character);
            if character == ';' && self.state == State::Code {
                let statement = self.take();
                self.ready.extend(statement);
            } else {
                self.current.push(character);
            }
        }
    }

    /// The next complete statement, without its semicolon.
    pub fn next_statement(&mut self) -> Option<String> {
        self.ready.pop_front()
    }

    /// Whether a statement or a comment has begun and not ended.
    pub fn has_partial(&self) -> bool {
        self.has_content || !matches!(self.state, State::Code | State::LineComment)
    }

    /// The last statement, if the script ended without a semicolon.
    pub fn finish(&mut self) -> Option<String> {
        self.has_content = self.has_partial();
        self.state = State::Code;
        self.take()
    }

    fn take(&mut self) -> Option<String> {
        let text = std::mem::take(&mut self.current);
        std::mem::take(&mut self.has_content).then(|| text.trim().to_owned())
    }

    fn step(&mut self, character: char) -> State {
        match (self.state, character) {
            (State::Code, _) => self.in_code(character),
            (State::Opener('-'), '-') => State::LineComment,
            (State::Opener('/'), '*') => State::BlockComment {
                depth: 1,
                previous: ' ',
            },
            (State::Opener(_), _) => {
                self.has_content = true;
                self.in_code(character)
            }
            (State::LineComment, '\n') => State::Code,
            (State::BlockComment { depth, previous }, _) => match (previous, character) {
                ('*', '/') if depth == 1 => State::Code,
                ('*', '/') => State::BlockComment {
                    depth: depth - 1,
                    previous: ' ',
                },
                ('/', '*') => State::BlockComment {
                    depth: depth + 1,
                    previous: ' ',
                },
                _ => State::BlockComment {
                    depth,
                    previous: character,
                },
            },
            (State::Quoted(quote), _) if character == quote => State::Code,
            (State::Escaped { skip: false }, '\'') => State::EscapedQuote,
            (State::Escaped { skip }, _) => State::Escaped {
                skip: !skip && character == '\\',
            },
            (State::EscapedQuote, '\'') => State::Escaped { skip: false },
            (State::Tag { start }, '$') => State::Dollars {
                start,
                end: self.current.len() + 1,
            },
            (State::Tag { .. }, _) if is_name_part(character) => self.state,
            (State::Tag { .. } | State::EscapedQuote, _) => self.in_code(character),
            (State::Dollars { start, end }, '$')
                if self.current[end..].ends_with(&self.current[start..end - 1]) =>
            {
                State::Code
            }
            (state, _) => state,
        }
    }

    fn in_code(&mut self, character: char) -> State {
        let is_blank =
            character.is_whitespace() || matches!(character, '-' | '/' | ';' | '\u{feff}');
        self.has_content |= !is_blank;
        match character {
            '-' | '/' => State::Opener(character),
            '\'' if self.follows_lone_e() => State::Escaped { skip: false },
            '\'' | '"' | '`' => State::Quoted(character),
            '$' if !self.current.ends_with(is_name_part) => State::Tag {
                start: self.current.len(),
            },
            _ => State::Code,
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
