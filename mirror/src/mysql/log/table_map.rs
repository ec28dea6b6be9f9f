//! The event that tells how a table's values lie in the row events after it.

use super::event::Event;
use crate::mysql::bytes::{Bytes, Malformed, lossy};
use crate::mysql::schema::{Definition, Kind, TableName};

pub(super) const TABLE_ID_BYTES: usize = 6;

/// How one column is logged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Layout {
    class: Class,
    /// The bytes of each value, or of the length before it.
    width: usize,
    has_length: bool,
    pub is_compressed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Integer,
    Float,
    Decimal(u8, u8),
    Bit,
    Year,
    Date,
    DateTime,
    Timestamp,
    Time(u8),
    String,
    Enum,
    Set,
    Json,
    Geometry,
    Other,
}

fn name<'a>(event: &'a Event) -> Result<(TableName, Bytes<'a>), Malformed> {
    let mut body = Bytes(event.body());
    body.take(TABLE_ID_BYTES + 2)?;
    let mut part = || {
        let name = lossy(body.prefixed(1)?);
        body.byte().map(|_| name)
    };
    let (database, table) = (part()?, part()?);
    Ok((TableName { database, table }, body))
}

pub(super) fn mapped_name(event: &Event) -> Result<TableName, Malformed> {
    name(event).map(|(name, _)| name)
}

/// `None` unless the table is logged as one of this definition would be.
pub(super) fn layouts(event: &Event, definition: &Definition) -> Option<Vec<Layout>> {
    let (_, mut body) = name(event).ok()?;
    let (codes, mut details) = (body.string().ok()?, Bytes(body.string().ok()?));
    let layouts = codes.iter().map(|&code| Layout::read(code, &mut details));
    let layouts: Vec<_> = layouts.collect::<Result<_, _>>().ok()?;
    let hidden = layouts.len().checked_sub(definition.columns.len())?;
    let mut pairs = layouts.iter().zip(&definition.columns);
    let agrees = pairs.all(|(layout, column)| layout.fits(&column.kind));
    (agrees && (hidden == 0 || definition.may_hide_columns)).then_some(layouts)
}

impl Layout {
    fn read(code: u8, details: &mut Bytes) -> Result<Self, Malformed> {
        let fixed = |class, width| Self {
            class,
            width,
            has_length: false,
            is_compressed: false,
        };
        let sized = |class, width| Self {
            has_length: true,
            is_compressed: matches!(code, 140 | 141),
            ..fixed(class, width)
        };
        let string = |most: u64| sized(Class::String, if most > 255 { 2 } else { 1 });
        let fraction = |digits: u8| usize::from(digits).div_ceil(2);
        Ok(match code {
            1 => fixed(Class::Integer, 1),
            2 => fixed(Class::Integer, 2),
            9 => fixed(Class::Integer, 3),
            3 => fixed(Class::Integer, 4),
            8 => fixed(Class::Integer, 8),
            4 | 5 => fixed(Class::Float, details.byte()?.into()),
            13 => fixed(Class::Year, 1),
            10 | 14 => fixed(Class::Date, 3),
            17 => fixed(Class::Timestamp, 4 + fraction(details.byte()?)),
            18 => fixed(Class::DateTime, 5 + fraction(details.byte()?)),
            19 => (details.byte()).map(|it| fixed(Class::Time(it), 3 + fraction(it)))?,
            16 => {
                let [bits, bytes] = details.array()?;
                fixed(Class::Bit, usize::from(bytes) + usize::from(bits > 0))
            }
            246 => {
                let [precision, scale] = details.array()?;
                let packed = |digits: u8| usize::from(digits / 9 * 4 + (digits % 9).div_ceil(2));
                let whole = precision.checked_sub(scale).ok_or(Malformed)?;
                fixed(
                    Class::Decimal(precision, scale),
                    packed(whole) + packed(scale),
                )
            }
            15 | 141 => string(details.integer(2)?),
            254 => match details.array()? {
                [247, width] => fixed(Class::Enum, width.into()),
                [248, width] => fixed(Class::Set, width.into()),
                // Two inverted bits of the type's code extend the length.
                [code, low] => string(u64::from(!code & 0x30) << 4 | u64::from(low)),
            },
            140 | 252 => sized(Class::String, details.byte()?.into()),
            245 => sized(Class::Json, details.byte()?.into()),
            255 => sized(Class::Geometry, details.byte()?.into()),
            242 => sized(Class::Other, details.byte()?.into()),
            // The hidden column of an index on a JSON array, with the type of its items.
            20 => {
                let item = details.byte()?;
                details.take(match item {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                })?;
                sized(Class::Other, 4)
            }
            _ => return Err(Malformed),
        })
    }

    fn fits(&self, kind: &Kind) -> bool {
        match (kind, self.class) {
            (&Kind::Integer { bytes, .. }, Class::Integer) => self.width == usize::from(bytes),
            (&Kind::Float { is_double, .. }, Class::Float) => is_double == (self.width == 8),
            (
                &Kind::Decimal {
                    precision, scale, ..
                },
                class,
            ) => class == Class::Decimal(precision, scale),
            (&Kind::Time(digits), class) => class == Class::Time(digits),
            (Kind::Labels { is_set: true, .. }, Class::Set)
            | (Kind::Labels { is_set: false, .. }, Class::Enum)
            | (Kind::Text { .. } | Kind::Binary(_), Class::String)
            | (Kind::Uuid | Kind::Inet4 | Kind::Inet6, Class::String)
            | (Kind::Bit(_), Class::Bit)
            | (Kind::Year, Class::Year)
            | (Kind::Date, Class::Date)
            | (Kind::DateTime(_), Class::DateTime)
            | (Kind::Timestamp(_), Class::Timestamp)
            | (Kind::Json, Class::Json)
            | (Kind::Geometry, Class::Geometry)
            | (Kind::Unsupported(_), _) => true,
            _ => false,
        }
    }

    #[inline]
    pub fn take<'a>(&self, row: &mut Bytes<'a>) -> Result<&'a [u8], Malformed> {
        match self.has_length {
            true => row.prefixed(self.width),
            false => row.take(self.width),
        }
    }
}
