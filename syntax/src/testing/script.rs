//! Drives the statement splitter and the parser.

use crate::{StatementSplitter, mysql};

/// Must not panic, and must split a script alike however it arrives.
pub fn parse_script(text: &str) {
    let statements = split(&[text]);
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    assert_eq!(statements, split(&[first, second]));
    for statement in statements {
        let _ = crate::statement(&statement);
    }
    let redacted = crate::redact(text);
    assert!(text.starts_with(redacted.trim_end_matches(" <redacted>")));
    let quoting = mysql::Quoting::default();
    let outline = mysql::Outline::of(text.as_bytes(), quoting);
    let parameters = vec![mysql::Parameter::Text(text.into()); outline.parameters.min(8)];
    // With the checks off, more of the parser is reached.
    let checks = crate::Checks {
        skips_unique: true,
        skips_foreign_keys: true,
    };
    let _ = mysql::statement(
        &text.as_bytes()[..outline.length],
        quoting,
        checks,
        &parameters,
        1 << 20,
    );
}

fn split(pieces: &[&str]) -> Vec<String> {
    let mut splitter = StatementSplitter::new();
    pieces.iter().for_each(|piece| splitter.push(piece));
    let mut statements: Vec<_> = std::iter::from_fn(|| splitter.next_statement()).collect();
    statements.extend(splitter.finish());
    statements
}

#[cfg(test)]
mod tests {
    use upfuse_storage::testing::seeds;

    use super::parse_script;

    #[test]
    fn the_parser_survives_random_scripts() {
        const WORDS: &str = "SELECT|INSERT INTO t|VALUES|CREATE TABLE t|CAST|AS|OF|TIMESTAMP|FROM|SET|INT|\
                     CREATE USER|IDENTIFIED BY|GRANT ALL ON|*|TO|@|%|\
                     a|1|.|,|(|)|;|'|\"|`|\\|?|$$|/*|/*!|*/|--|#|\n|é";
        let words: Vec<_> = WORDS.split('|').collect();
        for seed in seeds(0..2000) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            let chosen: Vec<_> = (0..12).map(|_| *random.choice(&words).unwrap()).collect();
            parse_script(&chosen.join(" "));
        }
    }
}
