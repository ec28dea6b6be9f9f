use arrow::array::Array;
use upfuse_storage::testing::seeds;

use super::*;

type Row = Vec<Option<Vec<u8>>>;

fn layout(field_end: &str, quote: Option<u8>, line_end: Option<&str>) -> Layout {
    Layout {
        field_end: field_end.into(),
        quote,
        escape: Some(b'\\'),
        line_start: Vec::new(),
        line_end: line_end.map(Vec::from),
        skipped_lines: 0,
    }
}

/// Each row with its line, from chunks of `chunk_bytes`.
fn read(text: &[u8], layout: &Layout, width: usize, chunk_bytes: usize) -> Result<Vec<(u64, Row)>> {
    let chunks = text
        .chunks(chunk_bytes)
        .map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    let mut all = Vec::new();
    for rows in Reader::new(chunks, layout.clone(), width)? {
        let Rows { fields, lines } = rows?;
        let value =
            |field: &BinaryViewArray, row| field.is_valid(row).then(|| field.value(row).to_vec());
        let row = |row| fields.iter().map(|field| value(field, row)).collect();
        all.extend((0..).zip(lines).map(|(number, line)| (line, row(number))));
    }
    Ok(all)
}

/// A field as `SELECT ... INTO OUTFILE` might write it.
fn write(value: &Option<Vec<u8>>, layout: &Layout, text: &mut Vec<u8>) {
    let Some(value) = value else {
        return text.extend(if layout.escape == Some(b'\\') {
            &b"\\N"[..]
        } else {
            b"NULL"
        });
    };
    text.extend(layout.quote);
    for &byte in value {
        let ends = [&layout.field_end, layout.line_end.as_ref().unwrap()].map(|end| end[0]);
        if Some(byte) == layout.quote {
            text.push(byte);
        } else if Some(byte) == layout.escape || layout.quote.is_none() && ends.contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text.extend(layout.quote);
}

#[test]
fn written_rows_come_back_with_their_lines_wherever_chunks_end() {
    for seed in seeds(0..200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (quote, escape) = [
            (None, Some(b'\\')),
            (Some(b'"'), Some(b'\\')),
            (Some(b'"'), Some(b'"')),
            (Some(b'"'), None),
        ][random.usize(..4)];
        let layout = Layout {
            escape,
            line_start: random.choice(["", ">>"]).unwrap().into(),
            skipped_lines: random.u64(..3),
            ..layout(
                random.choice([",", "\t", "|,|"]).unwrap(),
                quote,
                random.choice(["\n", "\r\n", "|,\n"]),
            )
        };
        let (width, line_end) = (random.usize(1..4), layout.line_end.clone().unwrap());
        let mut text = [b"title", &line_end[..]]
            .concat()
            .repeat(layout.skipped_lines as usize);
        let mut rows = Vec::new();
        for _ in 0..random.usize(..12) {
            let line = 1 + text.iter().filter(|&&byte| byte == b'\n').count() as u64;
            let mut value = || {
                let bytes = (0..random.usize(..16))
                    .map(|_| random.choice(*b"aN\\\",|\t\r\n>\xff").unwrap());
                Some(bytes.collect()).filter(|_| random.u8(..6) > 0)
            };
            let row: Row = (0..width).map(|_| value()).collect();
            text.extend(&layout.line_start);
            for (position, value) in row.iter().enumerate() {
                write(value, &layout, &mut text);
                text.extend(if position + 1 < width {
                    &layout.field_end
                } else {
                    &line_end
                });
            }
            rows.push((line, row));
        }
        for chunk_bytes in [1, random.usize(2..40), 1 << 20] {
            assert_eq!(
                read(&text, &layout, width, chunk_bytes).unwrap(),
                rows,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_row_that_would_be_misread_is_an_error_with_its_line() {
    let csv = layout(",", Some(b'"'), None);
    let windows = Layout {
        skipped_lines: 1,
        ..layout(",", None, Some("\r\n"))
    };
    for (text, layout, message) in [
        (
            "a,\"b\nc\"\nd\n",
            &csv,
            "line 3: expected 2 fields, found 1",
        ),
        ("a,b\nc,d,e\n", &csv, "line 2: expected 2 fields, found 3"),
        ("a,b,\"\"\n", &csv, "line 1: expected 2 fields, found 3"),
        ("a,b\n\nc,d\n", &csv, "line 2: the line is empty"),
        (
            "a,b\nc,\"d\ne,f\n",
            &csv,
            "line 2: a quoted field is not closed",
        ),
        ("a,b\r\n", &csv, "line 1: the line ends in \\r\\n"),
        (
            "a,\"b\"\r\nc,\"d\"\r\n",
            &csv,
            "line 1: the line ends in \\r\\n",
        ),
        ("x,y\na,b\n", &windows, "line 1: the line to ignore goes on"),
    ] {
        for chunk_bytes in [1, 100] {
            let error = read(text.as_bytes(), layout, 2, chunk_bytes).unwrap_err();
            assert!(error.to_string().starts_with(message), "{text:?}: {error}");
        }
    }
}

#[test]
fn a_byte_order_mark_and_a_last_terminator_are_not_data() {
    let rows = read(
        "\u{feff}a|b|\nc|".as_bytes(),
        &layout("|", None, None),
        2,
        1,
    )
    .unwrap();
    let row = |values: [&str; 2]| values.map(|value| Some(value.into())).to_vec();
    assert_eq!(rows, [(1, row(["a", "b"])), (2, row(["c", ""]))]);
}
