//! Kernels for regular expressions. Each takes `(text, pattern, flags, ...)`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::DataType::{self, Boolean, Int64, Utf8View};
use datafusion::logical_expr::ScalarUDF;
use regex::{CaptureLocations, Regex, RegexBuilder};

use super::operands::{
    NoValue, Operand, Operands, Row, check_size, kernel, nullable, refuse, variant,
};
use super::strings::{length, offset};
use crate::error::{Result, invalid};

/// How many compiled patterns are kept while a column of them is read.
const KEPT: usize = 32;
/// MySQL's classes hold all of Unicode, where the `regex` crate's hold ASCII.
const CLASSES: &[(&str, &str)] = &[
    ("[:alnum:]", r"[\p{Alphabetic}\d]"),
    ("[:alpha:]", r"[\p{Alphabetic}]"),
    ("[:blank:]", r"[\p{Zs}\t]"),
    ("[:digit:]", r"[\d]"),
    ("[:lower:]", r"[\p{Lowercase}]"),
    ("[:punct:]", r"[\p{P}]"),
    ("[:space:]", r"[\s]"),
    ("[:upper:]", r"[\p{Uppercase}]"),
    ("[:word:]", r"[\w]"),
];

/// A pattern of MySQL in the syntax of the `regex` crate, with `end` for each `$`.
fn from_mysql(mut pattern: &str, end: &str) -> String {
    let (mut ours, mut depth) = (String::new(), 0_usize);
    while let Some(next) = pattern.chars().next() {
        let class = CLASSES.iter().find(|(name, _)| pattern.starts_with(name));
        let (taken, rest) = pattern.split_at(match class {
            Some((name, _)) => name.len(),
            None => offset(pattern, if next == '\\' { 2 } else { 1 }),
        });
        match taken {
            "[" => depth += 1,
            "]" => depth = depth.saturating_sub(1),
            _ => {}
        }
        ours.push_str(match (class, taken) {
            (Some((_, class)), _) => class,
            (_, "$") if depth == 0 => end,
            // The crate reads these as the ends of a word.
            (_, r"\<" | r"\>") => &taken[1..],
            _ => taken,
        });
        pattern = rest;
    }
    ours
}

/// Fails if the pattern or the flags are wrong.
pub(crate) fn compile(pattern: &str, flags: &str, is_mysql: bool) -> Result<Regex> {
    let mut builder = match !is_mysql && flags.contains('l') {
        true => RegexBuilder::new(&regex::escape(pattern)),
        false => RegexBuilder::new(pattern),
    };
    builder.crlf(is_mysql);
    for flag in flags.chars() {
        match (flag, is_mysql) {
            ('c' | 'i', _) => builder.case_insensitive(flag == 'i'),
            ('m', _) => builder.multi_line(true),
            ('n', true) | ('s', false) => builder.dot_matches_new_line(true),
            ('u', true) | ('R', false) => builder.crlf(flag == 'R'),
            ('U', false) => builder.swap_greed(true),
            ('x', false) => builder.ignore_whitespace(true),
            ('g' | 'l', false) => continue,
            (_, true) => return Err(invalid(format!("{flag} is not one of the flags cimnu"))),
            _ => return Err(invalid(format!("{flag} is not one of the flags cgilmsxRU"))),
        };
    }
    builder.build().map_err(|error| {
        let report = error.to_string();
        let cause = report.lines().last().unwrap_or_default();
        invalid(format!(
            "the regular expression is not valid: {}",
            cause.trim_start_matches("error: ")
        ))
    })
}

struct Compiled {
    pattern: String,
    flags: String,
    regex: Regex,
    groups: CaptureLocations,
    /// MySQL's `$` also matches before a last line break. The crate can only do so before every one.
    has_line_ends: bool,
}

/// The patterns of one batch.
struct Patterns {
    is_mysql: bool,
    /// Whether only the presence of a match matters, and not its extent.
    is_test: bool,
    kept: Vec<Compiled>,
}

