//! The settings that a node was given, and which source beats which.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, ensure};
use raftsman_metadata::settings::{Configs, Layers, ORDERED, Scope, Setting};

use crate::arguments::key_value;
use crate::server::{Args, properties};

/// From weakest to strongest: the file, `RAFTSMAN_SET`, a setting's own variable, its own flag, and `--set`.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) settings: Configs,
    pub(super) ignored: BTreeSet<String>,
    /// Where each setting came from, for errors.
    origins: Configs,
}

const SET_FLAG: &str = "--set";

impl Sources {
    pub(super) fn read(args: &Args, set_variable: &str) -> anyhow::Result<Self> {
        let mut sources = Self::default();
        if let Some(path) = &args.config {
            let pairs = properties::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            sources.add(&path.display().to_string(), &pairs)?;
        }
        sources.add("RAFTSMAN_SET", &pairs_of(set_variable)?)?;
        sources.add(SET_FLAG, &args.set)?;
        ORDERED.iter().try_for_each(|(lower, higher)| sources.check_order(lower, higher))?;
        Ok(sources)
    }

    fn check_order(&self, lower: &Setting, higher: &Setting) -> anyhow::Result<()> {
        let [low, high] = [lower, higher].map(|setting| Layers::new(&self.settings).number(setting));
        ensure!(low <= high, "{}, which is {low}, must not be above {}, which is {high}", name(lower), name(higher));
        Ok(())
    }

    /// Each source is validated alone, so that an alias in a stronger one beats the main name in a weaker.
    fn add(&mut self, origin: &str, pairs: &[(String, String)]) -> anyhow::Result<()> {
        let pairs = pairs.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let valid = Scope::Startup.validate(pairs).with_context(|| origin.to_owned())?;
        self.origins.extend(valid.configs.keys().map(|key| (key.clone(), origin.to_owned())));
        self.settings.extend(valid.configs);
        self.ignored.extend(valid.ignored);
        Ok(())
    }

    pub(super) fn text(&self, setting: &Setting) -> &str {
        Layers::new(&self.settings).text(setting)
    }

    pub(super) fn list<T>(&self, setting: &Setting, parse: fn(&str) -> Result<T, String>) -> anyhow::Result<Vec<T>> {
        let items = self.text(setting).split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| parse(item).map_err(|cause| self.invalid(setting, &cause))).collect()
    }

    /// What the flag or variable that stands for `setting` gave, unless `--set` beats it.
    pub(super) fn flag<T: Default>(&self, setting: &Setting, given: T) -> T {
        if self.origin(setting) == SET_FLAG { T::default() } else { given }
    }

    /// The same for a list, where `otherwise` stands in for an empty one.
    pub(super) fn flags_or<T>(&self, setting: &Setting, given: Vec<T>, otherwise: Vec<T>) -> Vec<T> {
        let given = self.flag(setting, given);
        if given.is_empty() { otherwise } else { given }
    }

    pub(super) fn invalid(&self, setting: &Setting, cause: &str) -> anyhow::Error {
        anyhow!("{}: {}: {cause}", self.origin(setting), name(setting))
    }

    /// Records the value that is in force, for DescribeConfigs to show.
    pub(super) fn record(&mut self, setting: &Setting, value: impl ToString) {
        self.settings.insert(name(setting).to_owned(), value.to_string());
    }

    fn origin(&self, setting: &Setting) -> &str {
        self.origins.get(name(setting)).map_or("the default", String::as_str)
    }
}

/// A line or a `;` ends a pair, but for the `;` between the principals of `super.users`.
fn pairs_of(variable: &str) -> anyhow::Result<Vec<(String, String)>> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for (item, number) in variable.split([';', '\n']).filter(|item| !item.trim().is_empty()).zip(1..) {
        match pairs.last_mut() {
            Some((_, value)) if item.trim_start().starts_with("User:") => value.extend([";", item]),
            // It is not quoted, since it may be the rest of a password.
            _ => pairs.push(key_value(item).map_err(|error| anyhow!("RAFTSMAN_SET: item {number}: {error}"))?),
        }
    }
    Ok(pairs)
}

fn name(setting: &Setting) -> &'static str {
    setting.node_name().expect("only a node's settings are read at startup")
}
