//! The figures of one scrape. Nothing is kept between two, so no series outlives its subject.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};

/// Each name gets `heddle_` before it, and a counter's also `_total` after it.
pub struct Sheet(Registry);

impl Default for Sheet {
    fn default() -> Self {
        Self(Registry::with_prefix("heddle"))
    }
}

/// For seconds: `count` buckets from `least`, each about three times the last.
pub fn durations(least: f64, count: i32) -> Histogram {
    let bound = |step: i32| [1.0, 3.0][step as usize % 2] * 10f64.powi(step / 2) * least;
    // To the microsecond, so that each is written as a round number.
    Histogram::new((0..count).map(|step| (bound(step) * 1e6).round() / 1e6))
}

impl Sheet {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.gauges(name, help, [], [([], value)]);
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.counters(name, help, [], [([], value)]);
    }

    pub fn gauges<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let rows = rows.into_iter().map(|(values, it)| (values, ConstGauge::new(it))).collect();
        self.add(Family { name, help, kind: MetricType::Gauge, labels, rows });
    }

    pub fn counters<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], u64)>,
    ) {
        let rows = rows.into_iter().map(|(values, it)| (values, ConstCounter::new(it))).collect();
        self.add(Family { name, help, kind: MetricType::Counter, labels, rows });
    }

    pub fn histograms<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], Histogram)>,
    ) {
        let rows = rows.into_iter().collect();
        self.add(Family { name, help, kind: MetricType::Histogram, labels, rows });
    }

    fn add(&mut self, family: impl Collector) {
        self.0.register_collector(Box::new(family));
    }
}

/// In Prometheus's text format.
impl fmt::Display for Sheet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        prometheus_text::encode(f, &self.0)
    }
}

#[derive(Debug)]
struct Family<M, const N: usize> {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    labels: [&'static str; N],
    rows: Vec<([String; N], M)>,
}

impl<M, const N: usize> Collector for Family<M, N>
where
    M: EncodeMetric + fmt::Debug + Send + Sync + 'static,
{
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        if let (0, [(_, only)]) = (N, &self.rows[..]) {
            return only.encode(family);
        }
        self.rows.iter().try_for_each(|(values, metric)| {
            let labels: [_; N] = std::array::from_fn(|at| (self.labels[at], &*values[at]));
            metric.encode(family.encode_family(&labels)?)
        })
    }
}