impl Patterns {
    fn new(is_mysql: bool, is_test: bool) -> Self {
        Self {
            is_mysql,
            is_test,
            kept: Vec::new(),
        }
    }

    fn get(&mut self, text: &str, pattern: &str, flags: &str) -> Row<&mut Compiled> {
        if self.is_mysql && pattern.is_empty() {
            return refuse("the regular expression is empty");
        }
        let has_line_ends = self.is_mysql
            && text.ends_with('\n')
            && !flags.contains('m')
            && from_mysql(pattern, "") != from_mysql(pattern, "$");
        if has_line_ends && !self.is_test && text.lines().nth(1).is_some() {
            return refuse(
                r"$ is not supported on lines that end with a break; write \z, or the flag m",
            );
        }
        let found = self.kept.iter().position(|kept| {
            kept.pattern == pattern && kept.flags == flags && kept.has_line_ends == has_line_ends
        });
        if let Some(index) = found {
            return Ok(&mut self.kept[index]);
        }
        let end = match (has_line_ends, self.is_test) {
            (false, _) => "$",
            (true, false) => "(?m:$)",
            (true, true) => r"(?:(?:\r?\n)?$)",
        };
        let regex = match self.is_mysql {
            true => compile(&from_mysql(pattern, end), flags, true)?,
            false => compile(pattern, flags, false)?,
        };
        self.kept.truncate(KEPT - 1);
        let compiled = Compiled {
            pattern: pattern.to_owned(),
            flags: flags.to_owned(),
            groups: regex.capture_locations(),
            regex,
            has_line_ends,
        };
        self.kept.insert(0, compiled);
        Ok(&mut self.kept[0])
    }
}

/// Reads the first three arguments, and gives a row's text with its pattern.
struct Search {
    operands: [Operand<StringViewArray>; 3],
    patterns: Patterns,
}

impl Search {
    fn new(args: &Operands, is_mysql: bool, is_test: bool) -> Result<Self> {
        Ok(Self {
            operands: [args.text(0)?, args.text(1)?, args.text(2)?],
            patterns: Patterns::new(is_mysql, is_test),
        })
    }

    fn at(&mut self, row: usize) -> Row<(&str, &mut Compiled)> {
        let [texts, patterns, flags] = &self.operands;
        // A wrong pattern is an error whatever the text is.
        let (text, pattern) = (nullable(texts.at(row))?, patterns.at(row)?);
        let compiled = self
            .patterns
            .get(text.unwrap_or(""), pattern, flags.at(row)?)?;
        Ok((text.ok_or(NoValue::Null)?, compiled))
    }
}

/// Where the search goes on after a match.
fn after(text: &str, found: &Range<usize>) -> Option<usize> {
    match found.is_empty() {
        true => (text[found.end..].chars().next()).map(|next| found.end + next.len_utf8()),
        false => Some(found.end),
    }
}

/// The matches from byte `start` on, with an empty one straight after another, as in MySQL.
fn matches(regex: &Regex, text: &str, start: usize) -> impl Iterator<Item = Range<usize>> {
    let mut next = Some(start);
    std::iter::from_fn(move || {
        let found = regex.find_at(text, next?)?.range();
        next = after(text, &found);
        Some(found)
    })
}

fn start_of(text: &str, position: i64) -> Row<usize> {
    match position {
        1 => Ok(0),
        2.. if position - 1 <= length(text) => Ok(offset(text, position - 1)),
        _ => refuse(format!("position {position} is outside the text")),
    }
}

/// How many matches come before an occurrence.
fn before(occurrence: i64) -> usize {
    usize::try_from(occurrence.max(1) - 1).unwrap_or(usize::MAX)
}

