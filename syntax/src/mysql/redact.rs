//! Keeps passwords out of wherever a statement's text is shown or stored.

use std::borrow::Cow;

use super::Quoting;
use super::pieces::{Kind, Pieces};

const MARK: &str = " <redacted>";
/// How the statements that are about a password start.
const STARTS: [[&str; 2]; 4] = [
    ["CREATE", "USER"],
    ["ALTER", "USER"],
    ["CREATE", "ROLE"],
    ["ALTER", "ROLE"],
];
/// What comes before a password in any other, such as GRANT or one that is misspelt.
const CLAUSES: [[&str; 2]; 4] = [
    ["SET", "PASSWORD"],
    ["IDENTIFIED", "BY"],
    ["IDENTIFIED", "WITH"],
    ["IDENTIFIED", "VIA"],
];

/// `text`, cut off where a password may follow. It may be several statements, or the start of one,
/// and need not parse.
///
/// All that follows goes, since a wrong quote makes it impossible to tell where a password ends.
pub fn redact(text: &str) -> Cow<'_, str> {
    let is_pair = |words: [&[u8]; 2], pair: &[&str; 2]| {
        (words.iter().zip(pair)).all(|(word, known)| word.eq_ignore_ascii_case(known.as_bytes()))
    };
    let (mut start, mut count, mut last) = (0, 0, &[][..]);
    for piece in Pieces::new(text.as_bytes(), Quoting::default()) {
        if piece.kind == Kind::Semicolon {
            count = 0;
        } else if piece.kind == Kind::Code {
            let mut end = start;
            for word in (piece.bytes).split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') {
                end += word.len() + 1;
                if word.is_empty() {
                    continue;
                }
                count += 1;
                let words = [std::mem::replace(&mut last, word), word];
                let starts = if count == 2 { &STARTS[..] } else { &[] };
                // PREPARE has a statement in a string, where nothing is searched.
                let mut is_cut = count == 1 && word.eq_ignore_ascii_case(b"PREPARE")
                    || (starts.iter().chain(&CLAUSES)).any(|pair| is_pair(words, pair));
                let mut rest = &text[end - 1..];
                if !is_cut
                    && word.eq_ignore_ascii_case(b"PASSWORD")
                    && let Some(value) = rest.trim_start().strip_prefix(['(', '='])
                {
                    (is_cut, rest) = (true, value);
                }
                if is_cut {
                    return Cow::Owned(format!("{}{MARK}", &text[..text.len() - rest.len()]));
                }
            }
        }
        start += piece.bytes.len();
    }
    Cow::Borrowed(text)
}
