//! Functions of numbers. Integers and decimals are rounded exactly; the rest works on doubles.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, cast, lit};

use super::Typing;
use super::arguments::{arguments, constant_integer};
use super::typing::Function;
use crate::error::{Result, unsupported};
use crate::functions::math::{self, Direction, Undefined};
use crate::functions::{MAX_DIGITS, digits_of};

pub(super) const FUNCTIONS: &[Function] = &[
    (&["ceil", "floor"], 1..=1, round),
    (&["round", "trunc"], 1..=2, round),
    (&["abs"], 1..=1, abs),
    (&["sign"], 1..=1, |typing, _, args| {
        Ok(math::sign().call(doubles(typing, args)?))
    }),
    (&["sqrt", "exp", "ln", "log2", "log10"], 1..=1, real),
    (&["asin", "acos", "cot", "degrees"], 1..=1, real),
    (&["sin", "cos", "tan", "acosh", "atanh"], 1..=1, real),
    (&["log", "atan"], 1..=2, real),
    (&["power"], 2..=2, real),
    (&["cbrt", "radians", "signum"], 1..=1, of_doubles),
    (&["sinh", "cosh", "tanh", "asinh"], 1..=1, of_doubles),
    (&["isnan", "iszero"], 1..=1, of_doubles),
    (&["atan2", "nanvl"], 2..=2, of_doubles),
    (&["factorial"], 1..=1, of_integers),
    (&["gcd", "lcm"], 2..=2, of_integers),
    (&["random"], 0..=1, |typing, name, args| match args.len() {
        0 => typing.builtin(name, args),
        _ => Err(unsupported(
            "random numbers take no seed; for an order that repeats, write md5(concat(seed, id))",
        )),
    }),
];

fn doubles(typing: &Typing, args: Vec<Expr>) -> Result<Vec<Expr>> {
    args.into_iter().map(|arg| typing.double(arg)).collect()
}

fn of_doubles(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    typing.builtin(name, doubles(typing, args)?)
}

fn of_integers(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    typing.builtin(name, arguments(typing, name, "i", args)?)
}

/// Outside its domain a function gives NaN or an infinity in DuckDB, and NULL or an error in MySQL.
/// Embedded, `sqrt` and `power` fail there, as DataFusion's do.
fn real(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let is_mysql = typing.is_mysql();
    let compute: fn(f64, f64) -> f64 = match (name, args.len()) {
        ("sqrt", _) => |x, _| x.sqrt(),
        ("exp", _) => |x, _| x.exp(),
        ("power", _) => f64::powf,
        ("log", 2) if is_mysql => |base, x| {
            if base > 0.0 {
                x.ln() / base.ln()
            } else {
                f64::NAN
            }
        },
        ("log", 2) => |base, x| x.log10() / base.log10(),
        ("log", _) if is_mysql => |x, _| x.ln(),
        ("log" | "log10", _) => |x, _| x.log10(),
        ("ln", _) => |x, _| x.ln(),
        ("log2", _) => |x, _| x.log2(),
        ("sin", _) => |x, _| x.sin(),
        ("cos", _) => |x, _| x.cos(),
        ("tan", _) => |x, _| x.tan(),
        ("cot", _) => |x, _| x.tan().recip(),
        ("asin", _) => |x, _| x.asin(),
        ("acos", _) => |x, _| x.acos(),
        ("atan", 1) => |x, _| x.atan(),
        ("atan", _) => f64::atan2,
        ("acosh", _) => |x, _| x.acosh(),
        ("atanh", _) => |x, _| x.atanh(),
        _ => |x, _| x.to_degrees(),
    };
    let undefined = match name {
        "sqrt" | "power" if !is_mysql => Undefined::Error,
        _ if !is_mysql => Undefined::Ieee,
        "acosh" | "atanh" => Undefined::Ieee,
        "exp" | "power" | "cot" | "degrees" => Undefined::Error,
        _ => Undefined::Null,
    };
    Ok(math::real(name, undefined, compute).call(doubles(typing, args)?))
}

fn abs(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let number = typing.number(args.remove(0))?;
    match typing.type_of(&number)? {
        found if found.is_unsigned_integer() => Ok(number),
        found if found.is_integer() => Ok(math::abs().call(vec![number])),
        DataType::Float32 if typing.is_mysql() => of_doubles(typing, name, vec![number]),
        _ => typing.builtin(name, vec![number]),
    }
}

/// Halves go away from zero, except that MySQL takes those of a float to the even neighbour.
fn round(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let number = typing.number(args.remove(0))?;
    let places = typing.integer(args.pop().unwrap_or(lit(0_i64)))?;
    let found = typing.type_of(&number)?;
    let direction = match name {
        "ceil" => Direction::Up,
        "floor" => Direction::Down,
        "trunc" => Direction::ToZero,
        _ if typing.is_mysql() && found.is_floating() => Direction::HalfEven,
        _ => Direction::HalfAway,
    };
    if found.is_floating() {
        let rounded = math::round_double(direction).call(vec![typing.double(number)?, places]);
        return Ok(match found {
            DataType::Float32 if !typing.is_mysql() => cast(rounded, found),
            _ => rounded,
        });
    }
    let known = constant_integer(typing, &places);
    let (whole, from) = digits_of(&found);
    if found.is_integer() && known.is_some_and(|places| places >= 0) {
        return Ok(number);
    }
    // Places that differ by row cannot change the type. One more digit holds a carry.
    let scale = known.map_or(from, |places| places.clamp(0, from.into()) as u8);
    let precision = (whole + 1 + scale).min(MAX_DIGITS);
    let exact = DataType::Decimal128((whole + from).clamp(1, MAX_DIGITS), from as i8);
    let kernel = math::round_exact(direction, from as i8, precision, scale as i8);
    let rounded = kernel.call(vec![typing.convert(number, &exact)?, places]);
    let is_whole = typing.is_mysql() && matches!(name, "ceil" | "floor") && precision <= 18;
    match found {
        DataType::UInt64 => typing.convert(rounded, &found),
        _ if found.is_integer() || is_whole => typing.integer(rounded),
        _ => Ok(rounded),
    }
}
