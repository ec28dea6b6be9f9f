//! Our join, the order of joins, and groupings that are computed once.

use fastrand::Rng;
use upfuse_storage::testing::seeds;

use super::Pair;

/// With their rows. A query of the last runs on several threads.
const TABLES: [(&str, u32); 4] = [("a", 12), ("b", 90), ("c", 400), ("d", 10_000)];
/// A join is made to give no more rows than about this.
const MAX_ROWS: u32 = 30_000;

fn pair_with_tables(rng: &mut Rng) -> Pair {
    let mut pair = Pair::new();
    for (name, rows) in TABLES {
        pair.add_table(name, rows, rng);
    }
    pair.on.run("SET max_threads = 3");
    pair
}

/// Writes a random query whose relations are called t0, t1 and so on.
struct Generator<'a> {
    rng: &'a mut Rng,
    aliases: usize,
}

impl Generator<'_> {
    fn one_of<const N: usize>(&mut self, choices: [String; N]) -> String {
        self.rng.choice(choices).unwrap()
    }

    fn filter(&mut self, t: &str) -> String {
        let number = self.rng.u32(..100);
        self.one_of([
            format!("{t}.id < {number} * 4"),
            format!("{t}.few IN (1, 2, 3)"),
            format!("{t}.few IS NULL"),
            format!("({t}.tag <> 'paid' OR {t}.flag)"),
            format!("coalesce({t}.late, 1) < 3"),
            format!("{t}.many % 3 = 0"),
            format!("{t}.day > DATE '1969-11-01' + {number}"),
        ])
    }

    /// Its text with an alias, that alias, and at most how many rows it has.
    fn relation(&mut self) -> (String, String, u32) {
        let (table, rows) = self.rng.choice(TABLES).unwrap();
        let alias = format!("t{}", self.aliases);
        self.aliases += 1;
        let (filter, small) = (self.filter(table), TABLES[self.rng.usize(..3)].0);
        let others = "few, many, price, ratio, tag, note, day, flag, late";
        let greatest = others
            .split(", ")
            .map(|name| format!("max({name}) AS {name}"));
        let greatest = greatest.collect::<Vec<_>>().join(", ");
        let text = match self.rng.u8(..16) {
            0 => format!("(SELECT * FROM {table} WHERE {filter})"),
            1 => format!("(SELECT id // 2 AS id, {greatest} FROM {table} GROUP BY 1)"),
            2 => format!("(SELECT id, {greatest} FROM {table} GROUP BY id)"),
            3 => format!(
                "(SELECT * FROM {table} ORDER BY id DESC LIMIT {})",
                rows / 2
            ),
            4 => format!("(SELECT {table}.* FROM {table} JOIN {small} AS s ON {table}.few = s.id)"),
            5 => format!("(SELECT {table}.* FROM {small} AS s RIGHT JOIN {table} USING (id))"),
            6 => format!("(SELECT * FROM {table} WHERE {filter} UNION ALL SELECT * FROM a)"),
            _ => table.to_owned(),
        };
        (format!("{text} AS {alias}"), alias, rows)
    }

    /// A condition between two relations, and about how many pairs of rows share one that meets it.
    fn key(&mut self, x: &str, y: &str, rows: u32) -> (String, u32) {
        let keys = [
            (format!("{x}.id = {y}.id"), rows),
            (format!("{x}.id = {y}.id"), rows),
            (format!("{x}.few = {y}.id"), rows),
            (format!("{x}.many = {y}.id"), rows),
            (format!("{x}.id = {y}.many"), rows),
            (format!("{x}.id + 1 = {y}.id"), rows),
            (format!("{x}.id * 1000000007 = {y}.id * 1000000007"), rows),
            (format!("{x}.id = {y}.id AND {x}.id = {y}.late"), rows),
            (format!("{x}.note = {y}.note"), rows / 2),
            (format!("{x}.price = {y}.price"), rows / 2),
            (format!("{x}.day = {y}.day"), 200),
            (format!("{x}.ratio = {y}.ratio"), 50),
            (format!("{x}.few = {y}.few AND {x}.tag = {y}.tag"), 40),
            (format!("{x}.few = {y}.late AND {x}.flag = {y}.flag"), 8),
            (format!("{x}.few IS NOT DISTINCT FROM {y}.few"), 9),
            (format!("{x}.few = {y}.few"), 9),
            (format!("{x}.few > {y}.few + 3"), 1),
        ];
        self.rng.choice(keys).unwrap()
    }

    /// Joins a relation of `rows` rows to `size` rows, which is updated.
    fn condition(&mut self, earlier: &[String], y: &str, rows: u32, size: &mut u32) -> String {
        let mut terms = Vec::new();
        loop {
            let x = self.rng.choice(earlier).unwrap();
            let (key, spread) = self.key(x, y, rows);
            let joined = size.saturating_mul(rows.div_ceil(spread));
            if joined <= MAX_ROWS || spread == rows {
                *size = joined.max(rows);
                terms.push(key);
                break;
            }
        }
        let x = self.rng.choice(earlier).unwrap();
        match self.rng.u8(..10) {
            0 => terms.push(format!("{x}.many < {y}.many")),
            1 => terms.push(self.filter(y)),
            2 => terms.push(self.filter(x)),
            3 => terms.push(format!("({} OR {})", self.filter(x), self.filter(y))),
            4 => terms.push(format!("{x}.flag = {y}.flag")),
            _ => {}
        }
        terms.join(" AND ")
    }

    fn subquery(&mut self, outer: &[String], mut size: u32) -> String {
        let (relation, y, rows) = self.relation();
        let on = self.condition(outer, &y, rows, &mut size);
        let x = self.rng.choice(outer).unwrap();
        let (filter, other) = (self.filter(&y), self.filter(x));
        self.one_of([
            format!("EXISTS (SELECT 1 FROM {relation} WHERE {on})"),
            format!("NOT EXISTS (SELECT 1 FROM {relation} WHERE {on})"),
            format!("(EXISTS (SELECT 1 FROM {relation} WHERE {on}) OR {other})"),
            format!("{x}.many IN (SELECT {y}.id FROM {relation} WHERE {filter})"),
            format!("{x}.few NOT IN (SELECT {y}.late FROM {relation} WHERE {y}.late < 3)"),
            format!("{x}.many < (SELECT max({y}.many) FROM {relation} WHERE {y}.day = {x}.day)"),
            format!("{x}.late > (SELECT count(*) FROM {relation} WHERE {y}.many = {x}.id)"),
        ])
    }

    fn query(&mut self, joins: usize) -> String {
        let (mut from, first, mut size) = self.relation();
        let (mut aliases, mut filters) = (vec![first], vec!["true".to_owned()]);
        for _ in 0..joins {
            let kinds = ["", "", "", "", "LEFT", "LEFT", "LEFT", "RIGHT", "FULL"];
            let kind = self.rng.choice(kinds).unwrap();
            let (relation, alias, rows) = self.relation();
            let on = self.condition(&aliases, &alias, rows, &mut size);
            from += &format!(" {kind} JOIN {relation} ON {on}");
            aliases.push(alias);
        }
        for _ in 0..self.rng.u8(..3) {
            let (x, y) = (self.rng.choice(&aliases), self.rng.choice(&aliases));
            let (x, y) = (x.unwrap(), y.unwrap());
            filters.push(match self.rng.u8(..5) {
                0 => self.filter(x),
                1 => format!("({x}.few <= {y}.late OR {y}.id IS NULL)"),
                _ => self.subquery(&aliases, size),
            });
        }
        let (x, y) = (&aliases[0], self.rng.choice(&aliases).unwrap());
        let sums = aliases
            .iter()
            .map(|t| format!("sum({t}.id), count({t}.note)"));
        let sums = sums.collect::<Vec<_>>().join(", ");
        let rest = format!("FROM {from} WHERE {}", filters.join(" AND "));
        self.one_of([
            format!("SELECT count(*) {rest}"),
            format!("SELECT {y}.tag, count(*), {sums} {rest} GROUP BY 1"),
            format!("SELECT {x}.few, count(*), {sums} {rest} GROUP BY 1"),
            format!("SELECT {y}.id, {x}.many, {y}.note {rest} ORDER BY 1, 2, 3 LIMIT 50"),
            format!("SELECT {y}.few, {x}.tag {rest} INTERSECT SELECT few, tag FROM b"),
            format!("SELECT late, tag FROM c EXCEPT ALL SELECT {y}.late, {x}.tag {rest}"),
        ])
    }
}

