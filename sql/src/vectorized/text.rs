//! Equality, LIKE and `substr` on the views of text.
//!
//! A view has 16 bytes: the length, and then either the whole of a short value, or the first four
//! bytes of a long one and its place in a buffer.

use arrow::array::{Array, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray, make_view};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::Finder;

use super::natives::bits;

/// How far a search runs on beyond its value, where values follow each other in their buffer.
const LOOKAHEAD_BYTES: usize = 4096;
/// Values count as following each other if no more than this lies between them.
const MAX_GAP_BYTES: usize = 128;

pub(crate) fn is_inline(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

/// Those of the `candidates` that pass `test`.
fn confirmed(
    texts: &StringViewArray,
    candidates: &BooleanBuffer,
    test: impl Fn(&[u8]) -> bool,
) -> BooleanBuffer {
    let mut bytes = vec![0_u8; texts.len().div_ceil(8)];
    for row in candidates.set_indices() {
        let passes = texts.is_valid(row) && test(texts.value(row).as_bytes());
        bytes[row / 8] |= u8::from(passes) << (row % 8);
    }
    BooleanBuffer::new(bytes.into(), 0, texts.len())
}

pub(super) fn equal(texts: &StringViewArray, constant: &str) -> BooleanBuffer {
    let wanted = make_view(constant.as_bytes(), 0, 0);
    if is_inline(wanted) {
        return bits(texts.views(), move |view| view == wanted);
    }
    let candidates = bits(texts.views(), move |view| view as u64 == wanted as u64);
    confirmed(texts, &candidates, |text| text == constant.as_bytes())
}

/// A LIKE pattern whose only wildcard is `%`.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    start: Vec<u8>,
    middle: Vec<Finder<'static>>,
    end: Vec<u8>,
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Option<Self> {
        let mut parts = pattern.split('%');
        let (start, end) = (parts.next()?.into(), parts.next_back()?.into());
        let middle = parts.filter(|part| !part.is_empty());
        let middle = middle.map(|part| Finder::new(part).into_owned()).collect();
        (!pattern.contains(['_', '\\'])).then_some(Self { start, middle, end })
    }

    pub(super) fn test(&self, texts: &StringViewArray) -> BooleanBuffer {
        let longest = self.middle.iter().max_by_key(|part| part.needle().len());
        let candidates = match longest {
            Some(part) if self.start.is_empty() => containing(texts, part),
            _ => {
                let known = self.start.len().min(4);
                let wanted = (make_view(&self.start[..known], 0, 0) >> 32) as u32;
                let mask = ((1_u64 << (8 * known)) - 1) as u32;
                bits(texts.views(), move |view| {
                    (view >> 32) as u32 & mask == wanted
                })
            }
        };
        confirmed(texts, &candidates, |text| self.matches(text).is_some())
    }

    fn matches(&self, text: &[u8]) -> Option<()> {
        let rest = text.strip_prefix(&self.start[..])?;
        let mut rest = rest.strip_suffix(&self.end[..])?;
        for part in &self.middle {
            rest = &rest[part.find(rest)? + part.needle().len()..];
        }
        Some(())
    }
}

/// Rules out the long values that lack `part`. One search through many values is several times as
/// fast as one for each.
fn containing(texts: &StringViewArray, part: &Finder) -> BooleanBuffer {
    let (views, buffers, length) = (texts.views(), texts.data_buffers(), part.needle().len());
    // The part starts nowhere in this range of this buffer.
    let (mut buffer, mut clear) = (0, 0..0);
    let mut last_end = 0;
    BooleanBuffer::collect_bool(views.len(), |row| {
        let view = ByteView::from(views[row]);
        if (view.length as usize) < length || is_inline(views[row]) {
            return view.length as usize >= length;
        }
        let (start, end) = (
            view.offset as usize,
            view.offset as usize + view.length as usize,
        );
        let gap = start.wrapping_sub(std::mem::replace(&mut last_end, end));
        if view.buffer_index == buffer && clear.start <= start && end - length < clear.end {
            return false;
        }
        let Some(bytes) = buffers.get(view.buffer_index as usize) else {
            return true;
        };
        let ahead = if gap <= MAX_GAP_BYTES {
            LOOKAHEAD_BYTES
        } else {
            0
        };
        let Some(searched) = bytes.get(start..(end + ahead).min(bytes.len())) else {
            return true;
        };
        let unseen = (searched.len() + 1).saturating_sub(length);
        (buffer, clear) = (
            view.buffer_index,
            start..start + part.find(searched).unwrap_or(unseen),
        );
        end - length >= clear.end
    })
}

/// The characters at `places`, counted from 0. `None` if characters up to their end are not ASCII.
pub(super) fn ascii_part(
    texts: &StringViewArray,
    places: &std::ops::Range<usize>,
) -> Option<StringViewArray> {
    let mut views = vec![0; texts.len()];
    for (row, (part, whole)) in views.iter_mut().zip(texts.views()).enumerate() {
        if texts.is_valid(row) {
            let text = texts.value(row).as_bytes();
            let head = &text[..places.end.min(text.len())];
            if !head.is_ascii() {
                return None;
            }
            let (start, whole) = (places.start.min(head.len()), ByteView::from(*whole));
            // The place counts only for a long part, which is of a long value.
            let offset = whole.offset.wrapping_add(start as u32);
            *part = make_view(&head[start..], whole.buffer_index, offset);
        }
    }
    let (buffers, nulls) = (texts.data_buffers().clone(), texts.nulls().cloned());
    // SAFETY: each view is of ASCII bytes within a value of `texts`.
    Some(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
}
