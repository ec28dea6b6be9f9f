//! Streams.

use super::{Name, OnExists, Point};

/// CREATE STREAM.
pub struct CreateStream {
    /// The new stream.
    pub name: Name,
    /// What to do if the name exists.
    pub on_exists: OnExists,
    /// The table that it follows.
    pub table: Name,
    /// Its first position.
    pub start: StreamStart,
    /// The text after COMMENT.
    pub comment: Option<String>,
}

/// Where a new stream starts.
pub enum StreamStart {
    /// The default.
    Now,
    /// SHOW_INITIAL_ROWS = TRUE.
    Empty,
    /// AT a snapshot or a time.
    At(Box<Point>),
    /// AT (STREAM => name).
    Stream(Name),
}
