//! Parses the definition of one column.

use super::Dialect;
use super::constraint::{Constraint, references};
use super::tokens::{Token, Tokens};
use crate::mysql::charset::Charset;
use crate::mysql::schema::{
    Column, DefaultValue, Kind, PRIMARY, ROW_ID, Size, Unique, is_same_name,
};

/// Each other way to write a type, longer ones first, and the name that we go by.
const SYNONYMS: &[(&str, &[&str])] = &[
    (
        "nvarchar",
        &[
            "NATIONAL CHARACTER VARYING",
            "NATIONAL CHAR VARYING",
            "NATIONAL VARCHAR",
            "NCHAR VARCHAR",
            "NCHAR VARYING",
        ],
    ),
    ("nchar", &["NATIONAL CHARACTER", "NATIONAL CHAR"]),
    (
        "varchar",
        &["CHARACTER VARYING", "CHAR VARYING", "VARCHARACTER"],
    ),
    ("char", &["CHARACTER"]),
    ("mediumblob", &["LONG VARBINARY"]),
    (
        "mediumtext",
        &[
            "LONG CHARACTER VARYING",
            "LONG CHAR VARYING",
            "LONG VARCHAR",
            "LONG",
        ],
    ),
    ("double", &["DOUBLE PRECISION", "FLOAT8"]),
    ("float", &["FLOAT4"]),
    ("decimal", &["DEC", "NUMERIC", "FIXED"]),
    ("tinyint", &["BOOLEAN", "BOOL", "INT1"]),
    ("smallint", &["INT2"]),
    ("mediumint", &["MIDDLEINT", "INT3"]),
    ("int", &["INTEGER", "INT4"]),
    ("bigint", &["INT8"]),
    (
        "geometry",
        &[
            "POINT",
            "LINESTRING",
            "POLYGON",
            "MULTIPOINT",
            "MULTILINESTRING",
            "MULTIPOLYGON",
            "GEOMETRYCOLLECTION",
            "GEOMCOLLECTION",
        ],
    ),
];
const IGNORED_WORDS: &[&str] = &[
    "SIGNED",
    "BINARY",
    "VISIBLE",
    "VIRTUAL",
    "ENFORCED",
    "NOT ENFORCED",
    "NOT SECONDARY",
    "GENERATED ALWAYS",
    "WITHOUT SYSTEM VERSIONING",
];
const IGNORED_OPTIONS: &[&str] = &[
    "COMMENT",
    "COLUMN_FORMAT",
    "STORAGE",
    "SRID",
    "REF_SYSTEM_ID",
    "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE_ATTRIBUTE",
];

/// A column as written. Its table's character set may come later in the statement.
#[derive(Clone, Debug)]
pub(in crate::mysql) struct ColumnDraft {
    pub name: String,
    type_name: String,
    numbers: Vec<u64>,
    labels: Vec<Option<String>>,
    is_unsigned: bool,
    charset: Option<String>,
    nullable: Option<bool>,
    default: DefaultValue,
    /// What it is generated from.
    pub expression: Option<Vec<Token>>,
    is_stored: bool,
    is_invisible: bool,
    is_auto_increment: bool,
}

/// Reads up to the end, or to FIRST or AFTER. Keys written with the column go to `constraints`.
pub(super) fn column(
    tokens: &mut Tokens,
    constraints: &mut Vec<Constraint>,
    dialect: &Dialect,
) -> Option<ColumnDraft> {
    let name = tokens.name()?;
    let synonym = SYNONYMS.iter().find(|(_, others)| tokens.eat_any(others));
    let mut draft = ColumnDraft {
        name: name.clone(),
        type_name: match synonym {
            Some((name, _)) => name.to_string(),
            None => tokens.name()?.to_lowercase(),
        },
        numbers: Vec::new(),
        labels: Vec::new(),
        is_unsigned: false,
        charset: None,
        nullable: None,
        default: DefaultValue::Absent,
        expression: None,
        is_stored: false,
        is_invisible: false,
        is_auto_increment: false,
    };
    for argument in tokens.group().map_or(Vec::new(), Tokens::items) {
        match argument.0 {
            [Token::Number(number)] => draft.numbers.push(number.parse().ok()?),
            [Token::Text(label)] => draft.labels.push(Some(label.clone())),
            _ => draft.labels.push(None),
        }
    }
    let unique = |index: &str| {
        Constraint::Unique(Unique {
            name: index.into(),
            columns: vec![name.clone()],
            sorted_columns: 1,
        })
    };
    let mut is_serial = draft.type_name == "serial";
    while !tokens.is_empty() && !tokens.sees_any(&["FIRST", "AFTER", "PARTITION BY"]) {
        if tokens.eat_any(&["PRIMARY KEY", "KEY"]) {
            constraints.push(unique(PRIMARY));
        } else if tokens.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            constraints.push(unique(&name));
        } else if tokens.eat("SERIAL DEFAULT VALUE") {
            is_serial = true;
        } else if tokens.sees_any(&["REFERENCES"]) {
            let reference = references(tokens, String::new(), vec![name.clone()], dialect)?;
            constraints.extend(dialect.has_inline_references.then_some(reference));
        } else {
            draft.attribute(tokens)?;
        }
    }
    if is_serial {
        (draft.is_auto_increment, draft.nullable) = (true, Some(false));
        constraints.push(unique(&name));
    }
    Some(draft)
}

