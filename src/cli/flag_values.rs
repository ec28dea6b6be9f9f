//! Values that the flags of several commands take.

use clap::ValueEnum;
use upfuse_formats::output::RowFormat;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Parquet,
    Arrow,
    Arrows,
}

impl From<Format> for RowFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Table => Self::Table,
            Format::Csv => Self::Csv,
            Format::Tsv => Self::Tsv,
            Format::Json => Self::JsonLines,
            Format::Parquet => Self::Parquet,
            Format::Arrow => Self::Arrow,
            Format::Arrows => Self::ArrowStream,
        }
    }
}

pub(super) fn parse_seconds(text: &str) -> Result<std::time::Duration, String> {
    const YEAR_SECONDS: f64 = 365.0 * 86_400.0;
    match text.parse() {
        Ok(seconds @ 0.001..=YEAR_SECONDS) => Ok(std::time::Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds above 0, such as 30 or 0.5".into()),
    }
}

/// Reads a size such as `512MB` or `1.5G`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    const MIN_BYTES: f64 = (1 << 20) as f64;
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(
        lower
            .find(|first: char| first.is_ascii_alphabetic())
            .unwrap_or(lower.len()),
    );
    let power = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power));
    match bytes {
        Some(bytes) if bytes >= MIN_BYTES => Ok(bytes as u64),
        Some(_) => Err("the least is 1MB; give a number and a unit, such as 512MB".into()),
        None => Err("give a number and a unit, such as 512MB or 4GB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_in_any_case_and_refuse_the_rest() {
        assert_eq!(parse_size("512MB"), Ok(512 << 20));
        assert_eq!(parse_size("1.5 gib"), Ok(3 << 29));
        assert_eq!(parse_size("268435456"), Ok(256 << 20));
        for bad in ["", "MB", "512", "-1GB", "1XB", "lots", "nan"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
