//! Reads the integers and strings of MySQL's packets, without trusting any length.

use upfuse_storage::{Error, ErrorKind};

use crate::source::Fault;

/// Bytes that end early, or hold what their format forbids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Malformed;

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        let message = "the source sent a packet that is not in MySQL's format";
        Self::Fatal(Error::new(ErrorKind::Damaged, message))
    }
}

/// The bytes that are left.
#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    /// A little-endian integer of `width` bytes.
    #[inline]
    pub fn integer(&mut self, width: usize) -> Result<u64, Malformed> {
        self.take(width).map(little_endian)
    }

    /// An integer whose first byte tells its width.
    #[inline]
    pub fn packed(&mut self) -> Result<u64, Malformed> {
        match self.byte()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.integer(2),
            253 => self.integer(3),
            254 => self.integer(8),
            _ => Err(Malformed),
        }
    }

    /// A string after its packed length.
    #[inline]
    pub fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    /// A string after its length in `width` bytes.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8], Malformed> {
        let length = self.integer(width)?;
        self.take(length as usize)
    }

    /// A string that ends at a zero byte, or with the packet.
    pub fn terminated(&mut self) -> &'a [u8] {
        let mut parts = self.0.splitn(2, |&byte| byte == 0);
        let string = parts.next().unwrap_or_default();
        self.0 = parts.next().unwrap_or_default();
        string
    }
}

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => (bytes.iter().rev()).fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    }
}

#[inline]
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    (bytes.iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
pub(super) fn has_bit(bitmap: &[u8], index: usize) -> bool {
    (bitmap.get(index / 8)).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