/// Takes CHARACTER SET or COLLATE, if one is next.
pub(super) fn eat_charset(tokens: &mut Tokens, charset: &mut Option<String>) -> Option<bool> {
    if tokens.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
        *charset = Some(tokens.value().filter(|name| name != "default")?);
    } else if tokens.eat("COLLATE") {
        let collation = tokens.value()?;
        let prefix = collation.split('_').next()?;
        // MariaDB's newer collations belong to no single character set.
        if !matches!(prefix, "uca1400" | "default") {
            charset.get_or_insert(prefix.into());
        }
    } else {
        return Some(false);
    }
    Some(true)
}

/// Reads what follows DEFAULT.
pub(super) fn default_value(tokens: &mut Tokens) -> Option<DefaultValue> {
    if tokens.group().is_some() {
        return Some(DefaultValue::Unknown);
    }
    let sign = if tokens.eat_symbol('-') { "-" } else { "" };
    tokens.eat_symbol('+');
    Some(match tokens.take()? {
        Token::Number(digits) => DefaultValue::Number(format!("{sign}{digits}")),
        _ if sign == "-" => return None,
        Token::Text(text) if !text.contains(char::REPLACEMENT_CHARACTER) => {
            DefaultValue::Text(text.clone())
        }
        Token::Bytes(bytes) => DefaultValue::Bytes(bytes.clone()),
        Token::Word(word) if word.eq_ignore_ascii_case("NULL") => DefaultValue::Null,
        Token::Word(word) if word.eq_ignore_ascii_case("TRUE") => DefaultValue::Number("1".into()),
        Token::Word(word) if word.eq_ignore_ascii_case("FALSE") => DefaultValue::Number("0".into()),
        Token::Symbol(_) => return None,
        // A function, a column, or a literal after its type or character set.
        _ => {
            if matches!(tokens.0, [Token::Text(_) | Token::Bytes(_), ..]) {
                tokens.take();
            }
            tokens.group();
            DefaultValue::Unknown
        }
    })
}

