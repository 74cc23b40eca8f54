//! `raftsman group reset-offsets`, with the flags of `kafka-consumer-groups --reset-offsets`.

use clap::value_parser;
use raftsman_ids::{Timestamp, TopicName};
use raftsman_rpc::admin::reset_offsets_request::To;
use raftsman_rpc::admin::{OffsetReset, ResetOffsetsRequest, TopicPartitions};

use super::client;
use crate::admin_client::AdminClient;
use crate::output::{self, Output, or_else, table};
use crate::units;

#[derive(clap::Args)]
pub(super) struct Args {
    group: String,
    /// A topic, or some of its partitions, as in orders:0,2; may be repeated
    #[arg(long, value_name = "TOPIC[:P,...]", value_parser = topic_partitions)]
    topic: Vec<TopicPartitions>,
    /// Every partition that the group has an offset for [default]
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,
    #[command(flatten)]
    target: Target,
    /// If the group does not exist, create it as a share group
    #[arg(long)]
    share: bool,
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Only show them [default]
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// To the end of the log
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that the log has
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// By this many records from the committed offset; negative goes back
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// To the first record at this time or later, such as 2026-01-31T09:30:00+01:00; with no zone it is UTC
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    to_datetime: Option<Timestamp>,
    /// To the first record of the last DURATION, such as 1h30m or PT1H30M
    #[arg(long, value_name = "DURATION", value_parser = duration_millis)]
    by_duration: Option<i64>,
}

impl Args {
    pub(super) async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let to = Some(self.target.into());
        let request = ResetOffsetsRequest {
            id: self.group.clone(),
            topics: self.topic,
            dry_run: !self.execute,
            to,
            share: self.share,
            plan: Vec::new(),
        };
        let call = async |channel| client(channel).reset_offsets(request.clone()).await;
        let reset =
            if self.execute { admin.write("raftsman group describe", call).await? } else { admin.read(call).await? };
        let row = |one: &OffsetReset| {
            [
                self.group.clone(),
                one.topic.clone(),
                one.partition.to_string(),
                one.new_offset.to_string(),
                or_else(one.old_offset, ""),
            ]
        };
        let header = ["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET", "OLD-OFFSET"];
        output.result(&reset, |reset| table(header, reset.offsets.iter().map(row)))?;
        if !self.execute {
            output::note("This was a dry run. Add --execute to commit these offsets.");
        }
        Ok(())
    }
}

impl From<Target> for To {
    fn from(target: Target) -> Self {
        match target {
            Target { to_offset: Some(offset), .. } => Self::Offset(offset),
            Target { shift_by: Some(records), .. } => Self::Shift(records),
            Target { to_datetime: Some(time), .. } => Self::TimestampMs(time.0),
            Target { by_duration: Some(millis), .. } => Self::TimestampMs((Timestamp::now().0 - millis).max(0)),
            Target { to_earliest: true, .. } => Self::Earliest(true),
            Target { to_latest, .. } => Self::Latest(to_latest),
        }
    }
}

fn topic_partitions(text: &str) -> Result<TopicPartitions, String> {
    let (name, listed) = text.split_once(':').map_or((text, None), |(name, listed)| (name, Some(listed)));
    let name = name.trim().parse::<TopicName>().map_err(|error| error.to_string())?.to_string();
    let partitions = listed.into_iter().flat_map(|listed| listed.split(',')).map(|index| index.trim().parse());
    let partitions =
        partitions.collect::<Result<_, _>>().map_err(|_| "expected partition numbers, as in orders:0,2")?;
    Ok(TopicPartitions { name, partitions })
}

/// Parses a duration in days, hours, minutes and seconds. ISO 8601 writes one as `P1DT2H3M4S`, where an `M` before the
/// `T` would be a month.
fn duration_millis(text: &str) -> Result<i64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (days, rest) = text.strip_prefix('p').map_or(("", &*text), |iso| iso.split_once('t').unwrap_or((iso, "")));
    let millis = |part: &str| {
        let (count, unit) = part.split_at_checked(part.len() - 1)?;
        let (_, seconds) =
            [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)].into_iter().find(|(name, _)| *name == unit)?;
        Some(i64::from(count.trim().parse::<u32>().ok()?) * seconds * 1000)
    };
    let parts = [days, rest].concat();
    let total =
        parts.split_inclusive(char::is_alphabetic).try_fold(0_i64, |total, part| total.checked_add(millis(part)?));
    total
        .filter(|_| !parts.is_empty() && !days.contains('m'))
        .ok_or_else(|| "expected a duration such as 2d, 1h30m, 45s or PT1H30M".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_plain_or_iso() {
        for text in ["1d1h30m", "25h 30m", "91800s", "P1DT1H30M", "PT25H30M0S"] {
            assert_eq!(duration_millis(text), Ok(91_800_000), "{text}");
        }
        for text in ["", "PT", "90", "P1M", "-1h", "1w", "500ms", "1é"] {
            assert!(duration_millis(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_topic_may_list_partitions() {
        assert_eq!(topic_partitions("t:0, 2").unwrap().partitions, [0, 2]);
        assert!(topic_partitions("t").unwrap().partitions.is_empty());
        assert!(topic_partitions("t:").is_err() && topic_partitions("a,b").is_err());
    }
}
