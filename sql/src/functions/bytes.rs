//! Kernels for bytes: encodings and digests. Each takes text as its UTF-8.

use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::DataType::{BinaryView, Int64, Utf8View};
use arrow::datatypes::{Decimal128Type, UInt64Type};
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use datafusion::logical_expr::ScalarUDF;
use sha1::{Digest, Sha1};

use super::operands::{NoValue, kernel, nullable, refuse, variant};
use crate::error::Result;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
/// MySQL breaks Base64 into lines of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

/// Each byte as the character of that number, so that a function of text can work on bytes.
pub(crate) fn as_characters() -> Arc<ScalarUDF> {
    kernel("bytes_as_characters", Utf8View, |args| {
        let values = args.bytes(0)?;
        args.to_texts(|row, out| {
            out.extend(values.at(row)?.iter().map(|byte| char::from(*byte)));
            Ok(())
        })
    })
}

/// Undoes [`as_characters`].
pub(crate) fn from_characters() -> Arc<ScalarUDF> {
    kernel("characters_as_bytes", BinaryView, |args| {
        let texts = args.text(0)?;
        args.to_bytes(|row, out| {
            out.extend(texts.at(row)?.chars().map(|byte| byte as u8));
            Ok(())
        })
    })
}

pub(crate) fn length(in_bits: bool) -> Arc<ScalarUDF> {
    let (name, unit) = match in_bits {
        true => ("bit_length", 8),
        false => ("octet_length", 1),
    };
    kernel(name, Int64, move |args| {
        let values = args.bytes(0)?;
        args.to_integers(|row| Ok(values.at(row)?.len() as i64 * unit))
    })
}

/// The first byte, or 0.
pub(crate) fn first() -> Arc<ScalarUDF> {
    kernel("first_byte", Int64, |args| {
        let values = args.bytes(0)?;
        args.to_integers(|row| Ok(values.at(row)?.first().map_or(0, |byte| i64::from(*byte))))
    })
}

/// MySQL's CHAR: the bytes of each number that is not NULL, without leading zeros.
pub(crate) fn of_numbers() -> Arc<ScalarUDF> {
    kernel("char", BinaryView, |args| {
        let numbers = (0..args.arrays.len()).map(|index| args.integer(index));
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        args.to_bytes(|row, out| {
            for number in &numbers {
                let Some(number) = nullable(number.at(row))? else {
                    continue;
                };
                if !(i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(&number) {
                    return refuse(format!("{number} does not fit four bytes"));
                }
                let code = number as u32;
                out.extend(&code.to_be_bytes()[(code.leading_zeros() as usize / 8).min(3)..]);
            }
            Ok(())
        })
    })
}

pub(crate) fn hex(is_upper: bool) -> Arc<ScalarUDF> {
    let name = if is_upper { "hex" } else { "hex in lower case" };
    kernel(name, Utf8View, move |args| {
        let values = args.bytes(0)?;
        args.to_texts(|row, out| {
            *out = hex::encode(values.at(row)?);
            if is_upper {
                out.make_ascii_uppercase();
            }
            Ok(())
        })
    })
}

/// An odd number of digits has a 0 in front.
pub(crate) fn unhex(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("unhex", is_mysql), BinaryView, move |args| {
        let texts = args.bytes(0)?;
        args.to_bytes(|row, out| {
            let digits = texts.at(row)?;
            match hex::decode([&b"0"[..digits.len() % 2], digits].concat()) {
                Ok(bytes) => *out = bytes,
                Err(_) if is_mysql => return Err(NoValue::Null),
                Err(_) => return refuse("the text has more than the digits 0 to 9 and A to F"),
            }
            Ok(())
        })
    })
}

/// The 64 bits of an integer of either sign, in two's complement.
pub(crate) fn bits() -> Arc<ScalarUDF> {
    let unsigned = arrow::datatypes::DataType::UInt64;
    kernel("bits", unsigned.clone(), move |args| {
        let numbers = args.number::<Decimal128Type>(0)?;
        args.to_numbers::<UInt64Type>(&unsigned, |row| match numbers.at(row)? {
            number if (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&number) => {
                Ok(number as u64)
            }
            number => refuse(format!("{number} does not fit 64 bits")),
        })
    })
}

/// [`bits`] in base 2, 8 or 16.
pub(crate) fn digits(base: u32) -> Arc<ScalarUDF> {
    kernel(&format!("digits in base {base}"), Utf8View, move |args| {
        let numbers = args.number::<UInt64Type>(0)?;
        args.to_texts(|row, out| {
            let number = numbers.at(row)?;
            _ = match base {
                2 => write!(out, "{number:b}"),
                8 => write!(out, "{number:o}"),
                _ => write!(out, "{number:X}"),
            };
            Ok(())
        })
    })
}

/// How many of [`bits`] are set.
pub(crate) fn bit_count() -> Arc<ScalarUDF> {
    kernel("bit_count", Int64, |args| {
        let numbers = args.number::<UInt64Type>(0)?;
        args.to_integers(|row| Ok(numbers.at(row)?.count_ones().into()))
    })
}

pub(crate) fn to_base64(is_mysql: bool) -> Arc<ScalarUDF> {
    let line_bytes = match is_mysql {
        true => BASE64_LINE_BYTES,
        false => usize::MAX,
    };
    kernel(&variant("to_base64", is_mysql), Utf8View, move |args| {
        let values = args.bytes(0)?;
        args.to_texts(|row, out| {
            for line in values.at(row)?.chunks(line_bytes) {
                out.extend((!out.is_empty()).then_some('\n'));
                BASE64.encode_string(line, out);
            }
            Ok(())
        })
    })
}

/// White space is passed over.
pub(crate) fn from_base64(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("from_base64", is_mysql), BinaryView, move |args| {
        let (texts, mut digits) = (args.bytes(0)?, Vec::<u8>::new());
        args.to_bytes(|row, out| {
            digits.clear();
            digits.extend(texts.at(row)?.iter().filter(|at| !at.is_ascii_whitespace()));

            match BASE64.decode_vec(&digits, out) {
                Ok(()) => Ok(()),
                Err(_) if is_mysql => Err(NoValue::Null),
                Err(_) => refuse("the text is not Base64"),
            }
        })
    })
}

pub(crate) fn sha1() -> Arc<ScalarUDF> {
    kernel("sha1", Utf8View, |args| {
        let values = args.bytes(0)?;
        args.to_texts(|row, out| {
            *out = hex::encode(Sha1::digest(values.at(row)?));
            Ok(())
        })
    })
}

pub(crate) fn crc32() -> Arc<ScalarUDF> {
    kernel("crc32", Int64, |args| {
        let values = args.bytes(0)?;
        args.to_integers(|row| Ok(crc32fast::hash(values.at(row)?).into()))
    })
}
