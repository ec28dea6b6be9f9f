//! The last hour of throughput and latency, so that the dashboard needs no Prometheus.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use serde::Serialize;
use tokio::time::MissedTickBehavior;
use upfuse_sql::frontend::DatabaseExt;
use upfuse_storage::metrics::Durations;
use upfuse_storage::util::lock;

use super::writes::milliseconds;
use crate::Shared;

const INTERVAL_SECONDS: u64 = 2;
const KEPT_SAMPLES: usize = 3600 / INTERVAL_SECONDS as usize + 1;
const MAX_POINTS: u64 = 100;

pub(super) struct Activity {
    started_ms: i64,
    samples: Mutex<VecDeque<Sample>>,
}

/// Totals since the start, and times since the sample before.
#[derive(Default)]
struct Sample {
    /// Counts the samples.
    number: u64,
    time_ms: i64,
    rows: f64,
    commits: f64,
    writes: Durations,
    queries: Durations,
}

/// What happened between two samples.
#[derive(Serialize)]
pub(super) struct Span {
    from_ms: i64,
    to_ms: i64,
    rows: f64,
    commits: f64,
    writes: Latency,
    queries: Latency,
}

#[derive(Serialize)]
struct Latency {
    count: u64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

#[derive(Default, Serialize)]
pub(super) struct Window {
    points: Vec<Span>,
    whole: Option<Span>,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            started_ms: chrono::Utc::now().timestamp_millis(),
            samples: Mutex::default(),
        }
    }
}

impl Activity {
    pub(super) fn started_ms(&self) -> i64 {
        self.started_ms
    }

    /// Never returns.
    pub(super) async fn sample(&self, shared: &Shared) {
        let mut ticks = tokio::time::interval(Duration::from_secs(INTERVAL_SECONDS));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        // The registry starts at zero, whenever this task first runs.
        self.samples().push_back(Sample {
            time_ms: self.started_ms,
            ..Sample::default()
        });
        for number in 1.. {
            ticks.tick().await;
            let sample = Sample::of(shared, number);
            let mut samples = self.samples();
            if samples.len() == KEPT_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }

    pub(super) fn last(&self, seconds: u64) -> Window {
        let samples = self.samples();
        let Some(newest) = samples.back() else {
            return Window::default();
        };
        let wanted = seconds / INTERVAL_SECONDS;
        let within = samples
            .iter()
            .filter(|sample| newest.number - sample.number <= wanted);
        let within: Vec<_> = within.collect();
        let kept = within.len() as u64;
        // Points end at fixed samples, so that they stand still from one request to the next.
        let step = kept.div_ceil(MAX_POINTS).max(1);
        let oldest = newest.number + 1 - kept;
        let is_end = |number: u64| {
            number.is_multiple_of(step) || number == oldest || number == newest.number
        };
        let ends = (0..within.len()).filter(|&at| is_end(within[at].number));
        let ends: Vec<_> = ends.collect();
        let points = ends.windows(2).map(|it| Span::over(&within[it[0]..=it[1]]));
        Window {
            points: points.collect(),
            whole: Some(Span::over(&within)),
        }
    }

    fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        lock(&self.samples)
    }
}

impl Sample {
    fn of(shared: &Shared, number: u64) -> Self {
        let mut sample = Self {
            number,
            time_ms: chrono::Utc::now().timestamp_millis(),
            writes: shared.database.trace().take_write_times(),
            queries: shared.statements.take_query_times(),
            ..Self::default()
        };
        for family in shared.database.registry().gather() {
            for metric in family.get_metric() {
                let label = metric.get_label().first().map(|label| label.value());
                match (family.name(), label) {
                    ("fuse_write_rows_total", Some("ignored")) => {}
                    ("fuse_write_rows_total", _) => sample.rows += metric.get_counter().get_value(),
                    ("fuse_commit_published_total", _) => {
                        sample.commits = metric.get_counter().get_value()
                    }
                    _ => {}
                }
            }
        }
        sample
    }
}

impl Span {
    /// From the first sample, whose own times lie before it, to the last.
    fn over(samples: &[&Sample]) -> Self {
        let (from, to, within) = (samples[0], samples[samples.len() - 1], &samples[1..]);
        Self {
            from_ms: from.time_ms,
            to_ms: to.time_ms,
            rows: to.rows - from.rows,
            commits: to.commits - from.commits,
            writes: Latency::of(within.iter().map(|sample| &sample.writes)),
            queries: Latency::of(within.iter().map(|sample| &sample.queries)),
        }
    }
}

impl Latency {
    fn of<'a>(parts: impl Iterator<Item = &'a Durations>) -> Self {
        let mut all = Durations::default();
        parts.for_each(|part| all.add(part));
        let quantile = |share| all.quantile(share).map(milliseconds);
        Self {
            count: all.count(),
            p50_ms: quantile(0.5),
            p99_ms: quantile(0.99),
            max_ms: quantile(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_points_of_a_window_add_up_to_it() {
        let activity = Activity::default();
        activity.samples().extend((7..1000).map(|number| Sample {
            number,
            rows: (number * number) as f64,
            ..Sample::default()
        }));
        for (seconds, first) in [(0, 999), (60, 969), (900, 549), (u64::MAX, 7)] {
            let window = activity.last(seconds);
            let rows: f64 = window.points.iter().map(|point| point.rows).sum();
            assert_eq!(rows, f64::from(999 * 999 - first * first));
            assert_eq!(rows, window.whole.unwrap().rows);
            assert!(window.points.len() as u64 <= MAX_POINTS + 1);
        }
    }
}
