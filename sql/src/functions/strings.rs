//! Kernels for text. Positions count characters from 1.

use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Utf8View};
use datafusion::logical_expr::ScalarUDF;

use super::operands::{NoValue, check_size, kernel, nullable, refuse, variant};
use crate::error::Result;

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Where the character after the first `characters` starts, or the end.
pub(super) fn offset(text: &str, characters: i64) -> usize {
    let characters = usize::try_from(characters).unwrap_or(0).min(text.len());
    if text.as_bytes()[..characters].is_ascii() {
        return characters;
    }
    let start = text.char_indices().nth(characters);
    start.map_or(text.len(), |(start, _)| start)
}

/// `(text, position, length)`. A negative position counts from the end. DuckDB takes what lies
/// within the text, backwards for a negative length; MySQL takes nothing from a position outside.
pub(crate) fn substring(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("substring", is_mysql), Utf8View, move |args| {
        let (texts, positions, counts) = (args.text(0)?, args.integer(1)?, args.integer(2)?);
        args.to_texts(|row, out| {
            let (text, position, count) = (texts.at(row)?, positions.at(row)?, counts.at(row)?);
            let start = match position {
                0.. => position - 1,
                _ => length(text) + position,
            };
            if !is_mysql || (start >= 0 && count > 0) {
                let end = start.saturating_add(count);
                out.push_str(&text[offset(text, start.min(end))..offset(text, start.max(end))]);
            }
            Ok(())
        })
    })
}

/// A count, with 0 in place of a negative one.
pub(crate) fn not_negative() -> Arc<ScalarUDF> {
    kernel("not_negative", Int64, |args| {
        let counts = args.integer(0)?;
        args.to_integers(|row| Ok(counts.at(row)?.max(0)))
    })
}

/// `(separator, part, ...)`. A NULL part is passed over, or else makes the result NULL.
pub(crate) fn concat(skips_null: bool) -> Arc<ScalarUDF> {
    kernel(&variant("concat", !skips_null), Utf8View, move |args| {
        let separators = args.text(0)?;
        let parts = (1..args.arrays.len()).map(|index| args.text(index));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        args.to_texts(|row, out| {
            let (separator, mut before) = (separators.at(row)?, "");
            for part in &parts {
                match nullable(part.at(row))? {
                    Some(part) => out.extend([before, part]),
                    None if skips_null => continue,
                    None => return Err(NoValue::Null),
                }
                check_size(out.len())?;
                before = separator;
            }
            Ok(())
        })
    })
}

/// `(text, affix)`: removes every repeat of the whole affix, as MySQL's TRIM does.
pub(crate) fn strip(at_start: bool, at_end: bool) -> Arc<ScalarUDF> {
    let name = format!("trim start={at_start} end={at_end}");
    kernel(&name, Utf8View, move |args| {
        let (texts, affixes) = (args.text(0)?, args.text(1)?);
        args.to_texts(|row, out| {
            let (mut text, affix) = (texts.at(row)?, affixes.at(row)?);
            if at_start {
                text = text.trim_start_matches(affix);
            }
            if at_end {
                text = text.trim_end_matches(affix);
            }
            out.push_str(text);
            Ok(())
        })
    })
}

/// `(text, length, filler)`.
pub(crate) fn pad(at_start: bool, is_mysql: bool) -> Arc<ScalarUDF> {
    let name = variant(if at_start { "lpad" } else { "rpad" }, is_mysql);
    kernel(&name, Utf8View, move |args| {
        let (texts, lengths, fillers) = (args.text(0)?, args.integer(1)?, args.text(2)?);
        args.to_texts(|row, out| {
            let (text, wanted, filler) = (texts.at(row)?, lengths.at(row)?, fillers.at(row)?);
            let missing = wanted.saturating_sub(length(text));
            match missing {
                _ if is_mysql && wanted < 0 => return Err(NoValue::Null),
                ..=0 => out.push_str(&text[..offset(text, wanted)]),
                _ if filler.is_empty() && is_mysql => {}
                _ if filler.is_empty() => return refuse("the text to fill with is empty"),
                _ => {
                    let missing = usize::try_from(missing).unwrap_or(usize::MAX);
                    check_size(missing)?;
                    out.push_str(if at_start { "" } else { text });
                    out.extend(filler.chars().cycle().take(missing));
                    out.push_str(if at_start { text } else { "" });
                }
            }
            Ok(())
        })
    })
}

