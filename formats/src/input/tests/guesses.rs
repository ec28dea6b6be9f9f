//! No guess at a file's layout drops a row.

use upfuse_storage::ColumnType;
use upfuse_storage::testing::seeds;

use super::csv;

const PEOPLE: [(&str, ColumnType); 2] = [("id", ColumnType::Int32), ("name", ColumnType::String)];

#[test]
fn a_delimiter_within_a_list_makes_no_header() {
    assert_eq!(
        csv("tag\nplain\nleft;right\n").read(),
        ["tag STRING", "plain", "left;right"]
    );
    let text = "tag\nplain\nleft;right\nup;down\n";
    csv(text).assert_refused(&["a.csv, line 3", "skip_rows = '0' or skip_rows = '2'"]);
    let whole = ["tag STRING", "plain", "left;right", "up;down"];
    assert_eq!(csv(text).with("skip_rows", "0").read(), whole);
    let table = [("tag", ColumnType::String)];
    assert_eq!(csv(text).into_table(&table).read(), whole);
    assert_eq!(csv(text).with("skip_rows", "2").read()[1..], ["up|down"]);
    csv("name\nSmith, Ann\nJones, Bob\n").assert_refused(&["line 2", "skip_rows = "]);
}

#[test]
fn a_header_with_few_names_is_no_title() {
    assert_eq!(
        csv("name,,\nann,1,2\nbob,3,4\n").read()[1..],
        ["ann|1|2", "bob|3|4"]
    );
    assert_eq!(csv("name,,\nann,a,b\n").read()[1..], ["ann|a|b"]);
    for rows in [
        "ann,a,b\nbob,c,d\n",
        "ann,1990,2001\nbob,1985,2003\n",
        "ann,NA,x\nbob,1,2\ncy,3,4\n",
        "ann,x,y\nbob,z,1\n",
    ] {
        csv(format!("name,,\n{rows}"))
            .assert_refused(&["line 2", "skip_rows = '0' or skip_rows = '1'"]);
    }
}

#[test]
fn a_title_is_skipped_when_the_header_shows_itself() {
    for text in [
        "Prices,,\nitem,net,gross\nnail,1,2\nbolt,3,4\n",
        "Prices\n\nitem,2023,2024\nnail,1,2\nbolt,3,4\n",
    ] {
        assert_eq!(csv(text).read()[1..], ["nail|1|2", "bolt|3|4"]);
        assert!(csv(text).notes().contains("took this as the header"));
    }
}

#[test]
fn a_title_above_a_list_is_asked_about() {
    for title in ["Report\n\"\"", "# Exported today\n# by Ann"] {
        let files = csv(format!("{title}\nid\n1\n2\n"));
        files.assert_refused(&["line 3", "skip_rows = '2'"]);
        assert_eq!(files.with("skip_rows", "2").read(), ["id BIGINT", "1", "2"]);
    }
}

#[test]
fn rows_that_were_sorted_above_the_header_are_no_title() {
    let sorted = csv("1,ann\n2,bob\nid,name\n3,cy\n").into_table(&PEOPLE);
    sorted.assert_refused(&["line 3", "skip_rows = "]);
    let words = [("tag", ColumnType::String)];
    csv("plain\ntag\nwide\n")
        .into_table(&words)
        .assert_refused(&["line 2", "skip_rows = "]);
}

#[test]
fn a_first_row_like_the_others_is_not_taken_for_the_header() {
    for text in [
        "apple,1,2\npear,3,4\n",
        "apple,1\n",
        "2024-01-31,apple\n2024-02-01,pear\n",
        "ann,true\nbob,false\n",
        "ann,1990\nbob,1985\n",
        "ann,$5\nbob,$7\n",
    ] {
        csv(text).assert_refused(&["looks like a value", "header = 'no' or header = 'yes'"]);
        assert_eq!(
            csv(text).with("header", "no").read().len(),
            text.lines().count() + 1
        );
    }
    for text in [
        "land,2019,2020\nFR,1.5,2\n",
        "id,2020\n1,5\n",
        "land,1/22/20\nFR,5\n",
        "No,name\n1,ann\n",
    ] {
        assert_eq!(csv(text).read().len(), 2, "{text}");
    }
}

#[test]
fn a_blank_line_in_a_list_may_be_a_null() {
    let list = || csv("n\r\n1\r\n\r\n2\r\n");
    list().assert_refused(&[
        "a.csv, line 3",
        "blank_rows = 'keep' or blank_rows = 'skip'",
    ]);
    assert_eq!(
        list().with("blank_rows", "keep").read()[1..],
        ["1", "∅", "2"]
    );
    assert_eq!(list().with("blank_rows", "skip").read()[1..], ["1", "2"]);
    assert_eq!(csv("n\n1\n\n\n").read()[1..], ["1"]);

    let table = || csv("a,b\n1,2\n,\n\n3,4\n");
    assert!(table().notes().contains("skipped 1 row without values"));
    assert_eq!(
        table().with("blank_rows", "keep").read()[1..],
        ["1|2", "∅|∅", "3|4"]
    );
}

#[test]
fn a_chunk_does_not_end_between_the_halves_of_a_line_break() {
    // The first chunk ends 4 MB after the header, which here is just after a CR.
    let line = format!("{}\r\n", "x".repeat(1022));
    let files = csv(format!("n\r\nx{}", line.repeat(4100)));
    assert_eq!(files.open().unwrap().row_count(), Some(4100));
}

#[test]
fn words_under_a_header_are_all_read_or_refused() {
    const WORDS: [&str; 8] = ["ann", "b c", "x;y", "p;q;r", "u|v", "s\tt", "NA", ""];
    for seed in seeds(0..300) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (width, rows) = (random.usize(1..4), random.usize(1..6));
        let name = |index| {
            if index == 0 || random.bool() {
                format!("h{index}")
            } else {
                String::new()
            }
        };
        let mut lines = vec![Vec::from_iter((0..width).map(name)).join(",")];
        for _ in 0..rows {
            let word = |index| WORDS[random.usize(..WORDS.len() - usize::from(index == 0))];
            lines.push(Vec::from_iter((0..width).map(word)).join(","));
        }
        let text = lines.join("\n");
        if let Ok(input) = csv(&text).open() {
            assert_eq!(input.row_count(), Some(rows as u64), "seed {seed}:\n{text}");
        }
    }
}