#[test]
fn random_joins_give_the_same_rows() {
    const QUERIES: usize = 50;
    for seed in seeds(0..1) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut pair = pair_with_tables(&mut rng);
        let mut with_rows = 0;
        for _ in 0..QUERIES {
            let joins = rng.usize(..5);
            let rng = &mut rng;
            let rows = pair.same(&Generator { rng, aliases: 0 }.query(joins));
            with_rows += usize::from(!rows.is_empty() && rows != ["0"]);
        }
        assert!(with_rows > QUERIES / 3, "only {with_rows} gave rows");
    }
}

#[test]
fn more_relations_than_one_search_takes_give_the_same_rows() {
    let (mut pair, mut rng) = (Pair::new(), Rng::with_seed(seeds(0..1).start));
    pair.add_table("t", 60, &mut rng);
    for count in [7, 35] {
        let mut from = "t AS t0".to_owned();
        for own in 1..count {
            let (kind, other) = (["", "", "LEFT"][rng.usize(..3)], rng.usize(..own));
            from += &format!(" {kind} JOIN t AS t{own} ON t{own}.id = t{other}.id");
        }
        let last = count - 1;
        let half = format!("(SELECT t0.id, t{last}.note FROM {from})");
        let rows = pair.same(&format!(
            "SELECT * FROM {half} AS x JOIN {half} AS y USING (id)"
        ));
        assert!(rows.len() > 20);
    }
}
