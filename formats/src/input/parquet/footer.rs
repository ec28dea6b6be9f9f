//! Reads a footer, and mends the known mistakes of old writers in it.

use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;

pub(super) fn read(file: &impl ChunkReader) -> Result<ParquetMetaData> {
    let without_statistics = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = ParquetMetaDataReader::new()
        .with_metadata_options(Some(without_statistics))
        .parse_and_finish(file)?;
    let (about, groups) = (footer.file_metadata(), footer.row_groups());
    let mut counts = groups.iter().map(RowGroupMetaData::num_rows);
    // Early versions of parquet-rs left the total at 0.
    let rows = match about.num_rows() {
        0 => counts.try_fold(0, i64::checked_add).unwrap_or(0),
        rows => rows,
    };
    let mut chunks = groups.iter().flat_map(RowGroupMetaData::columns);
    if rows == about.num_rows() && !chunks.any(has_false_dictionary) {
        return Ok(footer);
    }
    let mended = FileMetaData::new(
        about.version(),
        rows,
        about.created_by().map(str::to_owned),
        about.key_value_metadata().cloned(),
        about.schema_descr_ptr(),
        about.column_orders().cloned(),
    );
    let groups = groups.iter().map(without_false_dictionaries);
    Ok(ParquetMetaData::new(mended, groups.collect::<Result<_>>()?))
}

/// Some writers say that a chunk has no dictionary by giving it the offset 0, where no page can be.
fn has_false_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset() == Some(0)
}

fn without_false_dictionaries(group: &RowGroupMetaData) -> Result<RowGroupMetaData> {
    let mended = |chunk: &ColumnChunkMetaData| match has_false_dictionary(chunk) {
        true => (chunk
            .clone()
            .into_builder()
            .set_dictionary_page_offset(None))
        .build(),
        false => Ok(chunk.clone()),
    };
    let chunks = group.columns().iter().map(mended).collect::<Result<_>>()?;
    let group = group.clone().into_builder();
    group.set_column_metadata(chunks).build()
}
