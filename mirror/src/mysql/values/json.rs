//! Prints MySQL's binary JSON byte for byte as the server prints it for the copy.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::temporal::{DateTimeParts, TimeParts};
use super::{decimal, integer, put};
use crate::mysql::bytes::{Bytes, Malformed};
use crate::mysql::client::MAX_PACKET_BYTES;

/// The server allows 100.
const MAX_DEPTH: usize = 128;
/// Base64 puts this many bytes on a line.
const LINE_BYTES: usize = 57;

pub(super) fn write(document: &[u8], text: &mut Vec<u8>) -> Result<(), Malformed> {
    match document {
        // What a NOT NULL column holds if it was given nothing.
        [] => write_value(4, &[0], 0, text),
        [code, value @ ..] => write_value(*code, value, 0, text),
    }
}

fn write_value(code: u8, bytes: &[u8], depth: usize, text: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut rest = Bytes(bytes);
    match code {
        0..=3 => write_container(
            code < 2,
            if code.is_multiple_of(2) { 2 } else { 4 },
            bytes,
            depth,
            text,
        )?,
        4 => {
            let literal = ["null", "true", "false"].get(usize::from(rest.byte()?));
            text.extend_from_slice(literal.ok_or(Malformed)?.as_bytes());
        }
        10 => put(text, format_args!("{}", rest.integer(8)?)),
        5..=9 => {
            let value = integer(rest.take(2 << ((code - 5) / 2))?, code.is_multiple_of(2));
            put(text, format_args!("{value}"));
        }
        11 => write_double(f64::from_le_bytes(rest.array()?), text)?,
        12 => write_string(sized(&mut rest)?, text),
        15 => write_opaque(rest.byte()?, sized(&mut rest)?, text)?,
        _ => return Err(Malformed),
    }
    Ok(())
}

/// `width` is that of its counts and offsets.
fn write_container(
    is_object: bool,
    width: usize,
    bytes: &[u8],
    depth: usize,
    text: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let mut entries = Bytes(bytes);
    let (count, size) = (entries.integer(width)? as usize, entries.integer(width)?);
    let bytes = Bytes(bytes).take(size as usize)?;
    let at = |offset: u64| bytes.get(offset as usize..).map(Bytes).ok_or(Malformed);
    let mut keys = Bytes(entries.take(if is_object { count * (width + 2) } else { 0 })?);
    text.push(if is_object { b'{' } else { b'[' });
    for index in 0..count {
        if depth >= MAX_DEPTH || text.len() > MAX_PACKET_BYTES {
            return Err(Malformed);
        }
        if index > 0 {
            text.extend_from_slice(b", ");
        }
        if is_object {
            let mut key = at(keys.integer(width)?)?;
            write_string(key.take(keys.integer(2)? as usize)?, text);
            text.extend_from_slice(b": ");
        }
        let code = entries.byte()?;
        let value = match (code, width) {
            // A value that fits in place of its offset is there.
            (4..=6, _) | (7 | 8, 4) => entries.take(width)?,
            _ => at(entries.integer(width)?)?.0,
        };
        write_value(code, value, depth + 1, text)?;
    }
    text.push(if is_object { b'}' } else { b']' });
    Ok(())
}

/// Bytes after their length, which has seven bits to a byte.
fn sized<'a>(rest: &mut Bytes<'a>) -> Result<&'a [u8], Malformed> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = rest.byte()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return rest.take(length);
        }
    }
    Err(Malformed)
}

fn write_string(string: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    for &byte in string {
        match byte {
            b'"' | b'\\' => text.extend([b'\\', byte]),
            8 => text.extend(b"\\b"),
            12 => text.extend(b"\\f"),
            b'\n' => text.extend(b"\\n"),
            b'\r' => text.extend(b"\\r"),
            b'\t' => text.extend(b"\\t"),
            ..0x20 => put(text, format_args!("\\u{byte:04x}")),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}

/// The shortest digits that give the number back, with an exponent only beyond 15 places.
fn write_double(value: f64, text: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format(value.abs());
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = || whole.bytes().chain(fraction.bytes());
    let leading = all().take_while(|&digit| digit == b'0').count();
    let trailing = all().rev().take_while(|&digit| digit == b'0').count();
    let count = (whole.len() + fraction.len()).saturating_sub(leading + trailing) as i32;
    let exponent: i32 = exponent.parse().map_err(|_| Malformed)?;
    // How many of the digits are before the point.
    let point = if count == 0 {
        1
    } else {
        whole.len() as i32 - leading as i32 + exponent
    };
    let mut digits = all()
        .skip(leading)
        .take(count as usize)
        .chain(std::iter::repeat(b'0'));
    let mut copy = |count: i32, text: &mut Vec<u8>| text.extend((&mut digits).take(count as usize));
    if value.is_sign_negative() {
        text.push(b'-');
    }
    if point < -14 || (point > 15 && count <= point) {
        copy(1, text);
        text.extend((count > 1).then_some(b'.'));
        copy(count - 1, text);
        put(text, format_args!("e{}", point - 1));
    } else if point <= 0 {
        text.extend(b"0.");
        text.resize(text.len() + point.unsigned_abs() as usize, b'0');
        copy(count, text);
    } else {
        copy(point, text);
        text.push(b'.');
        copy((count - point).max(1), text);
    }
    Ok(())
}

/// A value of a type that JSON lacks, with the type's code.
fn write_opaque(code: u8, bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut rest = Bytes(bytes);
    if code == 246 {
        let (precision, scale) = (rest.byte()?, rest.byte()?);
        return decimal::write(rest.0, precision, scale, text);
    }
    if code == 253 {
        write_string(bytes, text);
        return Ok(());
    }
    text.push(b'"');
    match code {
        7 | 10 | 12 => {
            DateTimeParts::packed(rest.integer(8)?).write((code != 10).then_some(6), text)?
        }
        11 => TimeParts::packed(rest.integer(8)? as i64).write(6, text)?,
        _ => {
            put(text, format_args!("base64:type{code}:"));
            write_base64(bytes, text);
        }
    }
    text.push(b'"');
    Ok(())
}

fn write_base64(bytes: &[u8], text: &mut Vec<u8>) {
    for (index, line) in bytes.chunks(LINE_BYTES).enumerate() {
        if index > 0 {
            text.extend(b"\\n");
        }
        text.extend_from_slice(BASE64_STANDARD.encode(line).as_bytes());
    }
}
