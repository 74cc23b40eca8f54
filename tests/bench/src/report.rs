//! Figures, and the table of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::contender::Contender;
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
    /// Each contender's value in each run.
    runs: BTreeMap<Contender, Vec<f64>>,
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
        let across = |at: usize| median(&rounds.each_ref().map(|round| round[at].value));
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
    pub(crate) fn add(&mut self, contender: Contender, figures: Vec<Figure>) {
        for Figure { name, value, more_is_better } in figures {
            let at = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
                self.rows.push(Row { name, more_is_better, runs: BTreeMap::new() });
                self.rows.len() - 1
            });
            self.rows[at].runs.entry(contender).or_default().push(value);
        }
    }

    pub(crate) fn add_failure(&mut self, contender: Contender, scenario: Scenario) {
        self.failures.push(format!("\n**{contender} failed `{scenario}`.**\n"));
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// How many times better Raftsman is than Kafka, both with stock settings. Below 1 it is worse.
    pub(crate) fn advantages(&self) -> Vec<(&str, f64)> {
        self.rows.iter().filter_map(|row| Some((row.name.as_str(), row.advantage()?))).collect()
    }

    pub(crate) fn markdown(&self) -> String {
        let contenders = BTreeSet::from_iter(self.rows.iter().flat_map(|row| row.runs.keys()));
        let compares = !self.advantages().is_empty();
        let line = |name: &str, cell: &dyn Fn(&Contender) -> String, comparison: &str| {
            let cells: String = contenders.iter().map(|contender| format!(" {} |", cell(contender))).collect();
            format!("| {name} |{cells}{}\n", if compares { format!(" {comparison} |") } else { String::new() })
        };
        let head =
            [line("Figure", &Contender::to_string, "Stock against stock"), line("---", &|_| "--:".into(), "---")];
        let rows = self.rows.iter().map(|row| line(&row.name, &|contender| row.cell(contender), &row.comparison()));
        head.into_iter().chain(rows).chain(self.failures.clone()).collect()
    }
}

impl Row {
    fn advantage(&self) -> Option<f64> {
        let of = |contender| self.runs.get(&contender).map(|runs| median(runs));
        let ratio = Some(of(Contender::Raftsman)? / of(Contender::Kafka)?).filter(|ratio| ratio.is_normal())?;
        Some(if self.more_is_better { ratio } else { ratio.recip() })
    }

    fn cell(&self, contender: &Contender) -> String {
        match self.runs.get(contender).map(Vec::as_slice) {
            None => String::new(),
            Some([only]) => number(*only),
            Some(runs) => {
                let [least, most] = [f64::min, f64::max].map(|pick| number(runs.iter().copied().fold(runs[0], pick)));
                format!("{} ({least}–{most})", number(median(runs)))
            }
        }
    }

    fn comparison(&self) -> String {
        self.advantage().map_or_else(String::new, |advantage| match advantage {
            1.0.. => format!("{} better", times(advantage)),
            _ => format!("**{} worse**", times(advantage)),
        })
    }
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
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
        report.add(Contender::Raftsman, ours);
        assert!(report.markdown().starts_with("| Figure | Raftsman |\n") && report.advantages().is_empty());

        let theirs = vec![Figure::gain("requests/s", 2350.0), Figure::cost("ms", 0.0256)];
        report.add(Contender::Kafka, theirs);
        [9000.0, 1200.0]
            .into_iter()
            .for_each(|rate| report.add(Contender::Kafka, vec![Figure::gain("requests/s", rate)]));
        let rows = [
            "| requests/s | 36,400 | 2,350 (1,200–9,000) | 15× better |",
            "| ms | 0.0512 | 0.0256 | **2.0× worse** |",
            "| alarms | 0 |  |  |",
        ];
        assert_eq!(report.markdown().lines().skip(2).collect::<Vec<_>>(), rows);
    }
}
