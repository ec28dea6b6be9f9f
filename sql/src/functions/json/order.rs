//! Compares JSON values as MySQL does: by kind, and within a kind by value.

use super::text::{Kind, deeper, items, kind, member, members, sorted_members, unquoted};
use crate::error::Result;

/// Below the first byte of any key, so that a prefix sorts first.
const END: u8 = 0;

/// Writes bytes that compare as the values do.
pub(super) fn write_key(json: &str, depth: usize, key: &mut Vec<u8>) -> Result<()> {
    let json = json.trim_ascii();
    key.push(kind(json) as u8);
    match kind(json) {
        Kind::Null => {}
        Kind::Boolean => key.push(u8::from(json == "true")),
        Kind::Number => write_number(json, key)?,
        Kind::String => write_text(&unquoted(json), key),
        Kind::Array => {
            for item in items(json) {
                write_key(item, deeper(depth)?, key)?;
            }
            key.push(END);
        }
        Kind::Object => {
            let members = sorted_members(json);
            key.extend((members.len() as u32).to_be_bytes());
            for (name, value) in members {
                write_text(&name, key);
                write_key(value, deeper(depth)?, key)?;
            }
        }
    }
    Ok(())
}

fn write_text(text: &str, key: &mut Vec<u8>) {
    // UTF-8 has no byte 255, which leaves room for the end.
    key.extend(text.bytes().map(|byte| byte + 1));
    key.push(END);
}

/// The sign, the position of the first digit that is not 0, and the digits from there.
fn write_number(number: &str, key: &mut Vec<u8>) -> Result<()> {
    let is_negative = number.starts_with('-');
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let digits = || mantissa.bytes().filter(u8::is_ascii_digit);
    let Some(zeros) = digits().position(|digit| digit != b'0') else {
        key.push(1);
        return Ok(());
    };
    let exponent: i32 = exponent.parse().map_err(|_| {
        crate::error::invalid(format!("the JSON number {number:.80} is out of range"))
    })?;
    let whole = mantissa
        .split('.')
        .next()
        .unwrap_or("")
        .trim_start_matches('-');
    let position = whole.len() as i64 - zeros as i64 + i64::from(exponent);
    key.push(if is_negative { 0 } else { 2 });
    let start = key.len();
    key.extend((position ^ i64::MIN).to_be_bytes());
    key.extend(digits().skip(zeros));
    while key.pop_if(|digit| *digit == b'0').is_some() {}
    key.push(END);
    if is_negative {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
    Ok(())
}

/// Whether `json` holds `part`: an equal value, some of its members, or some of its items.
pub(super) fn contains(json: &str, part: &str, depth: usize) -> Result<bool> {
    let depth = deeper(depth)?;
    match (kind(json), kind(part)) {
        (Kind::Object, Kind::Object) => {
            for (name, wanted) in members(part) {
                match member(json, &name) {
                    Some(value) if contains(value, wanted, depth)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        }
        (Kind::Array, Kind::Array) => {
            for wanted in items(part) {
                if !has_item(json, wanted, depth)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Kind::Array, _) => has_item(json, part, depth),
        _ => {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            write_key(json, depth, &mut ours)?;
            write_key(part, depth, &mut theirs)?;
            Ok(ours == theirs)
        }
    }
}

fn has_item(array: &str, wanted: &str, depth: usize) -> Result<bool> {
    for item in items(array).filter(|item| kind(item) == kind(wanted)) {
        if contains(item, wanted, depth)? {
            return Ok(true);
        }
    }
    Ok(false)
}
