//! Gives small codes to a few distinct texts, by their views alone.
//!
//! A short text is its view. A long one from a dictionary has the same view wherever it occurs, as
//! long as the buffers stay. Equal texts may get several codes; different texts never share one.

use std::sync::Arc;

use arrow::array::BinaryViewArray;
use arrow::buffer::Buffer;

use crate::vectorized::is_inline;

const SLOT_BITS: u32 = 14;
const SLOTS: usize = 1 << SLOT_BITS;
const MAX_CODES: usize = SLOTS / 4;
const EMPTY: u16 = u16::MAX;

#[derive(Default)]
pub(super) struct ViewCodes {
    slots: Vec<u16>,
    /// The view of each code.
    views: Vec<u128>,
    /// What the long views point into. Holding them keeps their addresses from being used again.
    buffers: Option<Arc<[Buffer]>>,
}

impl ViewCodes {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of::<u128>() * self.views.capacity()
    }

    /// Whether the codes so far hold for `texts`. If not, they are forgotten.
    pub(super) fn keep_for(&mut self, texts: &BinaryViewArray) -> bool {
        let are_same = |own: &Arc<[Buffer]>| {
            let given = texts.data_buffers();
            Arc::ptr_eq(own, given)
                || own.len() == given.len()
                    && (own.iter().zip(given.iter())).all(|(own, given)| own.ptr_eq(given))
        };
        let is_kept = self.views.len() < MAX_CODES && self.buffers.as_ref().is_none_or(are_same);
        if !is_kept {
            *self = Self::default();
        }
        is_kept
    }

    /// `None` if there are too many.
    pub(super) fn of(&mut self, texts: &BinaryViewArray) -> Option<Vec<i32>> {
        self.slots.resize(SLOTS, EMPTY);
        let mut codes = vec![0; texts.views().len()];
        let mut known = 0;
        loop {
            known += self.look_up(&texts.views()[known..], &mut codes[known..]);
            let Some(&view) = texts.views().get(known) else {
                return Some(codes);
            };
            if self.views.len() == MAX_CODES {
                return None;
            }
            if !is_inline(view) && self.buffers.is_none() {
                self.buffers = Some(texts.data_buffers().clone());
            }
            let mut place = home(view);
            while self.slots[place] != EMPTY {
                place = (place + 1) % SLOTS;
            }
            self.slots[place] = self.views.len() as u16;
            self.views.push(view);
        }
    }

    /// Stops at the first view without a code, and returns how many had one.
    fn look_up(&self, views: &[u128], codes: &mut [i32]) -> usize {
        let (slots, known) = (&self.slots[..SLOTS], &self.views[..]);
        for (row, (view, code)) in views.iter().zip(codes).enumerate() {
            let mut place = home(*view);
            loop {
                match known.get(usize::from(slots[place])) {
                    Some(found) if found == view => break,
                    Some(_) => place = (place + 1) % SLOTS,
                    None => return row,
                }
            }
            *code = slots[place].into();
        }
        views.len()
    }
}

#[inline]
fn home(view: u128) -> usize {
    let low = (view as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let high = ((view >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (low.wrapping_add(high) >> (64 - SLOT_BITS)) as usize
}
