//! `system.metrics`: the Prometheus registry minus a baseline, so that truncating the table never
//! makes a scraped counter go backwards.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use prometheus::Registry;
use prometheus::proto::MetricType;
use upfuse_storage::util::lock;

use super::Listing;
use crate::context::Context;
use crate::error::Result;

struct Sample {
    key: (String, String),
    kind: &'static str,
    value: f64,
}

pub(crate) fn truncate_metrics(context: &Context) {
    let totals = samples(context.database.storage.registry())
        .into_iter()
        .filter(|sample| sample.kind != "gauge");
    *lock(&context.database.metrics_baseline) =
        totals.map(|sample| (sample.key, sample.value)).collect();
}

pub(crate) fn metrics(context: &Context) -> Result<RecordBatch> {
    let baseline = lock(&context.database.metrics_baseline);
    Listing::of(&samples(context.database.storage.registry()))
        .text("node", |_| "local")
        .text("metric", |sample| &sample.key.0)
        .text("kind", |sample| sample.kind)
        .text("labels", |sample| &sample.key.1)
        .float("value", |sample| {
            Some(sample.value - baseline.get(&sample.key).unwrap_or(&0.0))
        })
        .finish()
}

fn samples(registry: &Registry) -> Vec<Sample> {
    let mut samples = Vec::new();
    for family in registry.gather() {
        let name = family
            .name()
            .strip_suffix("_total")
            .unwrap_or(family.name());
        for metric in family.get_metric() {
            let labels: BTreeMap<_, _> = metric
                .get_label()
                .iter()
                .map(|label| (label.name(), label.value()))
                .collect();
            let labels = serde_json::to_string(&labels).unwrap_or_default();
            let mut add = |suffix, kind, value| {
                samples.push(Sample {
                    key: (format!("{name}{suffix}"), labels.clone()),
                    kind,
                    value,
                })
            };
            match family.get_field_type() {
                MetricType::COUNTER => add("", "counter", metric.get_counter().get_value()),
                MetricType::HISTOGRAM => {
                    add(
                        "_count",
                        "histogram",
                        metric.get_histogram().get_sample_count() as f64,
                    );
                    add("_sum", "histogram", metric.get_histogram().get_sample_sum());
                }
                _ => add("", "gauge", metric.get_gauge().get_value()),
            }
        }
    }
    samples
}
