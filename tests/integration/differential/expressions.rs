//! Random expressions that mean the same to both engines.

use fastrand::Rng;

/// Keys and values are below this, so that they often meet.
pub const RANGE: i64 = 40;

pub fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

pub fn text(rng: &mut Rng) -> String {
    let texts = [
        "''",
        "'a'",
        "'ab'",
        "'a text of more than twelve bytes'",
        "'é'",
    ];
    (*pick(rng, &texts)).to_owned()
}

/// The columns in scope, with their qualifiers.
#[derive(Clone, Default)]
pub struct Scope {
    pub numbers: Vec<String>,
    pub texts: Vec<String>,
}

impl Scope {
    pub fn and(&self, other: &Self) -> Self {
        Self {
            numbers: [&self.numbers[..], &other.numbers].concat(),
            texts: [&self.texts[..], &other.texts].concat(),
        }
    }

    pub fn number(&self, rng: &mut Rng, depth: u32) -> String {
        let column = pick(rng, &self.numbers).clone();
        match rng.u32(..if depth == 0 { 3 } else { 8 }) {
            0 => rng.i64(-2..RANGE).to_string(),
            1 | 2 => column,
            3 | 4 => {
                let operator = *pick(rng, &["+", "-", "*"]);
                format!(
                    "({column} {operator} {}) % {RANGE}",
                    self.number(rng, depth - 1)
                )
            }
            5 => format!("coalesce({column}, {})", self.number(rng, depth - 1)),
            6 => format!("CASE WHEN {} THEN {column} END", self.comparison(rng)),
            _ => {
                let aggregate = *pick(rng, &["max(u.v)", "count(*)", "min(u.id)"]);
                format!("(SELECT {aggregate} FROM u WHERE u.id = {column})")
            }
        }
    }

    pub fn text(&self, rng: &mut Rng) -> String {
        if rng.bool() {
            text(rng)
        } else {
            pick(rng, &self.texts).clone()
        }
    }

    pub fn comparison(&self, rng: &mut Rng) -> String {
        let column = pick(rng, &self.numbers).clone();
        let operator = *pick(rng, &["=", "<>", "<", "<=", ">", ">="]);
        let [first, second, third] = [(); 3].map(|()| rng.i64(0..RANGE));
        match rng.u32(..7) {
            0 => format!("{column} IS {}NULL", pick(rng, &["", "NOT "])),
            1 => format!("{column} IN ({first}, {second}, {third})"),
            2 => format!("{column} BETWEEN {first} AND {}", first + second / 2),
            3 => format!("{} {operator} {}", pick(rng, &self.texts), self.text(rng)),
            4 => format!("{column} % 3 = {}", first % 3),
            _ => format!("{column} {operator} {}", self.number(rng, 0)),
        }
    }

    pub fn condition(&self, rng: &mut Rng, depth: u32) -> String {
        let (column, text) = (
            pick(rng, &self.numbers).clone(),
            pick(rng, &self.texts).clone(),
        );
        let (not, limit) = (*pick(rng, &["", "", "NOT "]), rng.i64(0..RANGE));
        match rng.u32(..if depth == 0 { 9 } else { 14 }) {
            0..5 => self.comparison(rng),
            5 => format!("{column} {not}IN (SELECT u.id FROM u WHERE u.v > {limit})"),
            6 => format!("{not}EXISTS (SELECT 1 FROM u WHERE u.id = {column} AND u.v < {limit})"),
            7 => format!("{column} > (SELECT max(u.v) FROM u WHERE u.id < {limit})"),
            8 => format!("{not}EXISTS (SELECT 1 FROM u WHERE u.id = {column} AND u.tag = {text})"),
            _ => {
                let [left, right] = [(); 2].map(|()| self.condition(rng, depth - 1));
                format!("{not}({left} {} {right})", pick(rng, &["AND", "OR"]))
            }
        }
    }
}
