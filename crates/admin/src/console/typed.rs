//! Reads what has been typed into a field, the same way on every page. An empty field gives `None`.

use std::str::FromStr;

use raftsman_ids::Timestamp;
use tonic::Status;

/// Reads a whole number, which may have the commas that the console shows it with. `what` names the field in the error.
pub(super) fn number<T: FromStr>(text: &str, what: &str) -> Result<Option<T>, Status> {
    let text = text.trim();
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let parsed = || text.replace(',', "").parse().ok().filter(|_| is_grouped);
    let wrong = || Status::invalid_argument(format!("{text:?} cannot be {what}"));
    (!text.is_empty()).then(|| parsed().ok_or_else(wrong)).transpose()
}

pub(super) fn time(text: &str) -> Result<Option<Timestamp>, Status> {
    let wrong = |why| Status::invalid_argument(format!("{text:?} is no time: {why}"));
    (!text.trim().is_empty()).then(|| raftsman_units::time(text).map_err(wrong)).transpose()
}

/// Reads a header's name, and its value if there is a `=`. The value keeps its spaces, unless the `=` has one before it too.
pub(super) fn header(text: &str) -> Option<(&str, Option<&str>)> {
    let (name, value) = text
        .split_once('=')
        .map_or((text, None), |(name, value)| (name, Some(if name.ends_with(' ') { value.trim() } else { value })));
    (!text.trim().is_empty()).then_some((name.trim(), value))
}
