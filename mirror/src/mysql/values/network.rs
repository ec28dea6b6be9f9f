//! MariaDB's UUID, INET4 and INET6, printed as it prints them.

use std::net::{Ipv4Addr, Ipv6Addr};

use uuid::Uuid;

use super::put;
use crate::mysql::bytes::Malformed;
use crate::mysql::schema::Kind;

/// The log leaves out zeros at the end of `bytes`.
pub(super) fn write(kind: &Kind, bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut all = [0; 16];
    (all.get_mut(..bytes.len()).ok_or(Malformed)?).copy_from_slice(bytes);
    match kind {
        Kind::Inet4 => put(
            text,
            format_args!("{}", Ipv4Addr::new(all[0], all[1], all[2], all[3])),
        ),
        Kind::Inet6 => write_inet6(all.into(), text),
        _ => put(text, format_args!("{}", Uuid::from_bytes(all))),
    }
    Ok(())
}

/// Unlike RFC 5952, it also shortens a single zero, and ends `::a.b.c.d` in decimal.
fn write_inet6(address: Ipv6Addr, text: &mut Vec<u8>) {
    let words = address.segments();
    let zeros_at = |start: usize| words[start..].iter().take_while(|&&word| word == 0).count();
    let start = (0..8)
        .rev()
        .max_by_key(|&start| zeros_at(start))
        .unwrap_or(0);
    let end = start + zeros_at(start);
    let tail = Ipv4Addr::from_bits(address.to_bits() as u32);
    let join = |words: &[u16], text: &mut Vec<u8>| {
        for (index, word) in words.iter().enumerate() {
            put(
                text,
                format_args!("{}{word:x}", if index > 0 { ":" } else { "" }),
            );
        }
    };
    match (start, end) {
        (0, 6) => put(text, format_args!("::{tail}")),
        (0, 5) if words[5] == 0xFFFF => put(text, format_args!("::ffff:{tail}")),
        _ if start == end => join(&words, text),
        _ => {
            join(&words[..start], text);
            text.extend_from_slice(b"::");
            join(&words[end..], text);
        }
    }
}
