//! The types of settings, and the one spelling of each value.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use raftsman_ids::TopicName;

use super::OffsetReset;

/// The values that a setting takes.
#[derive(Debug, PartialEq)]
pub enum Kind {
    Flag,
    /// A 32-bit integer, from this one up.
    Int(i32),
    /// A 32-bit integer, from the first to the second.
    Between(i32, i32),
    /// A 64-bit integer, from this one up.
    Long(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    /// One or more of these, separated by commas.
    SomeOf(&'static [&'static str]),
    /// As `SomeOf`, or else none.
    AnyOf(&'static [&'static str]),
    /// `address:count` pairs separated by commas.
    AddressLimits,
    /// `*`, or `partition:broker` pairs separated by commas.
    Replicas,
    /// An [`OffsetReset`].
    ResetStrategy,
    /// The name of a topic that is not internal, or nothing.
    UserTopic,
    /// Text that is checked where it is used.
    Text,
    /// Text that is never shown.
    Secret,
}

impl Kind {
    /// The value in its one spelling, if it is of this kind.
    pub(super) fn normalize(&self, value: &str) -> Option<String> {
        let value = value.trim();
        match *self {
            Self::Flag => choose(&["true", "false"], value).map(str::to_owned),
            Self::Int(least) => value.parse::<i32>().ok().filter(|n| *n >= least).map(|n| n.to_string()),
            Self::Between(least, most) => {
                value.parse().ok().filter(|n| (least..=most).contains(n)).map(|n| n.to_string())
            }
            Self::Long(least) => value.parse::<i64>().ok().filter(|n| *n >= least).map(|n| n.to_string()),
            Self::Ratio => value.parse::<f64>().ok().filter(|n| (0.0..=1.0).contains(n)).map(|_| value.to_owned()),
            Self::OneOf(choices) => choose(choices, value).map(str::to_owned),
            Self::AnyOf(_) | Self::AddressLimits | Self::UserTopic if value.is_empty() => Some(String::new()),
            Self::AddressLimits => list(value, |pair| address_limit(pair).map(|_| pair.to_owned())),
            Self::SomeOf(choices) | Self::AnyOf(choices) => {
                list(value, |item| choose(choices, item).map(str::to_owned))
            }
            Self::Replicas if matches!(value, "" | "*") => Some(value.to_owned()),
            Self::Replicas => list(value, |pair| {
                let (partition, broker) = pair.split_once(':')?;
                Some(format!("{}:{}", partition.parse::<u32>().ok()?, broker.parse::<u32>().ok()?))
            }),
            Self::ResetStrategy => OffsetReset::normalize(value),
            Self::UserTopic => {
                (value.parse::<TopicName>().is_ok() && !value.starts_with("__")).then(|| value.to_owned())
            }
            Self::Text | Self::Secret => Some(value.to_owned()),
        }
    }

    /// Whether two normalized values mean the same. Lists keep the order that they were given in, and ratios their digits.
    pub(super) fn equates(&self, one: &str, other: &str) -> bool {
        match self {
            Self::Ratio => one.parse::<f64>().ok() == other.parse().ok(),
            Self::ResetStrategy => OffsetReset::parse(one) == OffsetReset::parse(other),
            _ if self.is_list() => BTreeSet::from_iter(one.split(',')) == BTreeSet::from_iter(other.split(',')),
            _ => one == other,
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::SomeOf(_) | Self::AnyOf(_) | Self::Replicas)
    }
}

/// Reads one item of [`Kind::AddressLimits`].
pub fn address_limit(pair: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = pair.rsplit_once(':')?;
    Some((address.trim().trim_matches(['[', ']']).parse().ok()?, count.trim().parse().ok()?))
}

fn choose(choices: &[&'static str], value: &str) -> Option<&'static str> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value))
}

/// The items in their one spelling, each once.
fn list(value: &str, item: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut items = value.split(',').map(|text| item(text.trim())).collect::<Option<Vec<String>>>()?;
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
    Some(items.join(","))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => write!(f, "true or false"),
            Self::Int(least) => write!(f, "a 32-bit integer, at least {least}"),
            Self::Between(least, most) => write!(f, "an integer from {least} to {most}"),
            Self::Long(least) => write!(f, "an integer, at least {least}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::SomeOf(choices) => write!(f, "one or more of {}", choices.join(", ")),
            Self::AnyOf(choices) => write!(f, "any of {}", choices.join(", ")),
            Self::AddressLimits => write!(f, "a list of address:count, with IP addresses and not host names"),
            Self::Replicas => write!(f, "* or a list of partition:broker"),
            Self::ResetStrategy => {
                write!(f, "latest, earliest, or by_duration: and an ISO 8601 duration such as P1DT12H")
            }
            Self::UserTopic => write!(f, "a legal topic name that does not begin with __"),
            Self::Text | Self::Secret => write!(f, "text"),
        }
    }
}
