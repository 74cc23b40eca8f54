//! `raftsman cluster watch`.

use std::io::{self, Write};
use std::time::Duration;

use chrono::DateTime;
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_rpc::admin::{ClusterEvent, WatchClusterRequest, WatchClusterResponse};
use tonic::Streaming;

use super::client;
use crate::admin_client::{AdminClient, Refusal};
use crate::output::{self, Output, counted, printable, write_error};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Begin with the last N decisions
    #[arg(long, value_name = "N", default_value_t = 10)]
    recent: u16,
    /// Show each partition of the internal topics, and not just how many changed
    #[arg(long)]
    internal: bool,
}

impl Args {
    /// Prints events. If the node goes away, the stream resumes on another. If all do, the command warns once,
    /// and waits.
    pub(super) async fn run(self, mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
        let mut request = WatchClusterRequest { after_index: None, recent: self.recent.into() };
        let mut stream = open(&mut admin, request).await?;
        loop {
            while let Ok(Some(response)) = stream.message().await {
                request.after_index = request.after_index.max(Some(response.index));
                self.print(&response, output)?;
            }
            stream = reopen(&mut admin, request).await?;
        }
    }

    fn print(&self, response: &WatchClusterResponse, output: Output) -> anyhow::Result<()> {
        let lines = match output.is_json() && !response.events.is_empty() {
            true => vec![serde_json::to_string(response)?],
            false => lines(response, self.internal),
        };
        lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}").map_err(write_error))
    }
}

async fn open(
    admin: &mut AdminClient,
    request: WatchClusterRequest,
) -> anyhow::Result<Streaming<WatchClusterResponse>> {
    admin.read(async |channel| client(channel).watch_cluster(request).await).await
}

async fn reopen(
    admin: &mut AdminClient,
    request: WatchClusterRequest,
) -> anyhow::Result<Streaming<WatchClusterResponse>> {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(RETRY_PAUSE).await;
        match open(admin, request).await {
            Err(outage) if !outage.is::<Refusal>() => {
                if !std::mem::replace(&mut has_warned, true) {
                    output::warn("no node answers; waiting for one");
                }
            }
            outcome => return outcome,
        }
    }
}

fn lines(response: &WatchClusterResponse, show_internal: bool) -> Vec<String> {
    let is_folded =
        |event: &&ClusterEvent| !show_internal && event.partition >= 0 && INTERNAL_TOPICS.contains(&&*event.topic);
    let (folded, shown): (Vec<_>, Vec<_>) = response.events.iter().partition(is_folded);
    let summary = (!folded.is_empty()).then(|| format!("{} changed", counted(folded.len(), "internal partition")));
    let time = DateTime::from_timestamp_millis(response.timestamp_ms).unwrap_or_default().format("%FT%T%.3fZ");
    let messages = shown.into_iter().map(|event| event.message.clone()).chain(summary);
    let WatchClusterResponse { reason, principal, address, .. } = response;
    let author = if principal.is_empty() { String::new() } else { format!(", by {principal:?} from {address}") };
    messages.map(|message| printable(&format!("{time}  {message}, because {reason}{author}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_partitions_are_counted_unless_they_are_asked_for() {
        let event = |topic: &str| ClusterEvent { topic: topic.into(), message: topic.into(), ..Default::default() };
        let events = vec![event("__consumer_offsets"), event("t"), event("__consumer_offsets")];
        let response = WatchClusterResponse {
            index: 7,
            timestamp_ms: 1500,
            reason: "of this".into(),
            events,
            ..Default::default()
        };
        assert_eq!(
            lines(&response, false),
            [
                "1970-01-01T00:00:01.500Z  t, because of this",
                "1970-01-01T00:00:01.500Z  2 internal partitions changed, because of this"
            ]
        );
        assert_eq!(lines(&response, true).len(), 3);
    }
}
