//! Makes a text file UTF-8. Its encoding is that of its byte order mark, or else of the options.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use upfuse_storage::{Error, Result};

use crate::input::InputOptions;
use crate::input::hints::WithOption;
use crate::input::source::{PASS_BYTES, Source, Stream};

/// Returns the file as UTF-8, and the offset of its text after any byte order mark. A file that
/// should be UTF-8 already is checked as it is read, by [`read_text`].
pub(super) fn to_utf8(source: Source, options: &InputOptions) -> Result<(Source, u64)> {
    let (encoding, mark_bytes) =
        Encoding::for_bom(&source.read(0..3)?).unwrap_or((options.encoding.unwrap_or(UTF_8), 0));
    let (text, start) = if encoding == UTF_8 {
        (source, mark_bytes as u64)
    } else {
        let mut transcoder = Transcoder {
            stream: source.stream(0)?,
            decoder: encoding.new_decoder_with_bom_removal(),
            decoded: io::Cursor::default(),
            state: State::Reading,
        };
        let text = source.replaced_by(&mut transcoder)?;
        if transcoder.state == State::Malformed {
            return Err(not_text(&text, text.size(), encoding));
        }
        (text, 0)
    };
    // UTF-16 without a mark passes for UTF-8, with a NUL beside each letter.
    let head = text.read(start..start + 1024)?;
    match memchr::memchr3(0, b'\n', b'\r', &head).map(|first| head[first]) {
        Some(0) => Err(not_text(&text, start, encoding)),
        _ => Ok((text, start)),
    }
}

/// Reads whole records as text.
pub(super) fn read_text(source: &Source, range: Range<u64>) -> Result<String> {
    let start = range.start;
    String::from_utf8(source.read(range)?.into()).map_err(|error| {
        let offset = start + error.utf8_error().valid_up_to() as u64;
        not_text(source, offset, UTF_8)
    })
}

fn not_text(source: &Source, offset: u64, encoding: &'static Encoding) -> Error {
    let what = format!(
        "this is not {} text; if it is text, name its encoding, such as windows-1252 or utf-16le, \
         with ",
        encoding.name()
    );
    source
        .error_at(offset, what)
        .with_option("encoding", &["NAME"])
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
