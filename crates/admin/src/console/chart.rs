//! Charts of the last few minutes, as SVG.

use maud::{Markup, html};
use raftsman_peer::broker::RecentTraffic;

use crate::figures::span;

/// How many colours the style sheet has for series.
const COLOURS: usize = 6;
const HEIGHT: f64 = 100.0;
/// The least number of time slots in a chart, which widens with its data.
const MIN_SLOTS: usize = 30;

/// One value for each slot of time, the latest last.
pub(super) struct Series {
    pub(super) colour: usize,
    pub(super) values: Vec<u64>,
}

/// Draws series of equal length stacked on each other, with axes.
pub(super) fn stacked(title: &str, series: &[Series], label: impl Fn(u64) -> String) -> Markup {
    let slots = series.first().map_or(0, |first| first.values.len());
    let total = |slot: usize| series.iter().map(|one| one.values[slot]).fold(0, u64::saturating_add);
    let top = round_up((0..slots).map(total).max().unwrap_or(0));
    let width = RecentTraffic::SLOT * slots.max(MIN_SLOTS) as u32;
    html! {
        figure.card.chart {
            figcaption { span { (title) } strong { (label(slots.checked_sub(1).map_or(0, total))) } }
            div.plot {
                (areas(series, top))
                span.top { (label(top)) }
                span.middle { (label(top / 2)) }
            }
            div.axis { span { (span(width.as_millis() as i64)) " ago" } span { "now" } }
        }
    }
}

pub(super) fn sparkline(series: Series) -> Markup {
    let top = round_up(series.values.iter().copied().max().unwrap_or(0));
    html! { div.spark { (areas(&[series], top)) } }
}

pub(super) fn colour(index: usize) -> String {
    format!("series{}", index % COLOURS)
}

fn areas(series: &[Series], top: u64) -> Markup {
    let slots = series.first().map_or(0, |first| first.values.len());
    let width = slots.max(MIN_SLOTS);
    let points = |levels: &[u64]| -> Vec<String> {
        let point = |(x, level): (usize, &u64)| format!("{x},{:.1}", HEIGHT * (1.0 - *level as f64 / top as f64));
        (width - slots..).zip(levels).map(point).collect()
    };
    let mut floor = vec![0; slots];
    let layers = series.iter().map(|one| {
        let roof: Vec<u64> = floor.iter().zip(&one.values).map(|(floor, value)| value.saturating_add(*floor)).collect();
        let (line, mut back) = (points(&roof).join(" "), points(&floor));
        back.reverse();
        floor = roof;
        html! { g.(colour(one.colour)) { polygon points={ (line) " " (back.join(" ")) } {} polyline points=(line) {} } }
    });
    let layers: Vec<Markup> = layers.collect();
    html! {
        svg viewBox={ "0 0 " (width - 1) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
            @for layer in layers.iter().rev() { (layer) }
        }
    }
}

/// The next value whose half is a round number too.
fn round_up(highest: u64) -> u64 {
    let unit = 10_u64.pow(highest.max(1).ilog10());
    let steps = [2, 4, 6, 8, 10].map(|step| unit.saturating_mul(step));
    steps.into_iter().find(|top| *top >= highest).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_stack_up_to_a_round_top_and_end_at_the_right() {
        assert_eq!([0, 3, 1000, 8001, u64::MAX].map(round_up), [2, 4, 2000, 10_000, u64::MAX]);
        let series = [vec![0, 10], vec![10, 20]].map(|values| Series { colour: 0, values });
        let chart = stacked("", &series, |value| value.to_string()).0;
        assert!(chart.contains("<strong>30</strong>") && chart.contains(r#"points="28,75.0 29,25.0""#), "{chart}");
    }
}