pub(crate) fn is_match(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("regexp_like", is_mysql), Boolean, move |args| {
        let mut search = Search::new(args, is_mysql, true)?;
        args.to_booleans(|row| {
            let (text, compiled) = search.at(row)?;
            Ok(compiled.regex.is_match(text))
        })
    })
}

/// `(..., position, occurrence)`: the match, or NULL.
pub(crate) fn substring(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("regexp_substr", is_mysql), Utf8View, move |args| {
        let mut search = Search::new(args, is_mysql, false)?;
        let (positions, occurrences) = (args.integer(3)?, args.integer(4)?);
        args.to_texts(|row, out| {
            let (text, compiled) = search.at(row)?;
            let skipped = before(occurrences.at(row)?);
            let mut found = matches(&compiled.regex, text, start_of(text, positions.at(row)?)?);
            out.push_str(&text[found.nth(skipped).ok_or(NoValue::Null)?]);
            Ok(())
        })
    })
}

/// `(..., position, occurrence, side)`: where the match starts, or with side 1 ends; else 0.
pub(crate) fn mysql_position() -> Arc<ScalarUDF> {
    kernel(&variant("regexp_instr", true), Int64, |args| {
        let mut search = Search::new(args, true, false)?;
        let (positions, occurrences) = (args.integer(3)?, args.integer(4)?);
        let sides = args.integer(5)?;
        args.to_integers(|row| {
            let (text, compiled) = search.at(row)?;
            let (position, side) = (positions.at(row)?, sides.at(row)?);
            let skipped = before(occurrences.at(row)?);
            // Here alone, MySQL lets `^` match at the position.
            let text = &text[start_of(text, position)?..];
            match (matches(&compiled.regex, text, 0).nth(skipped), side) {
                (None, 0 | 1) => Ok(0),
                (Some(found), 0) => Ok(position + length(&text[..found.start])),
                (Some(found), 1) => Ok(position + length(&text[..found.end])),
                _ => refuse("the fifth argument is 0 for the start of the match, or 1 for its end"),
            }
        })
    })
}

fn group<'a>(text: &'a str, groups: &CaptureLocations, number: usize) -> Option<&'a str> {
    groups.get(number).map(|(start, end)| &text[start..end])
}

/// `(..., group)`: that group of the first match, or the empty text.
pub(crate) fn extract() -> Arc<ScalarUDF> {
    kernel("regexp_extract", Utf8View, |args| {
        let (mut search, numbers) = (Search::new(args, false, false)?, args.integer(3)?);
        args.to_texts(|row, out| {
            let (text, Compiled { regex, groups, .. }) = search.at(row)?;
            let Ok(number) = usize::try_from(numbers.at(row)?) else {
                return refuse("groups count from 1, and 0 is the whole match");
            };
            if number < groups.len() && regex.captures_read(groups, text).is_some() {
                out.extend(group(text, groups, number));
            }
            Ok(())
        })
    })
}

/// The groups of the first match, or the match if there are none. One that took no part is NULL.
pub(crate) fn groups() -> Arc<ScalarUDF> {
    kernel("regexp_match", DataType::new_list(Utf8View, true), |args| {
        let mut search = Search::new(args, false, false)?;
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for row in 0..args.rows {
            let found = nullable(search.at(row))?;
            lists.append_option(found.and_then(|(text, Compiled { regex, groups, .. })| {
                regex.captures_read(groups, text)?;
                let numbers = usize::from(groups.len() > 1)..groups.len();
                Some(numbers.map(move |number| group(text, groups, number)))
            }));
        }
        Ok(Arc::new(lists.finish()))
    })
}

/// The group that the text after a `$` names, and how many bytes name it.
fn reference(after: &str, regex: &Regex) -> Option<(usize, usize)> {
    if let Some(inside) = after.strip_prefix('{') {
        let (name, _) = inside.split_once('}')?;
        let named = regex.capture_names().position(|known| known == Some(name));
        let number = named.or_else(|| name.parse().ok())?;
        return (number < regex.captures_len()).then_some((number, name.len() + 2));
    }
    // As many digits as still name a group.
    let digits = after.bytes().take_while(u8::is_ascii_digit).count();
    let numbers = (1..=digits).map_while(|count| Some((after[..count].parse().ok()?, count)));
    (numbers.take_while(|(number, _)| *number < regex.captures_len())).last()
}

