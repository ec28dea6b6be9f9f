//! One open file, of whichever format.

use std::sync::Arc;

use arrow::datatypes::Schema;
use upfuse_storage::Result;

use super::change_options::ChangeFormat;
use super::column::Column;
use super::frame::FrameFile;
use super::ipc::{self, IpcFile};
use super::listing::ListedFile;
use super::options::FileFormat;
use super::parquet::ParquetFile;
use super::path_columns::without_folders;
use super::source::{self, Source};
use super::text::TextFile;
use super::{Arrays, InputOptions, invalid};

pub(super) enum InputFile {
    Arrow(Arc<IpcFile>),
    Frame(Arc<FrameFile>),
    Parquet(Arc<ParquetFile>),
    Text(Box<TextFile>),
}

impl InputFile {
    pub fn open_all(
        listed: &[ListedFile],
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Vec<Self>> {
        if let Some(frames) = Option::<Vec<_>>::from_iter(listed.iter().map(ListedFile::frame)) {
            let open = |frame| Ok(Self::Frame(Arc::new(FrameFile::open(frame, options)?)));
            return frames.into_iter().map(open).collect();
        }
        let open = |(source, file): (Result<Source>, &ListedFile)| {
            let source = source?;
            // A part without rows, compressed or not, reads as JSON with no records does.
            if source.size() == 0 && (listed.len() > 1 || file.bytes > 0) {
                let empty = TextFile::open(source, Some(FileFormat::Json), options, target)?;
                return Ok(Self::Text(Box::new(empty)));
            }
            let rest = target.and_then(|target| without_folders(target, file, options));
            Self::open(source, options, rest.as_ref().or(target))
        };
        let sources = source::open_all(listed, &options.cancel);
        sources.zip(listed).map(open).collect()
    }

    /// The contents decide the format before the name does: pipes have no name, and an extension
    /// can be wrong.
    fn open(source: Source, options: &InputOptions, target: Option<&Schema>) -> Result<Self> {
        let name = &source.name;
        let by_contents = match source.read(0..4)?.as_ref() {
            b"PAR1" | b"PARE"
                if source
                    .read(source.size() - 4..source.size())?
                    .starts_with(b"PAR") =>
            {
                Some(FileFormat::Parquet)
            }
            b"PK\x03\x04" => Some(FileFormat::Xlsx),
            b"\xd0\xcf\x11\xe0" => {
                return Err(invalid(format!(
                    "{name} is an old or password-protected Office file; save it as .xlsx or CSV"
                )));
            }
            _ => None,
        };
        let by_contents =
            by_contents.or(ipc::is_arrow(&source.read(0..8)?).then_some(FileFormat::Arrow));
        let by_name = FileFormat::of_name(name);
        Ok(match options.format.or(by_contents).or(by_name) {
            Some(FileFormat::Arrow) => Self::Arrow(Arc::new(IpcFile::open(source, options)?)),
            Some(FileFormat::Parquet) => {
                Self::Parquet(Arc::new(ParquetFile::open(source, options)?))
            }
            _ if options.changes.format == Some(ChangeFormat::Dms) => {
                Self::Text(Box::new(TextFile::open_dms(source, options, target)?))
            }
            format => Self::Text(Box::new(TextFile::open(source, format, options, target)?)),
        })
    }

    /// The columns that every row has; `None` for JSON, in which a record may leave keys out.
    pub fn column_names(&self) -> Option<Vec<&str>> {
        match self {
            Self::Arrow(arrow) => Some(arrow.columns().map(|(name, _)| name).collect()),
            Self::Frame(frame) => Some(frame.columns().map(|(name, _)| name).collect()),
            Self::Parquet(parquet) => Some(parquet.columns().map(|(name, _)| name).collect()),
            Self::Text(text) => Some(text.header()?.iter().map(String::as_str).collect()),
        }
    }

    /// Whether some of its rows give a value for the column with this key, and others may not.
    pub fn has_gaps(&self, key: &str) -> bool {
        match self {
            Self::Frame(frame) => frame.has_gaps(key),
            Self::Text(text) if text.header().is_none() => text.findings().has_gaps(key),
            _ => false,
        }
    }

    pub fn part_rows(&self) -> Vec<u64> {
        match self {
            Self::Arrow(arrow) => arrow.part_rows(),
            Self::Frame(frame) => frame.part_rows(),
            Self::Parquet(parquet) => parquet.part_rows(),
            Self::Text(text) => text.part_rows(),
        }
    }

    pub fn read(&self, part: usize, columns: &[&Column]) -> Result<Arrays> {
        Ok(match self {
            Self::Arrow(arrow) => Box::new(arrow.read(part, columns)?),
            Self::Frame(frame) => frame.read(part, columns)?,
            Self::Parquet(parquet) => Box::new(parquet.read(part, columns)?),
            Self::Text(text) => Box::new(std::iter::once(Ok(text.read(part, columns)?))),
        })
    }

    /// Says where a row of a part is.
    pub fn locate(&self, part: usize, row: u64) -> String {
        match self {
            Self::Arrow(arrow) => arrow.locate(part, row),
            Self::Frame(frame) => frame.locate(part, row),
            Self::Parquet(parquet) => parquet.locate(part, row),
            Self::Text(text) => text.locate(part, row as usize),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Arrow(arrow) => arrow.name(),
            Self::Frame(frame) => frame.name(),
            Self::Parquet(parquet) => parquet.name(),
            Self::Text(text) => text.name(),
        }
    }
}
