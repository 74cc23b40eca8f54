//! The flags that choose which records `consume` prints.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::value_parser;
use raftsman_ids::Timestamp;
use raftsman_records::Criteria;

use crate::units;

const RANGE: &str = "Where to start and stop";
const FILTERS: &str = "Filters, all of which a record must pass";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Selection {
    /// Start at the oldest record, where the group has no offset [default: only those written from now on]
    #[arg(long, help_heading = RANGE)]
    pub(super) from_beginning: bool,
    /// Start at this offset in each partition, or with -N that many before its end
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = RANGE)]
    #[arg(conflicts_with = "group")]
    pub(super) offset: Option<i64>,
    /// Only records of this time or later: RFC 3339, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = units::time, conflicts_with = "group", help_heading = RANGE)]
    pub(super) since: Option<Timestamp>,
    /// Only records from before this time; ends once it has passed
    #[arg(long, value_name = "TIME", value_parser = units::time, conflicts_with = "group", help_heading = RANGE)]
    pub(super) until: Option<Timestamp>,
    /// Stop before this offset in each partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..), help_heading = RANGE)]
    pub(super) until_offset: Option<i64>,
    /// Stop where the topic ends now; starts at the oldest record unless told otherwise
    #[arg(short = 'e', long, help_heading = RANGE)]
    pub(super) to_end: bool,
    /// The whole key
    #[arg(long, value_name = "K", allow_hyphen_values = true, help_heading = FILTERS)]
    key: Option<OsString>,
    /// A header, with its whole value or with any; may be repeated
    #[arg(short = 'H', long, value_name = "NAME[=VALUE]", help_heading = FILTERS)]
    #[arg(value_parser = OsStringValueParser::new().try_map(header))]
    header: Vec<(String, Option<Vec<u8>>)>,
    /// A regular expression that matches somewhere in the value
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = FILTERS)]
    grep: Option<String>,
}

impl Selection {
    pub(super) fn criteria(&self) -> Criteria {
        let (key, headers, pattern) =
            (self.key.clone().map(OsString::into_vec), self.header.clone(), self.grep.clone());
        Criteria { key, headers, pattern, since: self.since, until: self.until }
    }

    /// Whether the brokers could spare the network many of the records that lie between the start and the end.
    pub(super) fn is_search(&self) -> bool {
        self.criteria() != Criteria { since: self.since, ..Criteria::default() }
    }

    /// Whether reading starts at the oldest record if no flag and no group names a place. A reader that is to stop would
    /// otherwise print nothing.
    pub(super) fn defaults_to_oldest(&self) -> bool {
        self.from_beginning || self.to_end || self.until.is_some() || self.until_offset.is_some()
    }

    /// Whether reading stops at the topic's present end.
    pub(super) fn stops_at_end(&self) -> bool {
        self.to_end || self.until.is_some_and(|until| until <= Timestamp::now())
    }
}

fn header(text: OsString) -> Result<(String, Option<Vec<u8>>), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let name = parts.next().and_then(|name| str::from_utf8(name).ok()).ok_or("a header's name must be UTF-8")?;
    Ok((name.trim().to_owned(), parts.next().map(Vec::from)))
}
