//! Reads the fields of one message.

use super::malformed;
use crate::source::Result;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..length);
        taken.ok_or_else(|| malformed("message"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let parts = self.0.split_first_chunk();
        let (array, rest) = parts.ok_or_else(|| malformed("message"))?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Text that a zero byte ends.
    pub fn text(&mut self) -> Result<String> {
        let length = memchr::memchr(0, self.0).ok_or_else(|| malformed("message"))?;
        let text = String::from_utf8_lossy(self.take(length)?).into_owned();
        self.u8()?;
        Ok(text)
    }

    /// Bytes after their length, or NULL.
    #[inline]
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.take(length as usize).map(Some),
        }
    }
}
