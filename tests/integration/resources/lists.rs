//! Long lists and chains, with NULLs on either side, against SQLite.

use super::{Twins, chain};
use crate::support::{Client, seeded_random, temporary_database};

#[test]
fn long_lists_and_chains_mean_what_their_terms_do() {
    let mut random = seeded_random(1);
    let (database, _folder) = temporary_database();
    let mut value = |range: i32, nulls: u32| match random.u32(..1000) < nulls {
        true => "NULL".to_owned(),
        false => random.i32(..range).rem_euclid(range).to_string(),
    };
    let rows = chain(300, ", ", |id| {
        format!(
            "({id}, {}, {}, {})",
            value(20, 100),
            value(20, 100),
            value(400, 100)
        )
    });
    let create = "CREATE TABLE t (id INT PRIMARY KEY, a INT, b SMALLINT, c BIGINT)";
    let insert = format!("INSERT INTO t VALUES {rows}");
    let mut twins = Twins::new(Client::of(&database), &[create, &insert]);
    for nulls in [0, 5, 100] {
        let mut fill = |count, separator, forms: &[&str]| {
            chain(count, separator, |n| {
                let small = forms[n % forms.len()].replace('$', &value(20, nulls));
                small
                    .replace('#', &value(20, nulls))
                    .replace('%', &value(400, nulls))
            })
        };
        for condition in [
            format!("c IN ({})", fill(200, ", ", &["%"])),
            format!("id NOT IN (a, 5000000000, {})", fill(200, ", ", &["%"])),
            format!("(a, b) IN ({})", fill(60, ", ", &["($, #)"])),
            format!(
                "(a, c, b) NOT IN ((b, id, a), {})",
                fill(60, ", ", &["($, %, #)"])
            ),
            fill(
                200,
                " OR ",
                &[
                    "(a = $ AND b = #)",
                    "(# = b AND a = $)",
                    "c = %",
                    "(c = % AND a IS NULL)",
                ],
            ),
            fill(100, " AND ", &["(a <> $ OR b <> #)", "c <> %"]),
            fill(
                150,
                " OR ",
                &[
                    "(id BETWEEN % AND % + 1 AND a > $)",
                    "(c = % AND b < #)",
                    "(id = % AND a <= $)",
                ],
            ),
            fill(
                150,
                " OR ",
                &[
                    "(id > % AND id < 9 AND a > $)",
                    "(c = % AND a < # AND b > $)",
                ],
            ),
            fill(150, " AND ", &["(id < % OR id > %)"]),
            fill(40, " OR ", &["abs(c - 3) = %"]),
        ] {
            let answer = format!("CASE ({condition}) WHEN true THEN 1 WHEN false THEN 0 END");
            twins.compare(&format!("SELECT id, {answer} FROM t ORDER BY id"));
            twins.compare(&format!("SELECT id FROM t WHERE {condition} ORDER BY id"));
        }
    }
}
