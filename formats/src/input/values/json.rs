//! Splits JSON into cells, without parsing its numbers.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::cells::{Cell, Kind};
use crate::input::MAX_NESTING;

/// The members of a JSON object in order, repeats included, with their values unparsed.
pub(in crate::input) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// Adds a JSON value to the text of a chunk. Numbers keep their digits; nested values lose only
/// layout.
pub(in crate::input) fn json_cell(value: &RawValue, text: &mut String) -> Result<Cell, String> {
    let raw = value.get();
    Ok(match raw.as_bytes()[0] {
        b'n' => Cell::NULL,
        b't' | b'f' => Cell::append(text, raw, Kind::Boolean),
        b'"' if !raw.contains('\\') => Cell::append(text, &raw[1..raw.len() - 1], Kind::Text),
        b'"' => {
            let unescaped: String = serde_json::from_str(raw)
                .map_err(|_| "it has a \\u escape that is not a whole character")?;
            Cell::append(text, &unescaped, Kind::Text)
        }
        b'[' | b'{' => {
            let start = text.len();
            write_compact(raw, text)?;
            Cell::new(start..text.len(), Kind::Nested)
        }
        _ => Cell::append(text, raw, Kind::Number),
    })
}

/// Appends valid JSON without the white space between its tokens.
pub(super) fn write_compact(json: &str, text: &mut String) -> Result<(), String> {
    let (mut in_string, mut escaped, mut depth) = (false, false, 0);
    for character in json.chars() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '[' | '{' if depth == MAX_NESTING => {
                return Err(format!(
                    "it nests more than {MAX_NESTING} levels deep, which is the limit"
                ));
            }
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        text.push(character);
    }
    Ok(())
}
