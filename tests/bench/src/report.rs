//! Figures, and the table of them.

use std::fmt;

use crate::product::Product;
use crate::scenarios::Scenario;

/// One measurement, whose name ends with its unit.
pub(crate) struct Figure {
    name: String,
    value: f64,
    more_is_better: bool,
}

#[derive(Default)]
pub(crate) struct Report {
    rows: Vec<Row>,
    failures: Vec<String>,
}

struct Row {
    name: String,
    more_is_better: bool,
    raftsman: Option<f64>,
    kafka: Option<f64>,
}

impl Figure {
    /// A figure of which more is better.
    pub(crate) fn gain(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value, more_is_better: true }
    }

    /// A figure of which less is better.
    pub(crate) fn cost(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value, more_is_better: false }
    }

    pub(crate) fn under(self, condition: &str) -> Self {
        Self { name: format!("{condition}, {}", self.name), ..self }
    }

    /// Each figure's median over rounds that gave the same figures.
    pub(crate) fn medians<const N: usize>(rounds: [Vec<Self>; N]) -> Vec<Self> {
        let across = |at: usize| median(rounds.each_ref().map(|round| round[at].value));
        rounds[0]
            .iter()
            .enumerate()
            .map(|(at, one)| Self { name: one.name.clone(), value: across(at), ..*one })
            .collect()
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, number(self.value))
    }
}

impl Report {
    pub(crate) fn add(&mut self, product: &Product, figures: Vec<Figure>) {
        for Figure { name, value, more_is_better } in figures {
            let at = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
                self.rows.push(Row { name, more_is_better, raftsman: None, kafka: None });
                self.rows.len() - 1
            });
            let row = &mut self.rows[at];
            *(if product.is_kafka() { &mut row.kafka } else { &mut row.raftsman }) = Some(value);
        }
    }

    pub(crate) fn add_failure(&mut self, product: &Product, scenario: Scenario) {
        self.failures.push(format!("\n**{product} failed `{scenario}`.**\n"));
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// How many times better Raftsman is, in each figure that both products have. Below 1 it is worse.
    pub(crate) fn advantages(&self) -> Vec<(&str, f64)> {
        self.rows.iter().filter_map(|row| Some((row.name.as_str(), row.advantage()?))).collect()
    }

    pub(crate) fn markdown(&self) -> String {
        let columns = if self.rows.iter().any(|row| row.kafka.is_some()) { 5 } else { 2 };
        let header = ["Figure", "Raftsman", "Kafka", "Ratio", "Raftsman is"].map(String::from);
        let rule = ["---", "--:", "--:", "--:", "---"].map(String::from);
        let lines = [header, rule].into_iter().chain(self.rows.iter().map(Row::cells));
        lines.map(|cells| format!("| {} |\n", cells[..columns].join(" | "))).chain(self.failures.clone()).collect()
    }
}

impl Row {
    fn ratio(&self) -> Option<f64> {
        Some(self.raftsman? / self.kafka?).filter(|ratio| ratio.is_normal())
    }

    fn advantage(&self) -> Option<f64> {
        self.ratio().map(|ratio| if self.more_is_better { ratio } else { ratio.recip() })
    }

    fn cells(&self) -> [String; 5] {
        let [raftsman, kafka, ratio] =
            [self.raftsman, self.kafka, self.ratio()].map(|cell| cell.map_or_else(String::new, number));
        let comparison = self.advantage().map_or_else(String::new, |advantage| match advantage {
            1.0.. => format!("{} better", times(advantage)),
            _ => format!("**{} worse**", times(advantage)),
        });
        [self.name.clone(), raftsman, kafka, ratio, comparison]
    }
}

pub(crate) fn median<const N: usize>(mut values: [f64; N]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[N / 2]
}

/// A ratio in words: `2.5×`, for an advantage of 2.5 or of 0.4.
pub(crate) fn times(advantage: f64) -> String {
    let factor = advantage.max(advantage.recip());
    format!("{factor:.*}×", usize::from(factor < 9.95))
}

/// Formats a number with three significant digits, and with commas between thousands.
fn number(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let digits = format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize);
    if value < 1000.0 {
        return digits;
    }
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_says_who_wins_whichever_way_a_figure_counts() {
        let mut report = Report::default();
        let ours = vec![Figure::gain("requests/s", 36_400.2), Figure::cost("ms", 0.0512), Figure::cost("alarms", 0.0)];
        report.add(&Product::Raftsman { binary: "".into() }, ours);
        assert!(report.markdown().starts_with("| Figure | Raftsman |\n") && report.advantages().is_empty());

        let theirs = vec![Figure::gain("requests/s", 2350.0), Figure::cost("ms", 0.0256)];
        report.add(&Product::Kafka { home: "".into() }, theirs);
        let rows = [
            "| requests/s | 36,400 | 2,350 | 15.5 | 15× better |",
            "| ms | 0.0512 | 0.0256 | 2.00 | **2.0× worse** |",
            "| alarms | 0 |  |  |  |",
        ];
        assert_eq!(report.markdown().lines().skip(2).collect::<Vec<_>>(), rows);
    }
}
