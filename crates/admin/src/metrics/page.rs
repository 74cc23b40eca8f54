//! Writes series straight from figures, with no registry of them in between.

use std::fmt::{self, Write};
use std::time::Duration;

use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, EncodeLabelValue, LabelValueEncoder, MetricEncoder, NoLabelSet,
};
use prometheus_client::metrics::MetricType;
use raftsman_peer::broker::{BUCKET_BOUNDS_MICROS, Distribution};

pub(super) struct Page<'a>(pub(super) DescriptorEncoder<'a>);

/// A label's value. The encoder escapes it.
#[derive(Clone, Copy)]
pub(super) enum Label<'a> {
    Text(&'a str),
    Number(i32),
}

pub(super) type Labels<'a, const N: usize> = [(&'static str, Label<'a>); N];

pub(super) const UNLABELLED: Labels<'static, 0> = [];

impl Page<'_> {
    pub(super) fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.gauges(name, help, [(UNLABELLED, value)])
    }

    pub(super) fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.counters(name, help, [(UNLABELLED, value)])
    }

    pub(super) fn seconds_counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, Duration)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, series, |mut metric, value| {
            metric.encode_counter::<NoLabelSet, _, u64>(&value.as_secs_f64(), None)
        })
    }

    pub(super) fn gauges<V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, V)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, series, |mut metric, value| metric.encode_gauge(&value))
    }

    /// Writes a family of counters. The encoder adds `_total` to the name.
    pub(super) fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, series, |mut metric, value| {
            metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub(super) fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, &'a Distribution)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Histogram, series, |mut metric, durations| {
            let bounds = BUCKET_BOUNDS_MICROS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(durations.buckets.iter().copied()).collect();
            metric.encode_histogram::<NoLabelSet>(durations.total.as_secs_f64(), durations.count(), &buckets, None)
        })
    }

    fn family<V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, V)>,
        write: impl Fn(MetricEncoder<'_>, V) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| write(family.encode_family(&labels)?, value))
    }
}

impl EncodeLabelValue for Label<'_> {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => encoder.write_str(text),
            Self::Number(number) => EncodeLabelValue::encode(number, encoder),
        }
    }
}
