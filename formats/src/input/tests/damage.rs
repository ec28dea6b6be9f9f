//! Damaged and oversized files get an error that names them.

use std::io::Write;

use upfuse_storage::testing::seeds;

use super::layout::price_sheet;
use super::parquet::sample;
use super::{csv, file, gzip, workbook};
use crate::input::{MAX_COLUMNS, MAX_NESTING, MAX_RECORD_BYTES};

const CSV: &str = "Title\n\nid;at;note;price\n1;31.01.2024 10:00+01:00;\"a\"\"é\n\";1.234,5\n2;1 Feb 2024;€;-2e3\n";
const JSON: &str =
    r#"[{"id":1,"at":"2024-01-31T10:00:00Z","v":{"a":[1,"é\n"]}},{"id":2.5e1,"v":null}]"#;

#[test]
fn damage_anywhere_gives_rows_or_an_error_and_never_a_panic() {
    let samples = [
        ("a.csv", CSV.into()),
        ("a.csv.gz", gzip(CSV.as_bytes())),
        ("a.json", JSON.into()),
        ("a.parquet", sample()),
        ("a.xlsx", workbook(&[("A", &price_sheet())])),
    ];

    for (name, intact) in samples {
        let files = file(name, &intact);
        assert!(files.read().len() > 2);
        for seed in seeds(0..400) {
            println!("{name}, seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut bytes, at) = (intact.clone(), random.usize(..intact.len()));
            match random.u8(..4) {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes[at] = intact[random.usize(..intact.len())],
                _ => drop(bytes.remove(at)),
            }
            std::fs::write(&files.paths[0], bytes).unwrap();
            if let Err(error) = files.batches() {
                assert!(error.to_string().contains(name), "{error}");
            }
        }
    }
}

#[test]
fn a_packed_file_that_is_cut_short_is_refused() {
    for packed in [
        gzip(CSV.as_bytes()),
        zstd::encode_all(CSV.as_bytes(), 1).unwrap(),
    ] {
        csv(&packed[..packed.len() - 3]).assert_refused(&["a.csv is damaged or cut short"]);
    }
}

#[test]
fn columns_and_nesting_are_refused_just_past_their_limits() {
    let header = |columns: usize| {
        (0..columns)
            .map(|column| format!("c{column}"))
            .collect::<Vec<_>>()
            .join(",")
    };
    assert_eq!(
        csv(header(MAX_COLUMNS))
            .open()
            .unwrap()
            .schema()
            .fields()
            .len(),
        MAX_COLUMNS
    );
    csv(header(MAX_COLUMNS + 1)).assert_refused(&["more than 4096 columns"]);
    let keys: String = (0..=MAX_COLUMNS)
        .map(|key| format!("{{\"k{key}\":1}}"))
        .collect();
    file("a.json", keys).assert_refused(&["more than 4096 columns"]);
    let nested = |depth: usize| {
        file(
            "a.json",
            format!("{{\"v\":{}{}}}", "[".repeat(depth), "]".repeat(depth)),
        )
    };
    assert_eq!(nested(MAX_NESTING).read()[0], "v VARIANT");
    nested(MAX_NESTING + 1).assert_refused(&["more than 64 levels"]);
}

#[test]
fn a_record_past_the_limit_is_refused_with_its_line() {
    let files = csv("id,note\n1,a\n2,\"");
    let mut file = std::fs::File::options()
        .append(true)
        .open(&files.paths[0])
        .unwrap();
    file.write_all(&vec![b'x'; MAX_RECORD_BYTES as usize])
        .unwrap();
    files.assert_refused(&["line 3", "longer than 64 MB"]);
}

#[test]
fn a_file_that_unpacks_without_end_is_refused() {
    let frame = zstd::encode_all(&vec![b'x'; 8 << 20][..], 1).unwrap();
    csv(frame.repeat(200)).assert_refused(&["unpacks to more than 256 MB"]);
}
