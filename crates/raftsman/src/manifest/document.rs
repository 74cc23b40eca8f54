//! Walks a TOML document, noting each problem with its line. serde would stop at the first.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use crate::arguments::nearest;

/// A key with its value.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) key: &'a str,
    value: &'a DeValue<'a>,
    /// The position in the text.
    at: usize,
}

pub(super) struct Walk {
    line_ends: Vec<usize>,
    problems: Vec<(usize, String)>,
}

impl<'a> Entry<'a> {
    pub(super) fn root(value: &'a DeValue<'a>) -> Self {
        Self { key: "the file", value, at: 0 }
    }

    /// The values beneath this entry under their whole keys, since TOML reads `retention.ms = 5` as a table `retention`.
    pub(super) fn leaves(self) -> Vec<(String, Self)> {
        let Some(table) = self.value.as_table().filter(|table| !table.is_empty()) else {
            return vec![(self.key.to_owned(), self)];
        };
        let leaves = entries(table).flat_map(Self::leaves);
        leaves.map(|(rest, leaf)| (format!("{}.{rest}", self.key), leaf)).collect()
    }
}

impl Walk {
    pub(super) fn new(text: &str) -> Self {
        Self { line_ends: text.match_indices('\n').map(|(at, _)| at).collect(), problems: Vec::new() }
    }

    pub(super) fn line_at(&self, position: usize) -> usize {
        self.line_ends.partition_point(|end| *end < position) + 1
    }

    pub(super) fn problem(&mut self, entry: Entry, problem: impl ToString) {
        self.problem_at(entry.at, problem);
    }

    pub(super) fn problem_at(&mut self, position: usize, problem: impl ToString) {
        self.problems.push((self.line_at(position), problem.to_string()));
    }

    /// The problems in the order of their lines.
    pub(super) fn finish(mut self) -> Vec<String> {
        self.problems.sort();
        self.problems.into_iter().map(|(line, problem)| format!("line {line}: {problem}")).collect()
    }

    /// The entries of a table whose keys are names of the user's choice.
    pub(super) fn table<'a>(&mut self, entry: Entry<'a>) -> Vec<Entry<'a>> {
        let table = self.expect(entry, "a table", entry.value.as_table());
        table.into_iter().flat_map(entries).collect()
    }

    /// The items of an array, each under the array's key.
    pub(super) fn array<'a>(&mut self, entry: Entry<'a>) -> Vec<Entry<'a>> {
        let items = self.expect(entry, "an array", entry.value.as_array()).into_iter().flat_map(|items| items.iter());
        items.map(|item| Entry { value: item.get_ref(), at: item.span().start, ..entry }).collect()
    }

    /// The entries of a table whose keys are `known`, in any letter case and with `-` for `_`. `advice` may explain another.
    pub(super) fn fields<'a>(
        &mut self,
        owner: Entry<'a>,
        known: &[&'static str],
        advice: impl Fn(Entry) -> Option<String>,
    ) -> BTreeMap<&'static str, Entry<'a>> {
        let mut fields = BTreeMap::new();
        for entry in self.table(owner) {
            let key = entry.key.trim().to_ascii_lowercase().replace(['-', '.'], "_");
            match known.iter().find(|name| **name == key) {
                Some(name) if fields.insert(*name, entry).is_some() => self.problem(entry, twice(name)),
                Some(_) => {}
                None => {
                    let advice = advice(entry).unwrap_or_else(|| unknown_key_advice(owner, entry, known));
                    self.problem(entry, format_args!("unknown key {:?} in {}; {advice}", entry.key, owner.key));
                }
            }
        }
        fields
    }

    /// A value as Kafka would write it, whichever of TOML's types it has. A list has commas between its items.
    pub(super) fn text(&mut self, entry: Entry) -> Option<String> {
        let text = match entry.value {
            DeValue::Array(items) => {
                items.iter().map(|item| scalar(item.get_ref())).collect::<Option<Vec<_>>>().map(|items| items.join(","))
            }
            value => scalar(value),
        };
        self.expect(entry, "a string, a number, a boolean or a list of those", text)
    }

    /// A value that is one name, and so no list.
    pub(super) fn name(&mut self, entry: Entry) -> Option<String> {
        self.expect(entry, "a string", scalar(entry.value))
    }

    pub(super) fn parse<T>(&mut self, entry: Entry, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = self.text(entry)?;
        let invalid = |why| self.problem(entry, format_args!("invalid value {text:?} for {}: {why}", entry.key));
        parse(text.trim()).map_err(invalid).ok()
    }

    fn expect<T>(&mut self, entry: Entry, expected: &str, found: Option<T>) -> Option<T> {
        if found.is_none() {
            let Entry { key, value, .. } = entry;
            self.problem(entry, format_args!("{key} must be {expected}, but its type is {}", value.type_str()));
        }
        found
    }
}

pub(super) fn twice(what: impl std::fmt::Display) -> String {
    format!("{what} is given twice")
}

fn entries<'a>(table: &'a DeTable<'a>) -> impl Iterator<Item = Entry<'a>> {
    table.iter().map(|(key, value)| Entry { key: key.get_ref(), value: value.get_ref(), at: key.span().start })
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string()),
        DeValue::Float(number) => Some(number.as_str().parse::<f64>().ok()?.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

fn unknown_key_advice(owner: Entry, entry: Entry, known: &[&'static str]) -> String {
    let advice = match nearest(entry.key, known.iter().copied()) {
        Some(near) => format!("the nearest known one is {near}"),
        None => format!("expected one of {}", known.join(", ")),
    };
    let may_be_dotted_name = entry.value.is_table() && owner.at > 0;
    if !may_be_dotted_name {
        return advice;
    }
    format!("{advice}. A name with dots needs quotes, as in \"{}.{}\"", owner.key, entry.key)
}
