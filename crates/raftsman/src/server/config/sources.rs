//! The settings that a node was given, and which source beats which.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use raftsman_metadata::settings::{
    ADVERTISED_LISTENERS, Configs, InvalidSetting, LISTENERS, Layers, ORDERED, Scope, Setting, Validated,
};
use raftsman_node::properties;

use super::variables::{self, Variables};
use crate::output::commas;
use crate::server::Args;

/// The sources of settings. From weakest to strongest, they are the file, `KAFKA_*`, `RAFTSMAN_SET`, a setting's own
/// variable, its own flag, and `--set`.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) settings: Configs,
    pub(super) ignored: BTreeSet<String>,
    /// The `KAFKA_*` variables that stand for no setting.
    pub(super) unread: Vec<String>,
    /// All that any source says, whether or not a stronger one beats it.
    pub(super) given: Vec<Given>,
    /// The keys and values that are refused, each after its origin.
    pub(super) faults: Vec<(String, InvalidSetting)>,
    /// Where each setting came from.
    pub(super) origins: Configs,
}

pub(super) struct Given {
    pub(super) origin: String,
    pub(super) key: String,
    pub(super) value: String,
}

const SET_FLAG: &str = "--set";

impl Sources {
    pub(super) fn read(args: &Args, variables: &Variables) -> anyhow::Result<Self> {
        variables.ensure_none_is_misnamed()?;
        let mut sources = Self::default();
        let default_file = variables.get(variables::DEFAULT_CONFIG).map(PathBuf::from);
        // A file that cannot be looked at is not taken for absent.
        let default_file = default_file.filter(|path| path.try_exists().unwrap_or(true));
        let file = args.config.as_deref().or(default_file.as_deref());
        if let Some(path) = file {
            sources.add(&path.display().to_string(), &read_file(path)?);
        }
        let kafkas = variables.kafkas()?;
        sources.unread = kafkas.unread;
        let pairs = Vec::from_iter(kafkas.given.iter().map(|one| (one.key.clone(), one.value.clone())));
        sources.add("KAFKA_*", &pairs);
        sources.faults.extend(kafkas.faults);
        // Two variables may spell one setting.
        kafkas.given.iter().for_each(|one| sources.note_if_valid(&one.origin, &one.key, &one.value));
        sources.add(variables::SET, &variables.set_pairs()?);
        sources.add(SET_FLAG, &args.set);

        // clap shows only a flag where its variable is set too.
        for (setting, variable, flag, flagged) in [
            (LISTENERS, "RAFTSMAN_LISTEN", "--listen", &args.listen),
            (ADVERTISED_LISTENERS, "RAFTSMAN_ADVERTISE", "--advertise", &args.advertise),
        ] {
            let flagged = commas(flagged.iter().map(|one| format!("{}://{}", one.name, one.address)));
            sources.note(variable, name(setting), variables.get(variable).unwrap_or_default());
            sources.note(flag, name(setting), &flagged);
        }
        let other_files = variables.get("RAFTSMAN_CONFIG").map(Path::new).into_iter().chain(default_file.as_deref());
        other_files.filter(|path| Some(*path) != file).for_each(|path| sources.note_replaced_file(path));
        Ok(sources)
    }

    /// Nothing in it takes effect, so its faults are no matter.
    fn note_replaced_file(&mut self, path: &Path) {
        for (key, value) in read_file(path).unwrap_or_default() {
            self.note_if_valid(&path.display().to_string(), &key, &value);
        }
    }

    fn note_if_valid(&mut self, origin: &str, key: &str, value: &str) {
        let Validated { configs, .. } = Scope::Startup.validate([(key, value)]).unwrap_or_default();
        configs.iter().for_each(|(key, value)| self.note(origin, key, value));
    }

    fn note(&mut self, origin: &str, key: &str, value: &str) {
        self.given.push(Given { origin: origin.to_owned(), key: key.to_owned(), value: value.to_owned() });
    }

    pub(super) fn check_orders(&self) -> anyhow::Result<()> {
        ORDERED.iter().try_for_each(|(lower, higher)| self.check_order(lower, higher))
    }

    fn check_order(&self, lower: &Setting, higher: &Setting) -> anyhow::Result<()> {
        let [low, high] = [lower, higher].map(|setting| Layers::new(&self.settings).number(setting));
        ensure!(low <= high, "{}, which is {low}, must not be above {}, which is {high}", name(lower), name(higher));
        Ok(())
    }

    /// Each source is validated alone, so that an alias in a stronger one beats the main name in a weaker.
    fn add(&mut self, origin: &str, pairs: &[(String, String)]) {
        let pairs = pairs.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let (valid, faults) = Scope::Startup.validate_all(pairs);
        self.faults.extend(faults.into_iter().map(|fault| (origin.to_owned(), fault)));
        valid.configs.iter().for_each(|(key, value)| self.note(origin, key, value));
        self.origins.extend(valid.configs.keys().map(|key| (key.clone(), origin.to_owned())));
        self.settings.extend(valid.configs);
        self.ignored.extend(valid.ignored);
    }

    pub(super) fn text(&self, setting: &Setting) -> &str {
        Layers::new(&self.settings).text(setting)
    }

    pub(super) fn list<T>(&self, setting: &Setting, parse: fn(&str) -> Result<T, String>) -> anyhow::Result<Vec<T>> {
        items(self.text(setting)).map(|item| parse(item).map_err(|cause| self.invalid(setting, &cause))).collect()
    }

    /// What the flag or variable that stands for `setting` gave, unless `--set` beats it.
    pub(super) fn flag<T: Default>(&self, setting: &Setting, given: T) -> T {
        if self.origin(setting) == SET_FLAG { T::default() } else { given }
    }

    /// As [`Self::flag`] for a list, where `otherwise` stands in for an empty one.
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

    /// Names the flag that stands for `setting` as its origin, if it was given and `--set` does not beat it.
    pub(super) fn record_flag(&mut self, setting: &Setting, flag: String) {
        if self.origin(setting) != SET_FLAG {
            self.origins.insert(name(setting).to_owned(), flag);
        }
    }

    pub(super) fn origin(&self, setting: &Setting) -> &str {
        self.origin_of(name(setting))
    }

    pub(super) fn origin_of(&self, key: &str) -> &str {
        self.origins.get(key).map_or("the default", String::as_str)
    }
}

impl Given {
    pub(super) fn is(&self, setting: &Setting) -> bool {
        self.key == name(setting)
    }
}

/// The items of a list with commas.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn read_file(path: &Path) -> anyhow::Result<Vec<(String, String)>> {
    properties::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn name(setting: &Setting) -> &'static str {
    setting.node_name().expect("only a node's settings are read at startup")
}
