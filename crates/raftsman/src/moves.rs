//! Following moves between brokers, for every command that starts or shows them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use raftsman_rpc::admin::reassignment_service_client::ReassignmentServiceClient;
use raftsman_rpc::admin::{ListReassignmentsRequest, ListReassignmentsResponse, MAX_MESSAGE_BYTES, Reassignment};

use crate::admin_client::{AdminClient, Channel};
use crate::output::{self, byte_size, counted, span};
use crate::units;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The rate of copying is measured over this long, since throttled copying comes in bursts.
const RATE_WINDOW: Duration = Duration::from_secs(20);

/// The `--throttle` flag.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Throttle {
    /// Let each broker copy at most this many bytes a second for the moves, such as 10MiB [default: no limit]
    #[arg(long, value_name = "BYTES_PER_S", value_parser = units::throttle)]
    throttle: Option<i64>,
}

impl Throttle {
    /// The rate as the API takes it, where 0 is no limit.
    pub(crate) fn rate(&self) -> i64 {
        self.throttle.unwrap_or_default()
    }
}

/// The flags of commands that wait unless told not to.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Waiting {
    /// Wait until the moves are done, and show progress [default]. Ctrl-C ends the wait, and the moves go on
    #[arg(long, overrides_with = "no_wait")]
    wait: bool,
    /// Return once the moves have started
    #[arg(long)]
    pub(crate) no_wait: bool,
}

pub(crate) fn client(channel: Channel) -> ReassignmentServiceClient<Channel> {
    ReassignmentServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) async fn list(admin: &mut AdminClient) -> anyhow::Result<ListReassignmentsResponse> {
    admin.read(async |channel| client(channel).list_reassignments(ListReassignmentsRequest {}).await).await
}

/// Waits until no move is under way that is `ours`.
pub(crate) async fn follow(admin: &mut AdminClient, ours: impl Fn(&Reassignment) -> bool) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {wide_msg}")?;
    let bar = ProgressBar::new(0).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let (mut estimator, mut known_down) = (TimeEstimator::default(), BTreeSet::new());
    loop {
        let mut moves = list(admin).await?.reassignments;
        moves.retain(&ours);
        if moves.is_empty() {
            return Ok(());
        }
        for node in moves.iter().flat_map(|moving| &moving.down).filter(|node| known_down.insert(**node)) {
            let advice = "Start it, or give up with `raftsman reassign cancel`.";
            bar.suspend(|| {
                output::warn(format_args!("node {node} is down, and moves to it may wait for it\n{advice}"))
            });
        }
        let left = bytes_left(&moves);
        let total = bar.length().unwrap_or(0).max(left);
        bar.set_length(total);
        bar.set_position(total - left);
        bar.set_message(estimator.update(Instant::now(), &moves));
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub(crate) fn bytes_left(moves: &[Reassignment]) -> u64 {
    moves.iter().flat_map(|moving| &moving.adding).map(|replica| replica.bytes_left.max(0).unsigned_abs()).sum()
}

/// Estimates the time left from how fast the bytes left are falling, which allows for what producers add meanwhile.
#[derive(Default)]
pub(crate) struct TimeEstimator {
    samples: VecDeque<(Instant, u64)>,
}

impl TimeEstimator {
    /// Takes in the moves as they are now, and says in a line how they stand.
    pub(crate) fn update(&mut self, now: Instant, moves: &[Reassignment]) -> String {
        let left = bytes_left(moves);
        self.samples.retain(|(at, _)| now - *at <= RATE_WINDOW);
        self.samples.push_back((now, left));
        let (then, left_then) = self.samples[0];
        let measured = (left < left_then).then(|| (now - then).as_secs_f64() * left as f64 / (left_then - left) as f64);
        let stuck = moves
            .iter()
            .any(|moving| moving.size_bytes < 0 || moving.adding.iter().any(|new| moving.down.contains(&new.node)));
        let seconds = measured.into_iter().chain(seconds_at_throttle(moves)).reduce(f64::max).filter(|_| !stuck);
        let estimate = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.ceil()).ok());
        format!(
            "{} under way, {} left, {}",
            counted(moves.len(), "move"),
            byte_size(left),
            estimate.map_or("no estimate".into(), |left| format!("about {}", span(left)))
        )
    }
}

/// The time that the broker with the most to fetch needs, if any move is throttled.
fn seconds_at_throttle(moves: &[Reassignment]) -> Option<f64> {
    let mut by_node: BTreeMap<i32, f64> = BTreeMap::new();
    for moving in moves.iter().filter(|moving| moving.throttle > 0) {
        for replica in &moving.adding {
            *by_node.entry(replica.node).or_default() += replica.bytes_left.max(0) as f64 / moving.throttle as f64;
        }
    }
    by_node.into_values().reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use raftsman_rpc::admin::NewReplica;

    use super::*;

    #[test]
    fn the_estimate_is_the_slower_of_what_was_seen_and_what_the_throttle_allows() {
        for (throttle, down, left_each_second, estimate) in [
            (0, vec![], &[900][..], "no estimate"),
            (0, vec![], &[900, 800, 700], "about 7s"),
            (0, vec![], &[800, 900], "no estimate"),
            (10, vec![], &[900, 800], "about 1m20s"),
            (10, vec![3], &[900, 900], "no estimate"),
        ] {
            let (start, mut estimator, mut line) = (Instant::now(), TimeEstimator::default(), String::new());
            for (second, &bytes_left) in (0..).zip(left_each_second) {
                let adding = vec![NewReplica { node: 3, bytes_left }];
                let moving = Reassignment { adding, throttle, down: down.clone(), ..Default::default() };
                line = estimator.update(start + Duration::from_secs(second), &[moving]);
            }
            assert!(line.ends_with(estimate), "{left_each_second:?}: {line}");
        }
    }
}
