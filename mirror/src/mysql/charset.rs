//! MySQL's character sets, and their conversion to UTF-8.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Charset {
    #[serde(skip)]
    name: &'static str,
    form: Form,
    max_char_bytes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Utf8,
    Utf32,
    Other(&'static Encoding),
}

/// Each name with its standard encoding, and the most bytes that a character takes.
const ENCODINGS: &[(&str, &str, u8)] = &[
    // An ascii column can hold any byte, and no two must become the same character.
    ("ascii", "windows-1252", 1),
    ("latin1", "windows-1252", 1),
    ("latin2", "iso-8859-2", 1),
    ("latin5", "windows-1254", 1),
    ("latin7", "iso-8859-13", 1),
    ("cp1250", "windows-1250", 1),
    ("cp1251", "windows-1251", 1),
    ("cp1256", "windows-1256", 1),
    ("cp1257", "windows-1257", 1),
    ("cp866", "ibm866", 1),
    ("greek", "iso-8859-7", 1),
    ("hebrew", "iso-8859-8", 1),
    ("koi8r", "koi8-r", 1),
    ("koi8u", "koi8-u", 1),
    ("macroman", "macintosh", 1),
    ("tis620", "windows-874", 1),
    ("big5", "big5", 2),
    ("gb2312", "gbk", 2),
    ("gbk", "gbk", 2),
    ("gb18030", "gb18030", 4),
    ("sjis", "shift_jis", 2),
    ("cp932", "shift_jis", 2),
    ("ujis", "euc-jp", 3),
    ("eucjpms", "euc-jp", 3),
    ("euckr", "euc-kr", 2),
    ("ucs2", "utf-16be", 2),
    ("utf16", "utf-16be", 4),
    ("utf16le", "utf-16le", 4),
];

impl Charset {
    pub const UTF8MB4: Self = Self::new("utf8mb4", Form::Utf8, 4);

    const fn new(name: &'static str, form: Form, max_char_bytes: u8) -> Self {
        Self {
            name,
            form,
            max_char_bytes,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "utf8mb4" => Self::UTF8MB4,
            "utf8" | "utf8mb3" => Self::new("utf8mb3", Form::Utf8, 3),
            "utf32" => Self::new("utf32", Form::Utf32, 4),
            _ => {
                let &(name, label, bytes) = ENCODINGS.iter().find(|known| known.0 == name)?;
                let encoding = Encoding::for_label(label.as_bytes())?;
                Self::new(name, Form::Other(encoding), bytes)
            }
        })
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn max_char_bytes(self) -> u64 {
        self.max_char_bytes.into()
    }

    pub fn holds_all_of_unicode(self) -> bool {
        self.max_char_bytes == 4
    }

    /// Whether the server surely stores `text` in this character set as it is.
    pub fn holds(self, text: &str) -> bool {
        match self.name {
            _ if text.is_ascii() => true,
            "utf8mb4" | "utf16" | "utf16le" | "utf32" => true,
            "utf8mb3" | "ucs2" => text.chars().all(|char| char <= '\u{FFFF}'),
            "latin1" => !encoding_rs::WINDOWS_1252.encode(text).2,
            _ => false,
        }
    }

    /// Whether the server's own conversion to `other` gives the text that ours does.
    pub fn converts_exactly_to(self, other: Self) -> bool {
        let is_exact = self.form == Form::Utf8 || self.name == "latin1";
        self == other || (is_exact && other == Self::UTF8MB4)
    }

    /// Gives `bytes` in UTF-8, and whether all of them were valid. Others become U+FFFD.
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> (&'a [u8], bool) {
        let is_ready = match self.form {
            Form::Utf8 => bytes.is_ascii() || str::from_utf8(bytes).is_ok(),
            Form::Other(encoding) => encoding.is_ascii_compatible() && bytes.is_ascii(),
            Form::Utf32 => false,
        };
        if is_ready {
            return (bytes, true);
        }
        let is_valid = self.convert(bytes, scratch);
        (scratch, is_valid)
    }

    fn convert(self, bytes: &[u8], text: &mut Vec<u8>) -> bool {
        text.clear();
        let encoding = match self.form {
            Form::Utf8 => encoding_rs::UTF_8,
            Form::Other(encoding) => encoding,
            Form::Utf32 => {
                let mut is_valid = true;
                for unit in bytes.chunks(4) {
                    let char = char::from_u32(super::bytes::big_endian(unit) as u32);
                    is_valid &= char.is_some();
                    let char = char.unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes());
                }
                return is_valid;
            }
        };
        let mut decoder = encoding.new_decoder_without_bom_handling();
        text.resize(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0), 0);
        let (_, _, written, has_errors) = decoder.decode_to_utf8(bytes, text, true);
        text.truncate(written);
        !has_errors
    }

    /// Whether it has several codes for some characters.
    pub fn has_aliases(self) -> bool {
        matches!(self.form, Form::Other(it) if !it.is_single_byte() && it.is_ascii_compatible())
    }

    /// Whether `bytes` has a character in another code than its usual one.
    pub fn has_alias_in(self, mut bytes: &[u8]) -> bool {
        let Form::Other(encoding) = self.form else {
            return false;
        };
        let is_euc_jp = encoding == encoding_rs::EUC_JP;
        let (text, is_invalid) = encoding.decode_without_bom_handling(bytes);
        // EUC-JP's rows from 0xF5 on are the user's to MySQL, and to the standard repeat others.
        let is_usual = |code: &[u8]| !(is_euc_jp && matches!(code, [0xF5..=0xFF, ..]));
        !is_invalid
            && text.chars().any(|char| {
                let mut room = [0; 4];
                let (code, _, lacks_code) = encoding.encode(char.encode_utf8(&mut room));
                let rest = match bytes {
                    _ if !lacks_code && is_usual(&code) => bytes.strip_prefix(&*code),
                    // The standard reads these, each from one code, and does not write them.
                    [0x8F, _, _, rest @ ..] if is_euc_jp => Some(rest),
                    [_, _, rest @ ..] if lacks_code => Some(rest),
                    _ => None,
                };
                rest.map(|rest| bytes = rest).is_none()
            })
    }

    pub fn to_text(self, bytes: &[u8]) -> String {
        super::bytes::lossy(self.decode(bytes, &mut Vec::new()).0)
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.name.into()
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::named(&name).ok_or(format!("unknown character set {name}"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn no_two_codes_that_a_key_may_hold_give_the_same_text() {
        for name in ["cp932", "ujis", "big5", "gbk", "gb18030", "euckr"] {
            let charset = Charset::named(name).unwrap();
            // MySQL's big5 has no codes below.
            let first = if name == "big5" { 0xA1 } else { 0x81 };
            let pairs = (first..=0xFE).flat_map(|a| (0x40..=0xFE).map(move |b| vec![a, b]));
            let triples = pairs.clone().map(|pair| [&[0x8F], &pair[..]].concat());
            let mut seen = HashMap::new();
            for code in pairs.chain(triples.filter(|_| name == "ujis")) {
                let mut scratch = Vec::new();
                let (text, is_valid) = charset.decode(&code, &mut scratch);
                if is_valid && !charset.has_alias_in(&code) {
                    let earlier = seen.insert(text.to_vec(), code.clone());
                    assert_eq!(earlier, None, "{name} {code:x?}");
                }
            }
            assert!(seen.len() > 10_000, "{name}: {}", seen.len());
        }
    }
}
