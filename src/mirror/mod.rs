//! A live, exact copy of a MySQL database or a PostgreSQL schema.

mod apply;
mod mysql;
mod postgres;
mod source;