/// `(text, times)`.
pub(crate) fn repeat() -> Arc<ScalarUDF> {
    kernel("repeat", Utf8View, |args| {
        let (texts, counts) = (args.text(0)?, args.integer(1)?);
        args.to_texts(|row, out| {
            let (text, times) = (texts.at(row)?, counts.at(row)?);
            let size = text.len().saturating_mul(times.try_into().unwrap_or(0));
            check_size(size)?;
            out.push_str(&text[..size.min(text.len())]);
            while out.len() < size {
                out.extend_from_within(..out.len().min(size - out.len()));
            }
            Ok(())
        })
    })
}

/// `(text, from, to)`. An empty `from` is found nowhere.
pub(crate) fn replace() -> Arc<ScalarUDF> {
    kernel("replace", Utf8View, |args| {
        let (texts, needles, substitutes) = (args.text(0)?, args.text(1)?, args.text(2)?);
        let mut finder = memchr::memmem::Finder::new("");
        args.to_texts(|row, out| {
            let (text, from, to) = (texts.at(row)?, needles.at(row)?, substitutes.at(row)?);
            if finder.needle() != from.as_bytes() {
                finder = memchr::memmem::Finder::new(from).into_owned();
            }
            let mut copied = 0;
            if !from.is_empty() {
                for start in finder.find_iter(text.as_bytes()) {
                    out.extend([&text[copied..start], to]);
                    check_size(out.len())?;
                    copied = start + from.len();
                }
            }
            out.push_str(&text[copied..]);
            Ok(())
        })
    })
}

/// `(needle, text, position)`: where the needle first is from that position on, or 0.
pub(crate) fn locate() -> Arc<ScalarUDF> {
    kernel("locate", Int64, |args| {
        let (needles, texts, positions) = (args.text(0)?, args.text(1)?, args.integer(2)?);
        args.to_integers(|row| {
            let (needle, text, position) = (needles.at(row)?, texts.at(row)?, positions.at(row)?);
            if position < 1 || position - 1 > length(text) {
                return Ok(0);
            }
            let rest = &text[offset(text, position - 1)..];
            let found = rest.find(needle);
            Ok(found.map_or(0, |start| position + length(&rest[..start])))
        })
    })
}

/// `(text, position, length, new)`: MySQL's INSERT, which does nothing outside the text.
pub(crate) fn insert() -> Arc<ScalarUDF> {
    kernel("insert", Utf8View, |args| {
        let (texts, positions) = (args.text(0)?, args.integer(1)?);
        let (counts, insertions) = (args.integer(2)?, args.text(3)?);
        args.to_texts(|row, out| {
            let (text, position) = (texts.at(row)?, positions.at(row)?);
            let (count, new) = (counts.at(row)?, insertions.at(row)?);
            if !(1..=length(text)).contains(&position) {
                out.push_str(text);
                return Ok(());
            }
            let (before, rest) = text.split_at(offset(text, position - 1));
            let removed = offset(rest, if count < 0 { i64::MAX } else { count });
            out.extend([before, new, &rest[removed..]]);
            Ok(())
        })
    })
}

/// `(text, delimiter, count)`: what precedes that many delimiters, or for a negative count follows.
/// Delimiters that overlap are always found from the start.
pub(crate) fn substring_index() -> Arc<ScalarUDF> {
    kernel("substring_index", Utf8View, |args| {
        let (texts, delimiters, counts) = (args.text(0)?, args.text(1)?, args.integer(2)?);
        args.to_texts(|row, out| {
            let (text, delimiter, count) = (texts.at(row)?, delimiters.at(row)?, counts.at(row)?);
            let mut starts = text.match_indices(delimiter).map(|(start, _)| start);
            let wanted = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
            out.push_str(match count {
                _ if count == 0 || delimiter.is_empty() => "",
                1.. => &text[..starts.nth(wanted - 1).unwrap_or(text.len())],
                _ => {
                    let skipped = starts.clone().count().checked_sub(wanted);
                    let last = skipped.and_then(|skipped| starts.nth(skipped));
                    &text[last.map_or(0, |start| start + delimiter.len())..]
                }
            });
            Ok(())
        })
    })
}

/// What lies between the separators. The empty separator lies between characters.
pub(super) fn parts<'a>(
    text: &'a str,
    separator: &'a str,
) -> impl Iterator<Item = &'a str> + Clone {
    (text.split(separator)).filter(move |part| !(part.is_empty() && separator.is_empty()))
}

/// `(text, separator, number)`: that part, from the end for a negative number, or the empty text.
pub(crate) fn split_part() -> Arc<ScalarUDF> {
    kernel("split_part", Utf8View, |args| {
        let (texts, separators, numbers) = (args.text(0)?, args.text(1)?, args.integer(2)?);
        args.to_texts(|row, out| {
            let mut parts = parts(texts.at(row)?, separators.at(row)?);
            let index = match numbers.at(row)? {
                number @ 0.. => number - 1,
                number => parts.clone().count() as i64 + number,
            };
            out.extend(
                usize::try_from(index)
                    .ok()
                    .and_then(|index| parts.nth(index)),
            );
            Ok(())
        })
    })
}

