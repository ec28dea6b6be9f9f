//! The last hour of throughput and latency, so that the dashboard needs no Prometheus.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use prometheus::Registry;
use prometheus::proto::Metric;
use serde::Serialize;
use tokio::time::MissedTickBehavior;
use upfuse_storage::metrics::SECONDS_BUCKETS;
use upfuse_storage::util::lock;

const INTERVAL_SECONDS: u64 = 2;
const KEPT_SAMPLES: usize = 3600 / INTERVAL_SECONDS as usize + 1;
const MAX_POINTS: u64 = 100;

/// How many observations there were up to each limit, and last in all.
type Buckets = [u64; SECONDS_BUCKETS.len() + 1];

pub(super) struct Activity {
    started_ms: i64,
    samples: Mutex<VecDeque<Sample>>,
}

/// Totals since the start.
#[derive(Clone, Default)]
struct Sample {
    /// Counts the samples.
    number: u64,
    time_ms: i64,
    rows: f64,
    commits: f64,
    writes: Buckets,
    queries: Buckets,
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
    pub(super) async fn sample(&self, registry: &Registry) {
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
            let sample = Sample::of(registry, number);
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
        let kept = within.clone().count() as u64;
        // Points end at fixed samples, so that they stand still from one request to the next.
        let step = kept.div_ceil(MAX_POINTS).max(1);
        let oldest = newest.number + 1 - kept;
        let is_end = |number: u64| {
            number.is_multiple_of(step) || number == oldest || number == newest.number
        };
        let ends: Vec<_> = within.filter(|sample| is_end(sample.number)).collect();
        Window {
            points: ends
                .windows(2)
                .map(|pair| Span::between(pair[0], pair[1]))
                .collect(),
            whole: ends.first().map(|first| Span::between(first, newest)),
        }
    }

    fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        lock(&self.samples)
    }
}

impl Sample {
    fn of(registry: &Registry, number: u64) -> Self {
        let mut sample = Self {
            number,
            time_ms: chrono::Utc::now().timestamp_millis(),
            ..Self::default()
        };
        for family in registry.gather() {
            for metric in family.get_metric() {
                let label = metric.get_label().first().map(|label| label.value());
                match (family.name(), label) {
                    ("fuse_write_rows_total", Some("ignored")) => {}
                    ("fuse_write_rows_total", _) => sample.rows += metric.get_counter().get_value(),
                    ("fuse_commit_published_total", _) => {
                        sample.commits = metric.get_counter().get_value()
                    }
                    ("fuse_write_duration_seconds", _) => sample.writes = buckets(metric),
                    ("fuse_statement_duration_seconds", Some("query")) => {
                        sample.queries = buckets(metric)
                    }
                    _ => {}
                }
            }
        }
        sample
    }
}

fn buckets(metric: &Metric) -> Buckets {
    let histogram = metric.get_histogram();
    std::array::from_fn(|position| match histogram.get_bucket().get(position) {
        Some(bucket) => bucket.cumulative_count(),
        None => histogram.get_sample_count(),
    })
}

impl Span {
    fn between(from: &Sample, to: &Sample) -> Self {
        Self {
            from_ms: from.time_ms,
            to_ms: to.time_ms,
            rows: to.rows - from.rows,
            commits: to.commits - from.commits,
            writes: Latency::between(&from.writes, &to.writes),
            queries: Latency::between(&from.queries, &to.queries),
        }
    }
}

impl Latency {
    fn between(from: &Buckets, to: &Buckets) -> Self {
        let counts: Buckets = std::array::from_fn(|bucket| to[bucket].saturating_sub(from[bucket]));
        Self {
            count: counts[SECONDS_BUCKETS.len()],
            p50_ms: quantile_ms(&counts, 0.5),
            p99_ms: quantile_ms(&counts, 0.99),
        }
    }
}

/// As Prometheus estimates it: evenly spread within a bucket, and at most the last limit.
fn quantile_ms(counts: &Buckets, quantile: f64) -> Option<f64> {
    let [.., all @ 1..=u64::MAX] = *counts else {
        return None;
    };
    let rank = quantile * all as f64;
    let (mut low, mut below) = (0.0, 0.0);
    for (&high, &count) in SECONDS_BUCKETS.iter().zip(counts) {
        let count = count as f64;
        if count >= rank {
            return Some(1000.0 * (low + (high - low) * (rank - below) / (count - below)));
        }
        (low, below) = (high, count);
    }
    Some(1000.0 * low)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observed(seconds: &[f64]) -> Buckets {
        std::array::from_fn(|bucket| {
            let limit = SECONDS_BUCKETS.get(bucket).unwrap_or(&f64::INFINITY);
            seconds.iter().filter(|seconds| *seconds <= limit).count() as u64
        })
    }

    #[test]
    fn a_quantile_lies_in_the_bucket_of_its_observation() {
        assert_eq!(quantile_ms(&observed(&[]), 0.5), None);
        assert_eq!(quantile_ms(&observed(&[0.6, 0.9]), 0.5), Some(750.0));
        assert_eq!(quantile_ms(&observed(&[0.001, 1e6]), 0.99), Some(600_000.0));
    }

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
