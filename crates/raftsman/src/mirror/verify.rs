//! `raftsman mirror verify`.

use anyhow::{anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftsman_rpc::admin::{VerifyMirrorRequest, VerifyMirrorResponse};
use serde::Serialize;

use super::client;
use crate::admin_client::AdminClient;
use crate::output::{Output, counted, table};

#[derive(Default, Serialize)]
struct Verified {
    partitions: usize,
    /// The records that are the same on both sides.
    records: i64,
    differences: Vec<VerifyMirrorResponse>,
}

pub(super) async fn run(admin: &mut AdminClient, output: Output, name: &str) -> anyhow::Result<()> {
    let mut stream = admin
        .read(async |channel| client(channel).verify_mirror(VerifyMirrorRequest { name: name.into() }).await)
        .await?;
    let style = ProgressStyle::with_template("{bar:30} {pos} of {len} partitions  {wide_msg}")?;
    let (bar, mut verified) =
        (ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear), Verified::default());
    while let Some(compared) = stream.message().await.map_err(|status| anyhow!("{}", status.message()))? {
        (verified.partitions, verified.records) = (verified.partitions + 1, verified.records + compared.records);
        bar.set_length(compared.total_partitions.unsigned_abs().into());
        bar.set_message(counted(verified.records, "record"));
        bar.inc(1);
        verified.differences.extend(Some(compared).filter(|compared| compared.difference_offset >= 0));
    }
    drop(bar);
    output.result(&verified, text)?;
    match verified.differences.first() {
        None => Ok(()),
        Some(VerifyMirrorResponse { topic, partition, difference_offset, difference, .. }) => {
            bail!("{topic}-{partition} differs from the source at offset {difference_offset}: {difference}")
        }
    }
}

fn text(Verified { partitions, records, differences }: &Verified) -> String {
    if differences.is_empty() {
        return format!(
            "Both sides have the same {} in {}.",
            counted(records, "record"),
            counted(partitions, "partition")
        );
    }
    let row = |one: &VerifyMirrorResponse| {
        [one.topic.clone(), one.partition.to_string(), one.difference_offset.to_string(), one.difference.clone()]
    };
    table(["TOPIC", "PARTITION", "OFFSET", "DIFFERENCE"], differences.iter().map(row))
}
