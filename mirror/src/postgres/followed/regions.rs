//! Turns the bounds of partitions into regions of their mirrored table.

use std::collections::BTreeSet;

use crate::postgres::bounds::{Bound, End};
use crate::postgres::codec::Codec;
use crate::postgres::layout::Layout;
use crate::source::{ColumnBuilder, Limit, Region};

/// Where the rows of the partitions that are `leaving` lie, if their bounds tell that.
pub(super) fn region_of(layout: &Layout, leaving: &BTreeSet<u32>) -> Option<Region> {
    let parts = layout.parts.iter();
    let (leaving, staying): (Vec<_>, Vec<_>) = parts.partition(|(id, _)| leaving.contains(id));
    let staying: Vec<&[Bound]> = staying.iter().map(|(_, part)| &part.bounds[..]).collect();
    // The log describes a default partition again before it takes over another's rows. It does
    // not do so for the partitions of a default partition.
    let is_known = |bounds: &&[Bound]| {
        (bounds.split_last()).is_some_and(|(_, above)| !above.contains(&Bound::Default))
    };
    if !staying.iter().all(is_known) {
        return None;
    }
    let mut branches: Vec<&[Bound]> = Vec::new();
    for (_, part) in leaving {
        // The highest branch of the tree that leaves whole.
        let mut paths = (1..=part.bounds.len()).map(|depth| &part.bounds[..depth]);
        let branch = paths.find(|path| !staying.iter().any(|other| other.starts_with(path)))?;
        if !branches.contains(&branch) {
            branches.push(branch);
        }
    }
    let of_branch = |branch: &[Bound]| {
        let of_level = |(depth, bound): (usize, &Bound)| {
            if *bound != Bound::Default {
                return region(bound, layout);
            }
            let others = staying.iter().filter(|it| it.starts_with(&branch[..depth]));
            let others = others.map(|other| region(other.get(depth)?, layout));
            Some(Region::Any(others.collect::<Option<_>>()?).negated())
        };
        let levels = branch.iter().enumerate().map(of_level);
        Some(Region::All(levels.collect::<Option<_>>()?))
    };
    let regions = branches.into_iter().map(of_branch);
    Some(Region::Any(regions.collect::<Option<_>>()?))
}

fn value(codec: Codec, text: &str) -> Option<arrow::array::ArrayRef> {
    let text = match (codec, text) {
        (Codec::Boolean, "true") => "t",
        _ => text,
    };
    let mut builder = ColumnBuilder::new(&codec.column_type()).ok()?;
    codec.append_text(text.as_bytes(), &mut builder)?;
    builder.finish().ok()
}

fn region(bound: &Bound, layout: &Layout) -> Option<Region> {
    let limit = |number: i16, end: &End| {
        let codec = layout.column(number)?.codec?;
        let is_time = matches!(codec, Codec::Date | Codec::Timestamp);
        let limit = match end {
            End::Lowest => Limit::Lowest,
            End::Highest => Limit::Highest,
            // No mirrored row has such a value.
            End::Value(text) if is_time && text == "-infinity" => Limit::Lowest,
            End::Value(text) if is_time && text == "infinity" => Limit::Highest,
            End::Value(text) => Limit::Value(value(codec, text)?),
        };
        Some((layout.position(number)?, limit))
    };
    match bound {
        Bound::Range { columns, from, to } => {
            let below = |ends: &[End]| {
                let limits = columns.iter().zip(ends).map(|(&n, end)| limit(n, end));
                Some(Region::below(&limits.collect::<Option<Vec<_>>>()?))
            };
            let mut all = vec![below(from)?.negated(), below(to)?];
            for &number in columns {
                all.push(Region::IsNull(layout.position(number)?).negated());
            }
            Some(Region::All(all))
        }
        Bound::List { column, values } => {
            let (at, codec) = (layout.position(*column)?, layout.column(*column)?.codec?);
            let of_value = |text: &Option<String>| match text {
                Some(text) => Some(Region::Equals(at, value(codec, text)?)),
                None => Some(Region::IsNull(at)),
            };
            Some(Region::Any(
                values.iter().map(of_value).collect::<Option<_>>()?,
            ))
        }
        Bound::Default | Bound::Unknown => None,
    }
}
