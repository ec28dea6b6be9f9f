//! The bytes of a group's state: little-endian numbers, and lists that start with their length.

use upfuse_storage::ErrorKind;

use crate::error::{Result, failure};

pub(super) fn put(bytes: &mut Vec<u8>, number: i64) {
    bytes.extend(number.to_le_bytes());
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let bytes = self.0.split_off(..count);
        bytes.ok_or_else(|| {
            failure(
                ErrorKind::Damaged,
                "the state of a view's group is cut short",
            )
        })
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N)?);
        Ok(array)
    }

    pub(super) fn number(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }
}
