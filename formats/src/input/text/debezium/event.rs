//! One record of Debezium's, whichever of its forms it has.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::input::excerpt;
use crate::input::values::Members;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Op {
    Create,
    Update,
    Delete,
    /// A row of a snapshot.
    Read,
    Truncate,
}

pub(super) enum Record<'a> {
    Event(Event<'a>),
    /// The `null` that follows a delete, for Kafka's compaction.
    Tombstone,
    /// A message, a heartbeat, a change of schema, or the start or end of a transaction.
    Other,
}

pub(super) struct Event<'a> {
    pub op: Op,
    /// Whether the record says what it does. One that does not is an update.
    pub is_marked: bool,
    pub schema: Option<&'a RawValue>,
    pub before: Option<Members<'a>>,
    pub after: Option<Members<'a>>,
    pub source: Members<'a>,
}

pub(super) fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a RawValue> {
    let found = members.0.iter().find(|(key, _)| key == name);
    found.map(|(_, value)| *value)
}

pub(super) fn object(value: &RawValue) -> Option<Members<'_>> {
    let is_object = value.get().starts_with('{');
    is_object.then(|| serde_json::from_str(value.get()).ok())?
}

/// A string without its quotes, or any other value as it is written; `None` for `null`.
pub(super) fn scalar(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        raw if !raw.starts_with('"') => Some(raw.into()),
        raw if !raw.contains('\\') => Some(raw[1..raw.len() - 1].into()),
        raw => serde_json::from_str::<String>(raw).ok().map(Cow::Owned),
    }
}

impl Op {
    /// `None` for a message, which changes no row.
    fn parse(code: &str) -> Result<Option<Self>, String> {
        Ok(Some(match code {
            "c" => Self::Create,
            "u" => Self::Update,
            "d" => Self::Delete,
            "r" => Self::Read,
            "t" => Self::Truncate,
            "m" => return Ok(None),
            _ => {
                let code = excerpt(code);
                return Err(format!(
                    "the operation {code} is none of c, u, d, r, t and m"
                ));
            }
        }))
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Read => "r",
            Self::Truncate => "t",
        }
    }
}

impl<'a> Record<'a> {
    pub fn parse(mut members: Members<'a>) -> Result<Self, String> {
        let mut schema = None;
        let is_wrapping = |(key, _): &(Cow<'_, str>, _)| key == "schema" || key == "payload";
        if let Some(payload) = member(&members, "payload")
            && members.0.iter().all(is_wrapping)
        {
            schema = member(&members, "schema").filter(|schema| schema.get() != "null");
            match object(payload) {
                Some(payload) => members = payload,
                None if payload.get() == "null" => return Ok(Self::Tombstone),
                None => return Err("the payload is not a JSON object".into()),
            }
        }
        let has = |name| member(&members, name).is_some();
        let has_object = |name| member(&members, name).is_some_and(|it| it.get().starts_with('{'));
        let is_flattened = has("__op") || has("__deleted");
        if !is_flattened {
            let has_image = has_object("after") || has_object("before");
            if has("op") && (has_image || has_object("source") || has("before") && has("after")) {
                return Self::envelope(&members, schema);
            }
            if has_object("source") && (has("ddl") || has("tableChanges"))
                || has("status") && has("event_count") && has("data_collections")
                || has("ts_ms") && members.0.len() == 1
            {
                return Ok(Self::Other);
            }
            if has_image && has_object("source") {
                return Err("the event has no op".into());
            }
        }
        Self::flattened(members, schema)
    }

    fn envelope(members: &Members<'a>, schema: Option<&'a RawValue>) -> Result<Self, String> {
        let code = member(members, "op").and_then(scalar).unwrap_or_default();
        let Some(op) = Op::parse(&code)? else {
            return Ok(Self::Other);
        };
        let part = |name| member(members, name).and_then(object);
        let (before, after) = (part("before"), part("after"));
        match op {
            Op::Delete if before.is_none() => {
                return Err("the delete has no object in before, so its key is unknown".into());
            }
            Op::Create | Op::Update | Op::Read if after.is_none() => {
                return Err("the event has no object in after, so its row is unknown".into());
            }
            _ => {}
        }
        Ok(Self::Event(Event {
            op,
            is_marked: true,
            schema,
            before,
            after,
            source: part("source").unwrap_or(Members(Vec::new())),
        }))
    }

    /// What `ExtractNewRecordState` leaves: the row, and fields of the envelope with `__` before them.
    fn flattened(mut row: Members<'a>, schema: Option<&'a RawValue>) -> Result<Self, String> {
        let added = row.0.extract_if(.., |(name, _)| name.starts_with("__"));
        let plain = |(name, value): (Cow<'a, str>, _)| {
            let name = name.strip_prefix("__source_").unwrap_or(&name[2..]);
            (name.to_owned().into(), value)
        };
        let source = Members(added.map(plain).collect());
        let field = |name| member(&source, name).and_then(scalar);
        let (code, deleted) = (field("op"), field("deleted"));
        let op = match code.as_deref() {
            _ if deleted.as_deref() == Some("true") => Some(Op::Delete),
            Some(code) => Op::parse(code)?,
            None => Some(Op::Update),
        };
        let Some(op) = op else {
            return Ok(Self::Other);
        };
        let (before, after) = match op {
            Op::Delete => (Some(row), None),
            _ => (None, Some(row)),
        };
        Ok(Self::Event(Event {
            op,
            is_marked: code.is_some() || deleted.is_some(),
            schema,
            before,
            after,
            source,
        }))
    }
}
