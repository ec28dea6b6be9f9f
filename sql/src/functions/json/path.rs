//! Paths into JSON values, such as `$.items[0].name`.

use std::borrow::Cow;

use super::text::{
    Kind, deeper, items, kind, member, members, sorted_members, string_length, unquoted,
};
use crate::error::{Result, invalid};

#[derive(PartialEq)]
enum Step<'a> {
    Member(Cow<'a, str>),
    /// Negative positions count from the end.
    Item(i64),
    /// `.*`
    Members,
    /// `[*]` or `[1 to 3]`; both ends belong to it.
    Items(i64, i64),
    /// `**`: the value and all that is inside it.
    Descendants,
}

#[derive(Default)]
pub(super) struct Path<'a> {
    steps: Vec<Step<'a>>,
    /// MySQL takes any other value for an array of itself, and has its own order of members.
    is_mysql: bool,
}

impl<'a> Path<'a> {
    pub(super) fn item(position: i64) -> Self {
        Self {
            steps: vec![Step::Item(position)],
            is_mysql: false,
        }
    }

    /// What follows `->`: a path if it starts like one, or else the name of a member.
    pub(super) fn of_key(key: &'a str, is_mysql: bool) -> Result<Self> {
        if is_path(key) {
            return Self::parse(key, is_mysql);
        }
        let steps = vec![Step::Member(key.into())];
        Ok(Self { steps, is_mysql })
    }

    /// The `$.` may be left out.
    pub(super) fn parse(text: &'a str, is_mysql: bool) -> Result<Self> {
        let (mut steps, mut rest) = (Vec::new(), text.strip_prefix('$').unwrap_or(text));
        while !rest.is_empty() {
            let (step, after) = step(rest).ok_or_else(|| {
                invalid(format!(
                    "'{text:.80}' is not a path such as '$.items[0].name'"
                ))
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { steps, is_mysql })
    }

    pub(super) fn has_wildcard(&self) -> bool {
        (self.steps.iter()).any(|step| !matches!(step, Step::Member(_) | Step::Item(_)))
    }

    /// Adds what the path leads to.
    pub(super) fn find<'j>(&self, json: &'j str, found: &mut Vec<&'j str>) -> Result<()> {
        let start = found.len();
        self.follow(&self.steps, json.trim_ascii(), 0, found)?;
        if self.steps.contains(&Step::Descendants) {
            // Several ways can lead to one value.
            let (mut seen, all) = (std::collections::HashSet::new(), found.split_off(start));
            found.extend(all.into_iter().filter(|value| seen.insert(value.as_ptr())));
        }
        Ok(())
    }

    fn follow<'j>(
        &self,
        steps: &[Step],
        json: &'j str,
        depth: usize,
        found: &mut Vec<&'j str>,
    ) -> Result<()> {
        let Some((step, rest)) = steps.split_first() else {
            found.push(json);
            return Ok(());
        };
        let depth = deeper(depth)?;
        let mut next = |json| self.follow(rest, json, depth, found);
        let mut span = |first: i64, last: i64, may_wrap: bool| {
            let wraps = may_wrap && self.is_mysql && kind(json) != Kind::Array;
            let all = || wraps.then_some(json).into_iter().chain(items(json));
            let from_start = |at: i64| {
                if at < 0 {
                    at + all().count() as i64
                } else {
                    at
                }
            };
            let (first, last) = (from_start(first), from_start(last));
            (all().zip(0..=last).filter(|(_, at)| *at >= first))
                .try_for_each(|(item, _)| next(item))
        };
        match step {
            Step::Item(position) => span(*position, *position, true),
            Step::Items(first, last) => span(*first, *last, *last != i64::MAX),
            Step::Member(name) => member(json, name).map_or(Ok(()), next),
            Step::Members => self.values(json).into_iter().try_for_each(next),
            Step::Descendants => {
                next(json)?;
                let mut inside = self.values(json).into_iter().chain(items(json));
                inside.try_for_each(|value| self.follow(steps, value, depth, found))
            }
        }
    }

    fn values<'j>(&self, json: &'j str) -> Vec<&'j str> {
        match self.is_mysql {
            true => sorted_members(json)
                .iter()
                .map(|(_, value)| *value)
                .collect(),
            false => members(json).map(|(_, value)| value).collect(),
        }
    }
}

pub(crate) fn is_path(key: &str) -> bool {
    key == "$"
        || ["$.", "$[", "$*"]
            .iter()
            .any(|start| key.starts_with(start))
}

/// The first step, and the text after it.
fn step(text: &str) -> Option<(Step<'_>, &str)> {
    if let Some(inside) = text.strip_prefix('[') {
        let (inside, after) = inside.split_once(']')?;
        let step = match inside.split_once(" to ") {
            Some((first, last)) => Step::Items(position(first)?, position(last)?),
            None if inside.trim() == "*" => Step::Items(0, i64::MAX),
            None => Step::Item(position(inside)?),
        };
        return Some((step, after));
    }
    let name = text.strip_prefix(['.', ':']).unwrap_or(text);
    if let Some(after) = name.strip_prefix("**") {
        // A second one would add nothing but time.
        return (!after.is_empty() && !after.contains("**")).then_some((Step::Descendants, after));
    }
    if let Some(after) = name.strip_prefix('*') {
        return Some((Step::Members, after));
    }
    if name.starts_with('"') {
        let (quoted, after) = name.split_at(string_length(name.as_bytes()));
        let is_closed = quoted.len() > 1 && quoted.ends_with('"');
        return is_closed.then(|| (Step::Member(unquoted(quoted)), after));
    }
    let (name, after) = name.split_at(name.find(['.', ':', '[', '*']).unwrap_or(name.len()));
    // A JSON pointer such as `/a/0` must not pass for the name of a member.
    (!name.is_empty() && !text.starts_with('/')).then_some((Step::Member(name.into()), after))
}

/// `2`, `-1`, MySQL's `last - 1` or DuckDB's `#-1`.
fn position(text: &str) -> Option<i64> {
    let text = text.trim();
    let Some(back) = text.strip_prefix("last") else {
        return text
            .strip_prefix('#')
            .filter(|back| back.starts_with('-'))
            .unwrap_or(text)
            .parse()
            .ok();
    };
    let back: u32 = match back {
        "" => 0,
        _ => back.trim().strip_prefix('-')?.trim().parse().ok()?,
    };
    Some(-1 - i64::from(back))
}
