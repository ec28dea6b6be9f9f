//! Encodings, delimiters, titles and containers.

use upfuse_storage::ColumnType;

use super::{csv, file, gzip, workbook};

const PLAIN: &str = "id,name,price\n1,Zoë,1.5\n2,Björn,20.25\n";
const ROWS: [&str; 3] = [
    "id BIGINT, name STRING, price DOUBLE",
    "1|Zoë|1.5",
    "2|Björn|20.25",
];

#[test]
fn the_same_rows_come_from_any_encoding_or_packing() {
    let utf16 = |mark: &str, unit: fn(u16) -> [u8; 2]| {
        format!("{mark}{PLAIN}")
            .encode_utf16()
            .flat_map(unit)
            .collect::<Vec<u8>>()
    };
    let forms = [
        format!("\u{feff}{PLAIN}").into_bytes(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        gzip(PLAIN.as_bytes()),
        [gzip(&PLAIN.as_bytes()[..20]), gzip(&PLAIN.as_bytes()[20..])].concat(),
        zstd::encode_all(&utf16("\u{feff}", u16::to_le_bytes)[..], 1).unwrap(),
    ];
    for form in forms {
        assert_eq!(file("no-extension", form).read(), ROWS);
    }
    let unmarked = csv(utf16("", u16::to_le_bytes));
    unmarked.assert_refused(&["a.csv, line 1", "encoding = "]);
    assert_eq!(unmarked.with("encoding", "utf-16le").read(), ROWS);
    let marked = csv(utf16("\u{feff}", u16::to_be_bytes));
    assert_eq!(marked.with("encoding", "koi8-r").read(), ROWS);
}

#[test]
fn an_encoding_is_never_guessed() {
    for (label, word) in [
        ("windows-1251", "Москва"),
        ("windows-1252", "Zoë"),
        ("shift_jis", "東京"),
    ] {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        for (name, text) in [
            ("a.csv", format!("name\n{word}\n")),
            ("a.json", format!("\n{{\"name\": \"{word}\"}}")),
        ] {
            let files = file(name, encoding.encode(&text).0);
            files.assert_refused(&[&format!("{name}, line 2"), "not UTF-8", "encoding = "]);
            assert_eq!(files.with("encoding", label).read()[1], word);
        }
    }
    let cut_short = csv(b"name\n\x93").with("encoding", "shift_jis");
    cut_short.assert_refused(&["line 2", "not Shift_JIS"]);
}

#[test]
fn utf8_with_a_stray_byte_is_refused_rather_than_garbled() {
    csv([PLAIN.as_bytes(), b"3,Ren\xe9,1\n"].concat())
        .assert_refused(&["a.csv, line 4", "encoding = "]);
}

#[test]
fn the_same_rows_come_from_any_layout() {
    let forms = [
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.trim_end().to_owned(),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', "|"),
        PLAIN.replace(',', ", "),
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace('\n', ",\n"),
        PLAIN.replace('\n', "\n\n,,\n  \n"),
        format!("sep=;\r\n{}", PLAIN.replace(',', ";")),
        format!("\n\nPrices\n{PLAIN}"),
        format!("Prices,,\nAs of,today,\n,,\n{PLAIN}"),
        format!(
            "Prices, spring 2024\n{}",
            PLAIN.replace(',', ";").replace('.', ",")
        ),
        format!("# exported, with care\n{PLAIN}\x1a"),
        PLAIN.replace("id,name,price", " id ,\u{a0}name, \"price\" "),
        "\"id\",\"name\",\"price\"\n\"1\",\"Zoë\",\"1.5\"\n\"2\",\"Björn\",\"20.25\"\n".to_owned(),
    ];
    for form in forms {
        assert_eq!(csv(&form).read(), ROWS, "{form:?}");
    }
}

#[test]
fn a_header_is_not_mistaken_for_a_title() {
    assert_eq!(
        csv(",name\nfirst,Ann\n").read(),
        ["column1 STRING, name STRING", "first|Ann"]
    );
    assert_eq!(
        csv("price\n1,5\n2,25\n").read(),
        ["price DOUBLE", "1.5", "2.25"]
    );
    csv("id,name\n1,a,b,c\n2,d,e,f\n").assert_refused(&["line 2", "4 fields"]);
    let names = csv("name\nSmith, Ann\nJones, Bob\n").into_table(&[("name", ColumnType::String)]);
    names.assert_refused(&["line 2", "must be in quotes"]);
}

#[test]
fn the_tables_names_find_a_header_under_any_title() {
    let table = [("id", ColumnType::Int32), ("name", ColumnType::String)];
    for title in ["Exported by,Ann", "Name"] {
        let files = csv(format!("{title}\nid,name\n1,a\n")).into_table(&table);
        assert_eq!(files.read(), ["id INT, name STRING", "1|a"]);
    }
    assert_eq!(
        csv("Report\nid\n1\n").into_table(&table).read(),
        ["id INT", "1"]
    );
}

#[test]
fn options_override_the_layout() {
    csv("1,a\n2,b\n").assert_refused(&["header = 'no'"]);
    let table = [("id", ColumnType::Int32), ("name", ColumnType::String)];
    assert_eq!(
        csv("1,a\n2,b\n")
            .with("header", "no")
            .into_table(&table)
            .read(),
        ["id INT, name STRING", "1|a", "2|b"]
    );
    assert_eq!(
        csv(format!("a,b,c\r\n\"d\r\n{PLAIN}"))
            .with("skip_rows", "2")
            .read(),
        ROWS
    );
    csv("a;b,c\nd;e,f\n").assert_refused(&["delimiter = 'comma' or delimiter = 'semicolon'"]);
    assert_eq!(
        csv("a;b,c\nd;e,f\n").with("delimiter", ";").read()[1],
        "d|e,f"
    );
    assert_eq!(
        csv("a\tb\n\"Hi\" she said\t1\n")
            .with("quotes", "no")
            .read()[1],
        "\"Hi\" she said|1"
    );
    assert_eq!(
        csv("a,b\n-,-\n\"-\",2\n").with("null", "-").read(),
        ["a STRING, b BIGINT", "∅|∅", "-|2"]
    );
}

#[test]
fn quotes_protect_delimiters_line_breaks_and_themselves() {
    let text = "id,note\n1,\"a,\r\n\"\"b\"\"\"\n2,5\" pipe\n3,\"\"\n4,\n5, padded \n";
    assert_eq!(
        csv(text).read()[1..],
        ["1|a,\r\n\"b\"", "2|5\" pipe", "3|", "4|∅", "5| padded "]
    );
}

#[test]
fn faults_name_the_line_that_an_editor_shows() {
    let start = "id,note\n1,\"two\nlines\"\n\n";
    csv(format!("{start}2\n")).assert_refused(&["a.csv, line 5", "1 field", "column note"]);
    csv(format!("{start}2,\"open\n3,x\n")).assert_refused(&["a.csv, line 5", "never closed"]);
    csv(format!("{start}2,\"a\"b\n")).assert_refused(&["a.csv, line 5", "quotes = 'no'"]);
    assert!(
        csv(format!("{start}2,x\n"))
            .open()
            .unwrap()
            .locate(1)
            .ends_with("a.csv, line 5")
    );
    csv("").assert_refused(&["a.csv is empty"]);
    assert_eq!(csv("id,name\n").read(), ["id STRING, name STRING"]);
}

#[test]
fn records_keep_their_order_and_lines_across_chunks() {
    let filler = "x".repeat(3000);
    let rows: String = (0..3000)
        .map(|id| format!("{id},\"{filler}\n\"\"{id},\"\n"))
        .collect();
    let files = csv(format!("id,note\n{rows}0.5,last\n"));
    let input = files.open().unwrap();
    assert_eq!(input.parts(), 3);
    assert!(input.locate(3000).ends_with("line 6002"));
    let read = files.read();
    assert_eq!(read[0], "id DOUBLE, note STRING");
    assert!((0..3000).all(|id| read[id + 1] == format!("{id}.0|{filler}\n\"{id},")));
    files
        .into_table(&[("id", ColumnType::Int32)])
        .assert_refused(&["line 6002", "'0.5'", "column id"]);
}

#[test]
fn files_read_together_match_by_name() {
    let files = csv("id,name\n1,a\n")
        .and("b.tsv", "NAME\tId\nb\t2.5\n")
        .and("c.jsonl", r#"{"id": 3}"#);
    assert_eq!(
        files.read(),
        ["id DOUBLE, name STRING", "1.0|a", "2.5|b", "3.0|∅"]
    );
    let files = files.and("d.csv", "id\n4\n");
    assert_eq!(files.read()[4], "4.0|∅");
    let input = files.open().unwrap();
    let (file, column) = input.lacking_file().unwrap();
    assert!(file.ends_with("d.csv") && column == "name");
}

#[test]
fn json_is_an_array_or_a_run_of_objects() {
    let (first, second) = (
        r#"{"id":1,"name":"Zo\u00eb","price":1.5}"#,
        r#"{"PRICE": 20.25, "id": 2, "name": "Björn"}"#,
    );
    for form in [
        format!("{first}\r\n\r\n{second}"),
        format!("\u{feff}[\n{first},\n{second}\n]\n"),
        format!("{first}{second}").replace(',', ",\n  "),
    ] {
        assert_eq!(file("stdin", form).read(), ROWS);
    }
    let mixed = r#"{"zip": "123", "on": "2024-01-31", "tags": [1, {"a": "x y"}]} {"tags": "t", "big": 12345678901234567890.5}"#;
    let rows = [
        "zip STRING, on DATE, tags VARIANT, big DECIMAL(38, 1)",
        r#"123|2024-01-31|[1,{"a":"x y"}]|∅"#,
        "∅|∅|\"t\"|12345678901234567890.5",
    ];
    assert_eq!(file("a.json", mixed).read(), rows);
    assert_eq!(
        file("a.json", "[]")
            .into_table(&[("id", ColumnType::Int32)])
            .read(),
        ["id INT"]
    );
}

#[test]
fn bad_json_is_refused_with_its_line() {
    let refused = |text: &str, words: &[&str]| file("a.json", text).assert_refused(words);
    refused("[{\"a\":1},\n{\"a\":2}", &["line 2", "cut short"]);
    refused("{\"a\":1}\n{\"a\":\n", &["line 2", "cut short"]);
    refused(
        "{\"a\":1}\n{\"a\":1,\n\"b\":tru}",
        &["line 3", "not valid JSON"],
    );
    refused("{\"a\":1}\n{\"a\":1,\"A\":2}", &["line 2", "'A' twice"]);
    refused(
        "{\"a\": NaN}",
        &["line 1", "NaN and Infinity must be in quotes"],
    );
    refused("[1, 2]", &["line 1", "JSON object"]);
}

pub(super) fn text_cell(place: &str, text: &str) -> String {
    format!(r#"<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>"#)
}

pub(super) fn price_sheet() -> String {
    let header = [("B3", "id"), ("C3", "day"), ("D3", "paid"), ("E3", "price")]
        .map(|(place, name)| text_cell(place, name))
        .concat();
    format!(
        r#"<row r="1">{}</row><row r="3">{header}</row>
        <row r="4"><c r="B4"><v>1</v></c><c r="C4" s="1"><v>45322</v></c><c r="D4" t="b"><v>1</v></c><c r="E4"><v>1.234</v></c></row>
        <row r="6"><c r="B6"><v>2</v></c><c r="E6" t="e"><v>#N/A</v></c></row>"#,
        text_cell("A1", "Prices")
    )
}

#[test]
fn a_sheet_is_found_under_its_title_and_keeps_its_types() {
    let sheet = price_sheet();
    let rows = [
        "id BIGINT, day DATE, paid BOOLEAN, price DOUBLE",
        "1|2024-01-31|true|1.234",
        "2|∅|∅|∅",
    ];
    let notes = format!("<row>{}</row>", text_cell("A1", "Read me"));
    assert_eq!(
        file(
            "a.xlsx",
            workbook(&[("Empty", ""), ("Notes", &notes), ("Prices", &sheet)])
        )
        .read(),
        rows
    );
    let both = file(
        "a.xlsx",
        workbook(&[("Old", &sheet.replace("1.234", "9")), ("New", &sheet)]),
    );
    both.assert_refused(&["'Old', 'New'", "sheet = "]);
    let new = both.with("sheet", "new");
    assert_eq!(new.read(), rows);
    new.into_table(&[("price", ColumnType::Int32)])
        .assert_refused(&["a.xlsx, sheet New, row 4", "column price"]);
    file(
        "a.xlsx",
        workbook(&[("A", &sheet.replace("#N/A", "#DIV/0!"))]),
    )
    .assert_refused(&["row 6, column 5", "#DIV/0!"]);
}