impl ColumnDraft {
    fn attribute(&mut self, tokens: &mut Tokens) -> Option<()> {
        if eat_charset(tokens, &mut self.charset)? || tokens.eat_any(IGNORED_WORDS) {
        } else if tokens.eat_any(IGNORED_OPTIONS) {
            tokens.value()?;
        } else if tokens.eat_any(&["UNSIGNED", "ZEROFILL"]) {
            self.is_unsigned = true;
        } else if tokens.eat("NOT NULL") {
            self.nullable = Some(false);
        } else if tokens.eat("NULL") {
            self.nullable = Some(true);
        } else if tokens.eat("DEFAULT") {
            self.default = default_value(tokens)?;
        } else if tokens.eat("ON UPDATE") {
            default_value(tokens)?;
        } else if tokens.eat("AUTO_INCREMENT") {
            (self.is_auto_increment, self.nullable) = (true, Some(false));
        } else if tokens.eat("AS") {
            self.expression = Some(match tokens.eat_any(&["ROW START", "ROW END"]) {
                true => Vec::new(),
                false => tokens.group()?.0.to_vec(),
            });
        } else if tokens.eat_any(&["STORED", "PERSISTENT"]) {
            self.is_stored = true;
        } else if tokens.eat("INVISIBLE") {
            self.is_invisible = true;
        } else if tokens.eat("COMPRESSED") {
            if tokens.eat_symbol('=') {
                tokens.take();
            }
        } else if tokens.eat("CONSTRAINT") {
            if !tokens.sees_any(&["CHECK", "REFERENCES"]) {
                tokens.name().filter(|_| tokens.sees_any(&["CHECK"]))?;
            }
        } else if tokens.eat("CHECK") {
            tokens.group()?;
        } else {
            let short = [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")];
            let (_, charset) = short.into_iter().find(|(word, _)| tokens.eat(word))?;
            self.charset = Some(charset.into());
        }
        Some(())
    }

    pub fn resolve(&self, table_charset: &str, dialect: &Dialect) -> Column {
        let kind = self.kind(table_charset, dialect);
        let is_old_timestamp = matches!(kind, Kind::Timestamp(_))
            && !dialect.has_plain_timestamps
            && self.nullable != Some(true)
            && self.expression.is_none();
        let mut column = Column {
            name: self.name.clone(),
            kind,
            nullable: self.nullable.unwrap_or(!is_old_timestamp),
            default: match is_old_timestamp {
                true => DefaultValue::Unknown,
                false => self.default.clone(),
            },
            is_generated: self.expression.is_some(),
            is_virtual: self.expression.is_some() && !self.is_stored,
            depends_on: None,
            is_invisible: is_same_name(&self.name, ROW_ID).then_some(self.is_invisible),
            is_auto_increment: self.is_auto_increment,
        };
        if !dialect.is_strict {
            column.forget_ambiguous_default();
        }
        column
    }

    fn kind(&self, table_charset: &str, dialect: &Dialect) -> Kind {
        let number = |index: usize| self.numbers.get(index).copied();
        let small = |index: usize| number(index).map(|number| number.min(255) as u8);
        let integer = |bytes| Kind::Integer {
            bytes,
            is_unsigned: self.is_unsigned || self.type_name == "serial",
        };
        let float = |is_double| Kind::Float {
            is_double,
            scale: small(1),
            digits: small(1).and(small(0)),
            is_unsigned: self.is_unsigned,
        };
        let charset = match &*self.type_name {
            "nchar" | "nvarchar" => "utf8mb3",
            "json" => "utf8mb4",
            "binary" | "varbinary" => "binary",
            name if name.ends_with("blob") => "binary",
            _ => self.charset.as_deref().unwrap_or(table_charset),
        };
        let known = Charset::named(charset);
        let unknown = || Kind::Unsupported(format!("the character set {charset}"));
        let string = |size| match known {
            Some(charset) => Kind::Text { charset, size },
            None if charset == "binary" => Kind::Binary(size),
            None => unknown(),
        };
        match &*self.type_name {
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" => integer(3),
            "int" => integer(4),
            "bigint" | "serial" => integer(8),
            // `FLOAT(25)` asks for more bits than a FLOAT has.
            "float" => float(matches!(self.numbers[..], [bits] if bits > 24)),
            "real" => float(!dialect.is_real_float),
            "double" => float(true),
            "decimal" => Kind::Decimal {
                precision: small(0).filter(|&digits| digits > 0).unwrap_or(10),
                scale: small(1).unwrap_or(0),
                is_unsigned: self.is_unsigned,
            },
            "bit" => Kind::Bit(small(0).unwrap_or(1).max(1)),
            "year" if number(0) == Some(2) => Kind::Unsupported("the type YEAR(2)".into()),
            "year" => Kind::Year,
            "date" => Kind::Date,
            "datetime" => Kind::DateTime(small(0).unwrap_or(0).min(6)),
            "timestamp" => Kind::Timestamp(small(0).unwrap_or(0).min(6)),
            "time" => Kind::Time(small(0).unwrap_or(0).min(6)),
            "char" | "nchar" | "binary" => string(Size::Fixed(number(0).unwrap_or(1))),
            "varchar" | "nvarchar" | "varbinary" => string(Size::Varying(number(0).unwrap_or(0))),
            "tinytext" | "tinyblob" => string(Size::large(1)),
            "text" | "blob" => string(Size::large(match number(0) {
                None | Some(0) => 1 << 8,
                Some(chars) => chars.saturating_mul(known.map_or(1, Charset::max_char_bytes)),
            })),
            "mediumtext" | "mediumblob" => string(Size::large(1 << 16)),
            "json" if !dialect.is_mariadb => Kind::Json,
            "longtext" | "longblob" | "json" => string(Size::large(1 << 24)),
            "enum" | "set" if charset == "binary" => self.labelled(Charset::UTF8MB4, true),
            "enum" | "set" => known.map_or_else(unknown, |known| self.labelled(known, false)),
            "geometry" => Kind::Geometry,
            "uuid" => Kind::Uuid,
            "inet4" => Kind::Inet4,
            "inet6" => Kind::Inet6,
            other => Kind::Unsupported(format!("the type {}", other.to_uppercase())),
        }
    }

    fn labelled(&self, charset: Charset, is_binary: bool) -> Kind {
        let sure = |label: &Option<String>| match label.as_deref()? {
            label if is_binary => label.is_ascii().then(|| label.into()),
            label if label.contains(char::REPLACEMENT_CHARACTER) || !charset.holds(label) => None,
            label => Some(label.trim_end_matches(' ').into()),
        };
        Kind::Labels {
            is_set: self.type_name == "set",
            charset,
            labels: self.labels.iter().map(sure).collect(),
        }
    }
}
