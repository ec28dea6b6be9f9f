//! Reads and writes JSON as text. Numbers are never converted, so they keep all their digits.
//!
//! Only [`checked`] validates. The rest trusts its input, but does not panic on any.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::error::{Result, invalid};

/// Bounds the stack of functions that descend into every member.
const MAX_DEPTH: usize = 256;

/// In MySQL's order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Null = 1,
    Number,
    String,
    Object,
    Array,
    Boolean,
}

pub(super) fn kind(json: &str) -> Kind {
    match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => Kind::Object,
        Some(b'[') => Kind::Array,
        Some(b'"') => Kind::String,
        Some(b't' | b'f') => Kind::Boolean,
        Some(b'n') | None => Kind::Null,
        _ => Kind::Number,
    }
}

/// The value without the white space around it, if it is JSON.
pub(super) fn checked(text: &str) -> Result<&str> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(value) => Ok(value.get()),
        Err(error) => Err(invalid(format!("'{text:.80}' is not JSON: {error}"))),
    }
}

pub(super) fn deeper(depth: usize) -> Result<usize> {
    match depth < MAX_DEPTH {
        true => Ok(depth + 1),
        false => Err(invalid(format!(
            "a JSON value is nested more than {MAX_DEPTH} deep"
        ))),
    }
}

/// The length of the string that `text` starts with, quotes included.
pub(super) fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        if text[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}

/// Splits at the first comma, colon or closing bracket that is not inside a value, and drops it.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), 0, 0_usize);
    loop {
        match bytes.get(at)? {
            b'"' => at += string_length(&bytes[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b',' | b':' | b']' | b'}' if depth == 0 => {
                let value = text[..at].trim_ascii();
                return (!value.is_empty()).then_some((value, &text[at + 1..]));
            }
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

fn parts(json: &str, bracket: char) -> impl Iterator<Item = &str> {
    let mut rest = json.trim_ascii_start().strip_prefix(bracket).unwrap_or("");
    std::iter::from_fn(move || {
        let part;
        (part, rest) = split_value(rest)?;
        Some(part)
    })
}

/// Nothing but an array has any.
pub(super) fn items(json: &str) -> impl Iterator<Item = &str> {
    parts(json, '[')
}

/// Names and values. Nothing but an object has any.
pub(super) fn members(json: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut parts = parts(json, '{');
    std::iter::from_fn(move || Some((unquoted(parts.next()?), parts.next()?)))
}

/// Of members that share a name, the last counts.
pub(super) fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let named = members(json).filter(|(own, _)| own == name);
    named.last().map(|(_, value)| value)
}

/// The members as MySQL keeps them: each name once, shorter names first.
pub(super) fn sorted_members(json: &str) -> Vec<(Cow<'_, str>, &str)> {
    let mut members: Vec<_> = members(json).collect();
    members.reverse();
    members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    members.dedup_by(|(a, _), (b, _)| a == b);
    members
}

/// The text of a string; any other value stays as it is.
pub(super) fn unquoted(json: &str) -> Cow<'_, str> {
    let json = json.trim_ascii();
    match json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(plain) if !plain.contains('\\') => plain.into(),
        Some(plain) => serde_json::from_str::<String>(json).map_or(plain.into(), Cow::Owned),
        None => json.into(),
    }
}

pub(super) fn write_string(text: &str, out: &mut String) {
    if text
        .bytes()
        .any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
    {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

pub(super) fn write_compact(json: &str, out: &mut String) {
    let mut rest = json;
    while let Some(at) = rest.find(['"', ' ', '\t', '\n', '\r']) {
        let (before, from) = rest.split_at(at);
        let is_string = from.starts_with('"');
        let length = if is_string {
            string_length(from.as_bytes())
        } else {
            1
        };
        out.push_str(before);
        out.extend(is_string.then_some(&from[..length]));
        rest = &from[length..];
    }
    out.push_str(rest);
}

/// The items are JSON; a missing one is `null`.
pub(crate) fn write_array<'a>(items: impl Iterator<Item = Option<&'a str>>, out: &mut String) {
    out.push('[');
    for (position, item) in items.enumerate() {
        out.extend((position > 0).then_some(','));
        out.push_str(item.unwrap_or("null"));
    }
    out.push(']');
}

/// The names are text and the values JSON.
pub(crate) fn write_object<'a>(
    members: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>,
    out: &mut String,
) -> Result<()> {
    out.push('{');
    for (position, (name, value)) in members.enumerate() {
        let name = name.ok_or_else(|| invalid("the name of a JSON member cannot be NULL"))?;
        out.extend((position > 0).then_some(','));
        write_string(name, out);
        out.extend([":", value.unwrap_or("null")]);
    }
    out.push('}');
    Ok(())
}

/// Prints as MySQL does: members in its order, and a space after each comma and colon.
pub(super) fn write_as_mysql(json: &str, out: &mut String) {
    fn write(json: &str, depth: usize, out: &mut String) {
        match kind(json) {
            // The value is the same in any layout.
            _ if depth > MAX_DEPTH => out.push_str(json),
            Kind::Array => {
                out.push('[');
                for (position, item) in items(json).enumerate() {
                    out.extend((position > 0).then_some(", "));
                    write(item, depth + 1, out);
                }
                out.push(']');
            }
            Kind::Object => {
                out.push('{');
                for (position, (name, value)) in sorted_members(json).iter().enumerate() {
                    out.extend((position > 0).then_some(", "));
                    write_string(name, out);
                    out.push_str(": ");
                    write(value, depth + 1, out);
                }
                out.push('}');
            }
            Kind::String if json.contains('\\') => match serde_json::from_str::<String>(json) {
                Ok(text) => write_string(&text, out),
                Err(_) => out.push_str(json),
            },
            _ => out.push_str(json),
        }
    }
    write(json.trim_ascii(), 0, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_not_json_is_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = [
            '{', '}', '[', ']', '"', '\\', ',', ':', ' ', 'é', '1', 'e', '-',
        ];
        for _ in 0..20_000 {
            let length = random.usize(..12);
            let text: String = (0..length).flat_map(|_| random.choice(letters)).collect();
            let (mut compact, mut spaced) = (String::new(), String::new());
            write_compact(&text, &mut compact);
            write_as_mysql(&text, &mut spaced);
            let key = |json: &str| {
                let mut key = Vec::new();
                super::super::order::write_key(json, 0, &mut key)
                    .ok()
                    .map(|()| key)
            };
            let own = key(&text);
            if checked(&text).is_ok() {
                assert_eq!((&own, &own), (&key(&compact), &key(&spaced)), "{text}");
            }
        }
    }
}
