//! What the query log learns of a plan that has run.

use std::fmt::{self, Write};
use std::time::Duration;

use datafusion::physical_plan::{ExecutionPlan, displayable};
use upfuse_storage::metrics::BlockCounts;
use upfuse_storage::scan::ScanPlan;

use crate::query_log::Profile;
use crate::scan::ScanExec;

/// A long list of columns or values must not crowd out the operators below it.
const LINE_BYTES: usize = 400;

pub(super) fn report(profile: &Profile, plan: &dyn ExecutionPlan, queued: Duration) {
    let mut scans = Vec::new();
    find_scans(plan, &mut scans);
    let blocks = scans.into_iter().map(ScanPlan::block_counts);
    let text = profile.wants_plan().then(|| {
        let mut text = String::new();
        describe(plan, 0, &mut text);
        text.trim_end().to_owned()
    });
    profile.add(queued, blocks.reduce(BlockCounts::plus), text);
}

fn scan_of(operator: &dyn ExecutionPlan) -> Option<&ScanPlan> {
    operator.downcast_ref::<ScanExec>()?.stored()
}

/// Each once, though operators may share an input.
fn find_scans<'a>(operator: &'a dyn ExecutionPlan, found: &mut Vec<&'a ScanPlan>) {
    let is_new = |scan: &&ScanPlan| !found.iter().any(|other| std::ptr::eq(*other, *scan));
    let scan = scan_of(operator).filter(is_new);
    found.extend(scan);
    for child in operator.children() {
        find_scans(child.as_ref(), found);
    }
}

fn describe(operator: &dyn ExecutionPlan, depth: usize, text: &mut String) {
    if text.len() > Profile::PLAN_BYTES {
        return;
    }
    let mut line = Line("  ".repeat(depth));
    let is_cut = write!(line, "{}", displayable(operator).one_line()).is_err();
    *text += line.0.trim_end();
    *text += if is_cut { "…" } else { "" };
    let (metrics, mut figures) = (operator.metrics().unwrap_or_default(), Vec::new());
    figures.extend(metrics.output_rows().map(|rows| format!("rows={rows}")));
    let time = (metrics.elapsed_compute()).map(|nanos| Duration::from_nanos(nanos as u64));
    figures.extend(time.map(|time| format!("time={time:.1?}")));
    if let Some(BlockCounts { read, skipped, .. }) = scan_of(operator).map(ScanPlan::block_counts) {
        figures.push(format!("blocks_read={read}, blocks_skipped={skipped}"));
    }
    if !figures.is_empty() {
        *text += &format!(" ({})", figures.join(", "));
    }
    text.push('\n');
    for child in operator.children() {
        describe(child.as_ref(), depth + 1, text);
    }
}

/// Fails once it is full, which spares formatting the rest.
struct Line(String);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(LINE_BYTES.saturating_sub(self.0.len()));
        self.0 += &text[..fitting];
        (fitting == text.len()).then_some(()).ok_or(fmt::Error)
    }
}
