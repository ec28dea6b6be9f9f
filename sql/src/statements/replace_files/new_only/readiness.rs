//! Which new files are complete, and which must wait for one that is not.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use upfuse_formats::input::ListedFile;
use upfuse_storage::ErrorKind;
use upfuse_storage::error::Detail;
use upfuse_storage::util::lock;

use super::super::request::{Sighting, Watch};
use super::Candidate;
use crate::error::Failure;

/// A file that nobody has written for this long is taken to be complete.
const OLD: Duration = Duration::from_secs(60);

/// Removes the new files that cannot be applied yet, and gives their names.
///
/// A complete file waits for an incomplete one before it, unless it was there first. Otherwise a
/// steady flow of files into one partition would hold up the next for ever.
pub(super) fn hold_back(files: &mut Vec<Candidate>, watch: Option<&Watch>) -> Vec<String> {
    let now = Instant::now();
    let mut sightings = watch.map(|watch| lock(&watch.sightings));
    let mut earlier = sightings.as_deref_mut().map(std::mem::take);
    let (mut waiting, mut blocked_since) = (Vec::new(), None::<Instant>);
    files.retain(|Candidate { file, applied }| {
        if applied.is_some() {
            return true;
        }
        let sighting = sight(file, earlier.as_mut(), now);
        let has_settled = watch.is_none_or(|watch| {
            !is_young(file) || now.duration_since(sighting.unchanged_since) >= watch.quiet
        });
        let is_blocked = blocked_since.is_some_and(|since| since <= sighting.first);
        let waits = is_blocked || !has_settled || file.is_open_for_writing();
        if waits {
            blocked_since = Some(sighting.first.min(blocked_since.unwrap_or(now)));
            waiting.push(file.name.clone());
        }
        if let Some(sightings) = &mut sightings {
            sightings.insert(file.identity.clone(), sighting);
        }
        !waits
    });
    waiting
}

fn sight(
    file: &ListedFile,
    earlier: Option<&mut HashMap<String, Sighting>>,
    now: Instant,
) -> Sighting {
    let state = (file.bytes, file.modified);
    match earlier.and_then(|earlier| earlier.remove(&file.identity)) {
        Some(earlier) if earlier.state == state => earlier,
        earlier => Sighting {
            first: earlier.map_or(now, |earlier| earlier.first),
            unchanged_since: now,
            state,
        },
    }
}

/// An object is complete once it has a name. A time in the future comes from another machine's clock.
fn is_young(file: &ListedFile) -> bool {
    let age = |modified: SystemTime| modified.elapsed().unwrap_or_else(|ahead| ahead.duration());
    file.is_on_disk() && file.modified.is_some_and(|modified| age(modified) < OLD)
}

/// A writer may pause with a file closed and cut short. So while one of `files` is young, a watcher
/// is told that they may still change, and tries again.
pub(super) fn blame_youth(error: Failure, files: &[ListedFile], watch: Option<&Watch>) -> Failure {
    let is_of_contents = matches!(error.0.kind(), ErrorKind::Invalid | ErrorKind::Damaged);
    match watch.is_some() && is_of_contents && files.iter().any(is_young) {
        true => error.with_detail(Detail::InputChanged),
        false => error,
    }
}
