//! What the parser imports from the module around it.

#[allow(dead_code, unused_imports, reason = "nothing here runs the statements")]
#[path = "../../src/sql/parse/mod.rs"]
mod parse;

pub use sqlparser;

mod error {
    use sqlparser::parser::ParserError;
    use upfuse_storage::{Error, ErrorKind};

    pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

    #[derive(Debug)]
    pub(crate) struct Failure(pub Error);

    pub(crate) fn invalid(message: impl Into<String>) -> Failure {
        Failure(Error::new(ErrorKind::Invalid, message))
    }

    pub(crate) use invalid as unsupported;

    impl From<ParserError> for Failure {
        fn from(error: ParserError) -> Self {
            invalid(error.to_string())
        }
    }

    impl From<Failure> for Error {
        fn from(failure: Failure) -> Self {
            failure.0
        }
    }
}

/// Must not panic, and must split a script alike however it arrives.
pub fn parse_script(text: &str) {
    let statements = split(&[text]);
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    assert_eq!(statements, split(&[first, second]));
    for statement in statements {
        let _ = parse::statement(&statement);
    }
    let quoting = parse::mysql::Quoting::default();
    let outline = parse::mysql::Outline::of(text.as_bytes(), quoting);
    let parameters = vec![parse::mysql::Parameter::Text(text.into()); outline.parameters.min(8)];
    let _ = parse::mysql::statement(&text.as_bytes()[..outline.length], quoting, &parameters, 1 << 20);
}

fn split(pieces: &[&str]) -> Vec<String> {
    let mut splitter = parse::StatementSplitter::new();
    pieces.iter().for_each(|piece| splitter.push(piece));
    let mut statements: Vec<_> = std::iter::from_fn(|| splitter.next_statement()).collect();
    statements.extend(splitter.finish());
    statements
}