/// -1, 0 or 1, as the first text sorts before, with or after the second.
pub(crate) fn compare() -> Arc<ScalarUDF> {
    kernel("strcmp", Int64, |args| {
        let (lefts, rights) = (args.text(0)?, args.text(1)?);
        args.to_integers(|row| Ok(lefts.at(row)?.cmp(rights.at(row)?) as i64))
    })
}

/// `(number, text, ...)`: the text of that number, or NULL.
pub(crate) fn choose() -> Arc<ScalarUDF> {
    kernel("elt", Utf8View, |args| {
        let choices = (1..args.arrays.len()).map(|index| args.text(index));
        let (numbers, choices) = (args.integer(0)?, choices.collect::<Result<Vec<_>>>()?);
        args.to_texts(|row, out| {
            let index = usize::try_from(numbers.at(row)?.saturating_sub(1));
            let chosen = index.ok().and_then(|index| choices.get(index));
            out.push_str(chosen.ok_or(NoValue::Null)?.at(row)?);
            Ok(())
        })
    })
}

/// `(item, list)`: the item's place in a list with commas, or 0. The empty list has no items.
pub(crate) fn find_in_set() -> Arc<ScalarUDF> {
    kernel("find_in_set", Int64, |args| {
        let (items, lists) = (args.text(0)?, args.text(1)?);
        args.to_integers(|row| {
            let (item, list) = (items.at(row)?, lists.at(row)?);
            let found = list.split(',').position(|member| member == item);
            let found = found.filter(|_| !list.is_empty());
            Ok(found.map_or(0, |index| index as i64 + 1))
        })
    })
}

/// Maps each character to one character, whatever stands around it, as MySQL and DuckDB do.
pub(crate) fn change_case(to_upper: bool) -> Arc<ScalarUDF> {
    let name = if to_upper { "upper" } else { "lower" };
    kernel(name, Utf8View, move |args| {
        let texts = args.text(0)?;
        args.to_texts(|row, out| {
            let text = texts.at(row)?;
            if !text.is_ascii() {
                out.extend(text.chars().map(if to_upper { upper } else { lower }));
                return Ok(());
            }
            out.push_str(text);
            match to_upper {
                true => out.make_ascii_uppercase(),
                false => out.make_ascii_lowercase(),
            }
            Ok(())
        })
    })
}

fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn upper(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    // Rust spells Greek letters with an iota below as two capitals, though each has one of its own.
    let capital = match u32::from(letter) {
        code @ 0x1f80..=0x1faf => char::from_u32(code | 8),
        code @ (0x1fb3 | 0x1fc3 | 0x1ff3) => char::from_u32(code + 9),
        _ if capitals.len() == 1 => capitals.next(),
        _ => None,
    };
    capital.unwrap_or(letter)
}

/// The number of the first character: its code point or -1, or to MySQL its bytes or 0.
pub(crate) fn ord(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("ord", is_mysql), Int64, move |args| {
        let texts = args.text(0)?;
        args.to_integers(|row| {
            let text = texts.at(row)?;
            let first = text.bytes().take(offset(text, 1));
            Ok(match is_mysql {
                true => first.fold(0, |code, byte| code << 8 | i64::from(byte)),
                false => (text.chars().next()).map_or(-1, |first| u32::from(first).into()),
            })
        })
    })
}

/// `(pattern, escape)`: the same pattern for LIKE, with the backslash as its escape.
pub(crate) fn like_pattern(is_mysql: bool) -> Arc<ScalarUDF> {
    kernel(&variant("LIKE", is_mysql), Utf8View, move |args| {
        let (patterns, escapes) = (args.text(0)?, args.text(1)?);
        args.to_texts(|row, out| {
            let (mut pattern, mut escapes) = (patterns.at(row)?.chars(), escapes.at(row)?.chars());
            let (escape, None) = (escapes.next(), escapes.next()) else {
                return refuse("ESCAPE takes one character, or '' for none");
            };
            while let Some(next) = pattern.next() {
                let is_escape = Some(next) == escape;
                let literal = match is_escape.then(|| pattern.next()) {
                    Some(Some(escaped)) => escaped,
                    Some(None) if !is_mysql => {
                        return refuse("the pattern ends with its escape; write that twice");
                    }
                    _ => next,
                };
                if literal == '\\' || (is_escape && matches!(literal, '%' | '_')) {
                    out.push('\\');
                }
                out.push(literal);
            }
            Ok(())
        })
    })
}
