//! The values that COM_STMT_EXECUTE carries.

use std::collections::BTreeMap;

use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::ParseBuf;

use super::{PacketError, Parameter};

/// How a client encodes one parameter.
#[derive(Clone, Copy)]
pub struct ParameterType {
    kind: ColumnType,
    is_unsigned: bool,
}

/// Reads `count` values. A client may leave out `types` that it has sent before, and the values
/// that came as `long_data`.
pub fn parameters(
    packet: &[u8],
    count: usize,
    types: &mut Vec<ParameterType>,
    long_data: BTreeMap<u16, Vec<u8>>,
) -> Result<Vec<Parameter>, PacketError> {
    match count {
        0 => Ok(Vec::new()),
        _ => read(ParseBuf(packet), count, types, long_data).ok_or(PacketError::Malformed),
    }
}

fn read(
    mut bytes: ParseBuf<'_>,
    count: usize,
    types: &mut Vec<ParameterType>,
    mut long_data: BTreeMap<u16, Vec<u8>>,
) -> Option<Vec<Parameter>> {
    let nulls = bytes.checked_eat(count.div_ceil(8))?;
    if bytes.checked_eat_u8()? != 0 {
        let next_type = |_| {
            Some(ParameterType {
                kind: bytes.checked_eat_u8()?.try_into().ok()?,
                is_unsigned: bytes.checked_eat_u8()? & 0x80 != 0,
            })
        };
        *types = (0..count).map(next_type).collect::<Option<_>>()?;
    }
    let next_value = |position: usize| {
        let parameter_type = *types.get(position)?;
        match long_data.remove(&u16::try_from(position).ok()?) {
            Some(data) => Some(string(parameter_type.kind, data)),
            None if nulls[position / 8] >> (position % 8) & 1 == 1 => Some(Parameter::Null),
            None => value(&mut bytes, parameter_type),
        }
    };
    (0..count).map(next_value).collect()
}

fn value(bytes: &mut ParseBuf<'_>, parameter_type: ParameterType) -> Option<Parameter> {
    let mut integer = |width: usize| {
        let mut word = [0; 8];
        word[8 - width..].copy_from_slice(bytes.checked_eat(width)?);
        let unused_bits = 64 - 8 * width;
        Some(Parameter::Number(match parameter_type.is_unsigned {
            true => (u64::from_le_bytes(word) >> unused_bits).to_string(),
            false => (i64::from_le_bytes(word) >> unused_bits).to_string(),
        }))
    };
    let text = |text: String| Parameter::Text(text.into_bytes());
    match parameter_type.kind {
        MYSQL_TYPE_NULL => Some(Parameter::Null),
        MYSQL_TYPE_TINY => integer(1),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer(2),
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => integer(4),
        MYSQL_TYPE_LONGLONG => integer(8),
        MYSQL_TYPE_FLOAT => Some(float(bytes.checked_eat_f32_le()?.into())),
        MYSQL_TYPE_DOUBLE => Some(float(bytes.checked_eat_f64_le()?)),
        MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            datetime(ParseBuf(bytes.checked_eat_u8_str()?)).map(text)
        }
        MYSQL_TYPE_TIME => time(ParseBuf(bytes.checked_eat_u8_str()?)).map(text),
        kind => Some(string(kind, bytes.checked_eat_lenenc_str()?.to_vec())),
    }
}

fn string(kind: ColumnType, bytes: Vec<u8>) -> Parameter {
    match kind {
        MYSQL_TYPE_BLOB | MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => {
            Parameter::Bytes(bytes)
        }
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL if is_decimal(&bytes) => {
            Parameter::Number(bytes.into_iter().map(char::from).collect())
        }
        _ => Parameter::Text(bytes),
    }
}

fn is_decimal(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = digits.splitn(2, |&byte| byte == b'.');
    parts.all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_digit))
}

/// JavaScript has only doubles, so a whole one must do for LIMIT and for an integer key.
fn float(value: f64) -> Parameter {
    const MAX_EXACT: f64 = (1_u64 << 53) as f64;
    let is_whole = value.abs() <= MAX_EXACT && (value as i64 as f64).to_bits() == value.to_bits();
    match value.is_finite() {
        true if is_whole => Parameter::Number((value as i64).to_string()),
        true => Parameter::Number(format!("{value:e}")),
        false => Parameter::Text(value.to_string().into_bytes()),
    }
}

/// Midnight is left out, so that the text fits a DATE as well as a TIMESTAMP.
fn datetime(mut bytes: ParseBuf<'_>) -> Option<String> {
    if bytes.is_empty() {
        return Some("0000-00-00".to_owned());
    }
    let year = bytes.checked_eat_u16_le()?;
    let (month, day) = (bytes.checked_eat_u8()?, bytes.checked_eat_u8()?);
    let date = format!("{year:04}-{month:02}-{day:02}");
    match bytes.0.iter().all(|&byte| byte == 0) {
        true => Some(date),
        false => Some(format!("{date} {}", time_of_day(bytes, 0)?)),
    }
}

fn time(mut bytes: ParseBuf<'_>) -> Option<String> {
    if bytes.is_empty() {
        return Some("00:00:00".to_owned());
    }
    let sign = if bytes.checked_eat_u8()? == 0 {
        ""
    } else {
        "-"
    };
    let days = bytes.checked_eat_u32_le()?;
    Some(format!("{sign}{}", time_of_day(bytes, days)?))
}

fn time_of_day(mut bytes: ParseBuf<'_>, days: u32) -> Option<String> {
    let hours = u64::from(days) * 24 + u64::from(bytes.checked_eat_u8()?);
    let (minutes, seconds) = (bytes.checked_eat_u8()?, bytes.checked_eat_u8()?);
    let whole = format!("{hours:02}:{minutes:02}:{seconds:02}");
    match bytes.checked_eat_u32_le().unwrap_or(0) {
        0 => Some(whole),
        micros @ ..1_000_000 => Some(format!("{whole}.{micros:06}")),
        _ => None,
    }
}
