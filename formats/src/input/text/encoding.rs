//! Finds a text file's encoding and makes it UTF-8.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use upfuse_storage::Result;

use crate::input::hints::WithOption;
use crate::input::source::{PASS_BYTES, Source, Stream};
use crate::input::{InputOptions, invalid};

/// Returns the file as UTF-8, and the offset of its text after any byte order mark.
pub(super) fn to_utf8(source: Source, options: &InputOptions) -> Result<(Source, u64)> {
    let head = source.read(0..1024)?;
    if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
        return Err(invalid(format!(
            "{} is UTF-32 text; save it as UTF-8",
            source.name
        )));
    }
    let marked = Encoding::for_bom(&head);
    let start = marked.map_or(0, |(_, length)| length as u64);
    let known = marked
        .map(|(encoding, _)| encoding)
        .or(options.encoding)
        .or_else(|| unmarked_utf16(&head));
    let encoding = match known {
        Some(encoding) if encoding != UTF_8 => encoding,
        _ => {
            let Some(fault) = first_invalid_byte(&source, start, options)? else {
                return Ok((source, start));
            };
            // Read as Windows-1252, the real UTF-8 in a mixed file would be garbled without a sign.
            if known.is_some() || has_foreign_bytes(&source)? {
                let what = "this is not UTF-8 text; mend the file, or name its encoding with ";
                return Err(source
                    .error_at(fault, what)
                    .with_option("encoding", &["NAME"]));
            }
            let note = format!("{} is not UTF-8; read it as Windows-1252", source.name);
            options.note_guess(&note, "encoding");
            WINDOWS_1252
        }
    };
    let mut transcoder = Transcoder {
        stream: source.stream(start)?,
        decoder: encoding.new_decoder_without_bom_handling(),
        decoded: io::Cursor::default(),
        state: State::Reading,
    };
    let text = source.replaced_by(&mut transcoder)?;
    if transcoder.state == State::Malformed {
        return Err(text.error_at(text.size(), format!("this is not {} text", encoding.name())));
    }
    Ok((text, 0))
}

/// UTF-16 without a mark shows by the zero in every other byte of its ASCII characters.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let zeros = |parity: usize| {
        head.iter()
            .skip(parity)
            .step_by(2)
            .filter(|&&byte| byte == 0)
            .count()
    };
    let (even, odd) = (zeros(0), zeros(1));
    // A NUL within a value is not that, so the header itself must have one.
    if !head
        .iter()
        .take_while(|&&byte| byte != b'\n')
        .any(|&byte| byte == 0)
    {
        None
    } else if odd > head.len() / 8 && even < odd / 4 + 1 {
        Some(UTF_16LE)
    } else if even > head.len() / 8 && odd < even / 4 + 1 {
        Some(UTF_16BE)
    } else {
        None
    }
}

fn first_invalid_byte(source: &Source, start: u64, options: &InputOptions) -> Result<Option<u64>> {
    let mut offset = start;
    while offset < source.size() {
        options.cancel.check()?;
        let bytes = source.read(offset..offset + PASS_BYTES)?;
        let valid = Encoding::utf8_valid_up_to(&bytes) as u64;
        // A character cut by the end of one read is whole at the start of the next.
        if valid == 0 {
            return Ok(Some(offset));
        }
        offset += valid;
    }
    Ok(None)
}

/// Whether a file that is not UTF-8 shows signs of not being Windows-1252 either: bytes that code
/// page leaves undefined, or more than the odd sequence that happens to be valid UTF-8.
fn has_foreign_bytes(source: &Source) -> Result<bool> {
    for offset in (0..source.size()).step_by(PASS_BYTES as usize) {
        let bytes = source.read(offset..offset + PASS_BYTES)?;
        for run in bytes.utf8_chunks() {
            let undefined = run
                .invalid()
                .iter()
                .any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
            // "ß“" and "É»" are valid UTF-8 by accident, for characters of rare scripts.
            let accident = |c: char| matches!(c, '\u{180}'..='\u{36f}' | '\u{700}'..='\u{7ff}');
            if undefined
                || run
                    .valid()
                    .chars()
                    .any(|character| !character.is_ascii() && !accident(character))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

#[derive(PartialEq)]
enum State {
    Reading,
    Done,
    /// The text ends at the first bad sequence, which places it for the message.
    Malformed,
}

struct Transcoder {
    stream: Stream,
    decoder: Decoder,
    decoded: io::Cursor<Vec<u8>>,
    state: State,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.state == State::Reading
            && self.decoded.position() == self.decoded.get_ref().len() as u64
        {
            let mut raw = Vec::new();
            let last = (&mut self.stream).take(PASS_BYTES).read_to_end(&mut raw)? == 0;
            let room = self
                .decoder
                .max_utf8_buffer_length_without_replacement(raw.len());
            let mut text = String::with_capacity(room.ok_or(io::ErrorKind::OutOfMemory)?);
            self.state = match self
                .decoder
                .decode_to_string_without_replacement(&raw, &mut text, last)
                .0
            {
                DecoderResult::InputEmpty if last => State::Done,
                DecoderResult::InputEmpty => State::Reading,
                _ => State::Malformed,
            };
            self.decoded = io::Cursor::new(text.into_bytes());
        }
        self.decoded.read(buffer)
    }
}
