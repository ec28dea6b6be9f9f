//! Who a session is, and what that user may do.
//!
//! A [`Login`] lasts as long as a connection. Before each statement it gives the [`Rights`] that the
//! newest commit has for its user. `statements::authorize` holds the statement against them, and
//! the binder each name that a query reads.

mod login;
mod password;
mod rights;

pub use self::login::Login;
pub use self::password::{Method, PasswordHash, Verifier};
pub use self::rights::{ROOT, Rights};
pub(crate) use self::rights::{denied, shown_scope};
