//! [`Objects`] over the client.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use opendal::options::ReaderOptions;
use opendal::{ErrorKind as Answer, Metadata, Operator};

use super::client::{Client, Stop};
use super::{Cloud, Depth, Object, Objects};
use crate::error::Detail;
use crate::{Cancel, Error, ErrorKind, Result};

pub(super) struct Files(pub Client);

impl Files {
    /// Google's store gives an object another ETag in a listing than in a download.
    fn tells_by_generation(&self) -> bool {
        self.0.cloud == Cloud::Google
    }
}

impl Objects for Files {
    fn find(&self, key: &str, cancel: &Cancel) -> Result<Option<Object>> {
        let (operator, path) = (self.0.operator(), key.to_owned());
        let by_generation = self.tells_by_generation();
        self.0.call("read", key, Stop::Any(cancel), async move {
            match operator.stat(&path).await {
                Err(error) if error.kind() == Answer::NotFound => Ok(None),
                found => Ok(Some(object(&path, &found?, by_generation))),
            }
        })
    }

    fn list(&self, prefix: &str, depth: Depth, cancel: &Cancel) -> Result<Vec<Object>> {
        let (operator, path) = (self.0.operator(), prefix.to_owned());
        let by_generation = self.tells_by_generation();
        self.0.call("list", prefix, Stop::Any(cancel), async move {
            let lister = operator.lister_with(&path);
            let mut lister = match depth {
                Depth::First => lister.recursive(true).limit(1).await?,
                Depth::Folder => lister.await?,
                Depth::All => lister.recursive(true).await?,
            };
            let mut objects = Vec::new();
            while let Some(entry) = lister.try_next().await? {
                objects.push(object(entry.path(), entry.metadata(), by_generation));
                if depth == Depth::First {
                    break;
                }
            }
            Ok(objects)
        })
    }

    fn read(&self, object: &Object, ranges: &[Range<u64>], cancel: &Cancel) -> Result<Vec<Bytes>> {
        let read =
            |range: &Range<u64>| read_version(self.0.operator(), object.clone(), range.clone());
        let reads = try_join_all(ranges.iter().map(read));
        let pieces = self.0.call("read", &object.key, Stop::Any(cancel), reads)?;
        pieces.into_iter().collect::<Option<_>>().ok_or_else(|| {
            let name = self.0.url_of(&object.key);
            let message = format!("{name} changed while it was being read; try again");
            Error::new(ErrorKind::Io, message).with_detail(Detail::InputChanged)
        })
    }

    fn write(&self, key: &str, mut file: File, cancel: &Cancel) -> Result<()> {
        let bytes = file.metadata().map(|metadata| metadata.len());
        let bytes = file.rewind().and(bytes).map_err(|error| {
            let name = self.0.url_of(key);
            Error::new(ErrorKind::Io, format!("cannot write {name}: {error}"))
        })?;
        self.0.upload(key, bytes, cancel, move |length| {
            let mut part = vec![0; length];
            file.read_exact(&mut part)?;
            Ok(part.into())
        })
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.location)
    }
}

fn object(key: &str, metadata: &Metadata, by_generation: bool) -> Object {
    let known = |text: Option<&str>| {
        let text = text.map(|text| text.trim_matches('"').to_owned());
        text.filter(|text| !text.is_empty())
    };
    Object {
        key: key.to_owned(),
        bytes: if metadata.is_dir() {
            0
        } else {
            metadata.content_length()
        },
        modified: (metadata.last_modified()).and_then(|time| whole_seconds(time.into())),
        etag: known(metadata.etag()),
        generation: known(metadata.version()).filter(|_| by_generation),
    }
}

/// A listing may give fractions of a second, but the answer about one object does not.
fn whole_seconds(time: SystemTime) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).ok()?.as_secs()))
}

/// `None` if the key holds another version, or none.
async fn read_version(
    operator: Operator,
    wanted: Object,
    range: Range<u64>,
) -> opendal::Result<Option<Bytes>> {
    let mut options = ReaderOptions::default();
    match &wanted.generation {
        Some(generation) => options.if_version_match = Some(generation.clone()),
        None => options.if_match = wanted.etag.as_ref().map(|etag| format!("\"{etag}\"")),
    }
    let reader = operator.reader_options(&wanted.key, options).await?;
    let read = reader.read(range).await;
    // Not every store honours the condition, but each says what it sent.
    let is_other = reader.metadata().is_some_and(|sent| {
        let sent = object(&wanted.key, sent, true);
        let tags = match wanted.generation {
            Some(_) => (sent.generation, &wanted.generation),
            None => (sent.etag, &wanted.etag),
        };
        matches!(tags, (Some(sent), Some(wanted)) if sent != *wanted)
    });
    match read.as_ref().map_err(opendal::Error::kind) {
        _ if is_other => Ok(None),
        Err(Answer::ConditionNotMatch | Answer::NotFound | Answer::RangeNotSatisfied) => Ok(None),
        _ => Ok(Some(read?.to_bytes())),
    }
}
