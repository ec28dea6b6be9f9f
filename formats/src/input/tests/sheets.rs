//! Formulas, merged cells, and the choice of a sheet.

use upfuse_storage::ColumnType;

use super::layout::text_cell;
use super::{Files, file, workbook, workbook_with};

/// Rows of cells between bars. A cell that starts with `<` is the XML of its contents.
fn sheet(rows: &[&str]) -> String {
    let row = |(number, row): (usize, &&str)| {
        let cell = |(letter, text): (char, &str)| {
            let place = format!("{letter}{number}");
            match text {
                "" => String::new(),
                "#N/A" => format!(r#"<c r="{place}" t="e"><v>#N/A</v></c>"#),
                _ if text.starts_with('<') => format!(r#"<c r="{place}">{text}</c>"#),
                _ if text.parse::<f64>().is_ok() => format!(r#"<c r="{place}"><v>{text}</v></c>"#),
                _ => text_cell(&place, text),
            }
        };
        let cells: String = ('A'..).zip(row.split('|')).map(cell).collect();
        format!(r#"<row r="{number}">{cells}</row>"#)
    };
    (1..).zip(rows).map(row).collect()
}

fn book(rows: &[&str], settings: &str, merged: &[&str]) -> Files {
    let range = |range: &&str| format!(r#"<mergeCell ref="{range}"/>"#);
    let merged = format!(
        "<mergeCells>{}</mergeCells>",
        String::from_iter(merged.iter().map(range))
    );
    file(
        "a.xlsx",
        workbook_with(&[("S", &sheet(rows))], settings, &merged),
    )
}

#[test]
fn a_formula_gives_its_saved_result_or_an_error() {
    let with =
        |formula: &str, settings| book(&["id|sum", "1|5", &format!("2|{formula}")], settings, &[]);
    let uncalculated = r#"<calcPr fullCalcOnLoad="1"/>"#;
    assert_eq!(with("<f>A3-2</f><v>0</v>", "").read()[2], "2|0");
    assert_eq!(with("<f>A3*2</f><v>4</v>", uncalculated).read()[2], "2|4");
    for files in [
        with("<f>A3*2</f>", ""),
        with("<f>A3*2</f><v></v>", ""),
        with("<f>A3*2</f><v>0</v>", uncalculated),
    ] {
        files.assert_refused(&["sheet S, row 3, column 2", "no saved result"]);
        assert_eq!(files.read_only(&[0]), ["1", "2"]);
        assert_eq!(
            files.with("ignore_columns", "SUM").read(),
            ["id BIGINT", "1", "2"]
        );
    }
    book(&["id", "1|<f>A2</f>"], "", &[]).assert_refused(&["row 2, column 2", "no saved result"]);
    book(&["id|<f>A2</f>", "1|2"], "", &[]).assert_refused(&["row 1, column 2", "no saved result"]);
}

#[test]
fn cells_merged_down_a_column_all_have_its_value() {
    let rows = [
        "Sales",
        "",
        "land|city|n",
        "FR|Paris|1",
        "|Lyon|2",
        "DE|Bonn|3",
    ];
    let files = book(&rows, "", &["A1:C1", "A4:A5", "A6:A1048576"]);
    assert_eq!(files.read()[1..], ["FR|Paris|1", "FR|Lyon|2", "DE|Bonn|3"]);
    assert_eq!(files.with("merged_cells", "first").read()[2], "∅|Lyon|2");
}

#[test]
fn cells_merged_across_columns_need_a_choice() {
    let files = || book(&["id|q1|q2", "1|5|6", "2|7", "3"], "", &["B3:C4"]);
    files().assert_refused(&[
        "row 4, column 2",
        "merged_cells = 'all' or merged_cells = 'first'",
    ]);
    assert_eq!(
        files().with("merged_cells", "all").read()[2..],
        ["2|7|7", "3|7|7"]
    );
    assert_eq!(
        files().with("merged_cells", "first").read()[2..],
        ["2|7|∅", "3|∅|∅"]
    );
}

#[test]
fn a_row_of_nulls_is_kept_and_a_gap_in_a_list_is_asked_about() {
    let nulls = book(&["a|b", "#N/A|#N/A", "-|-", "1|2"], "", &[]).with("null", "-");
    assert_eq!(nulls.read()[1..], ["∅|∅", "∅|∅", "1|2"]);
    let list = || book(&["n", "1", "", "2"], "", &[]);
    list().assert_refused(&["sheet S, row 3", "blank_rows = "]);
    assert_eq!(
        list().with("blank_rows", "keep").read()[1..],
        ["1", "∅", "2"]
    );
    assert_eq!(list().with("blank_rows", "skip").read()[1..], ["1", "2"]);
}

#[test]
fn a_sheet_of_one_column_is_passed_over_only_if_it_holds_no_rows() {
    let beside = |rows: &[&str]| {
        file(
            "a.xlsx",
            workbook(&[
                ("List", &sheet(rows)),
                ("Table", &sheet(&["id|name", "1|ann"])),
            ]),
        )
    };
    let table = [("id", ColumnType::Int32), ("name", ColumnType::String)];
    let notes = beside(&["Notes", "Exported on Monday"]).into_table(&table);
    assert_eq!(notes.read()[1..], ["1|ann"]);
    let (words, rows) = (
        sheet(&["Exported", "on Monday"]),
        sheet(&["id|name", "1|ann"]),
    );
    let named = file("a.xlsx", workbook(&[("Read me", &words), ("Table", &rows)]));
    assert_eq!(named.read()[1..], ["1|ann"]);
    assert!(notes.notes().contains("left out 'List'"));
    for files in [
        beside(&["name", "bob"]),
        beside(&["name", "bob"]).into_table(&table),
    ] {
        files.assert_refused(&["'List', 'Table'", "sheet = "]);
    }
}
