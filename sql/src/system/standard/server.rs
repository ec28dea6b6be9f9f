//! What is the same in every database: engines, character sets and keywords.

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};

use crate::context::Context;
use crate::error::Result;
use crate::system::Listing;

pub(crate) const CHARSET: &str = "utf8mb4";
pub(crate) const COLLATION: &str = "utf8mb4_bin";

pub(crate) fn engines(_: &Context) -> Result<RecordBatch> {
    let engines = [
        ("FUSE", "DEFAULT", "Sorted Parquet blocks", "YES"),
        ("RANDOM", "YES", "Endless random rows", "NO"),
    ];
    Listing::of(&engines)
        .text("engine", |engine| engine.0)
        .text("support", |engine| engine.1)
        .text("comment", |engine| engine.2)
        .text("transactions", |engine| engine.3)
        .text("xa", |_| "NO")
        .text("savepoints", |engine| engine.3)
        .finish()
}

pub(crate) fn character_sets(_: &Context) -> Result<RecordBatch> {
    Listing::of(&[()])
        .text("character_set_name", |()| CHARSET)
        .text("default_collate_name", |()| COLLATION)
        .text("description", |()| "UTF-8 Unicode")
        .count("maxlen", |()| 4)
        .finish()
}

pub(crate) fn collations(_: &Context) -> Result<RecordBatch> {
    Listing::of(&[()])
        .text("collation_name", |()| COLLATION)
        .text("character_set_name", |()| CHARSET)
        .count("id", |()| 46)
        .text("is_default", |()| "Yes")
        .text("is_compiled", |()| "Yes")
        .count("sortlen", |()| 1)
        .text("pad_attribute", |()| "NO PAD")
        .finish()
}

pub(super) fn keywords(_: &Context) -> Result<RecordBatch> {
    let words: Vec<_> = ALL_KEYWORDS.iter().zip(ALL_KEYWORDS_INDEX).collect();
    Listing::of(&words)
        .text("word", |(word, _)| word)
        .count("reserved", |(_, keyword)| {
            let lists = [RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS];
            lists.iter().any(|list| list.contains(keyword)).into()
        })
        .finish()
}