/// Writes a replacement. `$1` is a group, and so is `\1` except to MySQL.
fn expand(
    mut template: &str,
    text: &str,
    (regex, groups): (&Regex, &CaptureLocations),
    is_mysql: bool,
    out: &mut String,
) -> Row<()> {
    while let Some(sign) = template.find(['$', '\\']) {
        out.push_str(&template[..sign]);
        let after = &template[sign + 1..];
        let next = &after[..offset(after, 1)];
        let (piece, taken) = if template[sign..].starts_with('$') {
            match reference(after, regex).filter(|(number, _)| is_mysql || *number > 0) {
                Some((number, taken)) => (group(text, groups, number), taken),
                None if is_mysql => {
                    return refuse(r"$ in the replacement names no group; write \$");
                }
                None => (Some("$"), 0),
            }
        } else if is_mysql || next == "\\" {
            (Some(next), next.len())
        } else if let Some((number, taken)) = reference(next, regex) {
            (group(text, groups, number), taken)
        } else {
            return refuse(r"\ in the replacement names no group; write \\");
        };
        out.extend(piece);
        check_size(out.len())?;
        template = &after[taken..];
    }
    out.push_str(template);
    Ok(check_size(out.len())?)
}

/// `(..., replacement, position, occurrence)`. Occurrence 0, or the flag `g`, replaces all.
pub(crate) fn replace(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(
        &variant("regexp_replace", is_mysql),
        Utf8View,
        move |args| {
            let (mut search, templates) = (Search::new(args, is_mysql, false)?, args.text(3)?);
            let (positions, occurrences) = (args.integer(4)?, args.integer(5)?);
            args.to_texts(|row, out| {
                let (text, compiled) = search.at(row)?;
                let (template, occurrence) = (templates.at(row)?, occurrences.at(row)?);
                let start = start_of(text, positions.at(row)?)?;
                // MySQL finds nothing to replace in the empty text.
                if is_mysql && text.is_empty() {
                    return Ok(());
                }
                let is_all = occurrence == 0 || compiled.flags.contains('g');
                let has_groups = template.contains(['$', '\\']);
                let Compiled { regex, groups, .. } = compiled;
                let (mut next, mut copied, mut skipped) = (Some(start), None, before(occurrence));
                while let Some(found) = next.and_then(|from| match has_groups {
                    true => regex.captures_read_at(groups, text, from),
                    false => regex.find_at(text, from),
                }) {
                    next = after(text, &found.range());
                    if skipped > 0
                        || (!is_mysql && found.is_empty() && copied == Some(found.start()))
                    {
                        skipped = skipped.saturating_sub(1);
                        continue;
                    }
                    out.push_str(&text[copied.unwrap_or(0)..found.start()]);
                    expand(template, text, (regex, groups), is_mysql, out)?;
                    (copied, next) = (Some(found.end()), next.filter(|_| is_all));
                }
                out.push_str(&text[copied.unwrap_or(0)..]);
                Ok(())
            })
        },
    )
}

/// `(..., position)`: how many matches there are from that position on.
pub(crate) fn count() -> Arc<ScalarUDF> {
    kernel("regexp_count", Int64, |args| {
        let (mut search, positions) = (Search::new(args, false, false)?, args.integer(3)?);
        args.to_integers(|row| {
            let ((text, compiled), position) = (search.at(row)?, positions.at(row)?);
            if position > length(text) + 1 {
                return Ok(0);
            }
            let rest = &text[start_of(text, position)?..];
            Ok(compiled.regex.find_iter(rest).count() as i64)
        })
    })
}
