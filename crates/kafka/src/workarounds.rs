//! What is done for the sake of particular clients. Each workaround is in this file, or is named in this table.
//!
//! | Client | Workaround | Where |
//! |---|---|---|
//! | librdkafka | A stopped broker stays in Metadata for a moment | [`raftsman_broker::AdvertisedBrokers`] |
//! | librdkafka | The batches behind a refused one get its error | [`raftsman_replication::RefusedBatch`] |
//! | librdkafka | One that starts at the log end is not called stuck | `Replica::note_latest_offset_client` |
//! | Before KIP-890 | A late EndTxn is sent twice | [`raftsman_coordinator::transactions::LateEnds`] |

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use raftsman_broker::Cluster;
use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_metadata::{Image, Partition};
use raftsman_security::Socket;
use tokio::time::timeout;

use crate::caller::Caller;

/// How long a connection stays open after a failed login.
const REFUSAL_LINGER: Duration = Duration::from_millis(200);
/// How long Metadata waits for a change that is on its way. It must stay quick without a quorum.
const STORED_CHANGES_WAIT: Duration = Duration::from_millis(500);
/// For this long a new connection is told what a broker that is cut off last knew, so that it can read from there.
const FIRST_LOOKUPS: Duration = Duration::from_secs(2);

/// Whether a consumer that fetches in this version may be sent only an empty batch. kafka-go's reader and kafka-python
/// 2.0.2 fail on such a response, and both stop below version 11.
pub(crate) fn takes_empty_batch(fetch_version: i16) -> bool {
    fetch_version >= 11
}

/// Whether a client's request ends the wait of a fetch that is ahead of it. librdkafka looks for its coordinator on a
/// connection that it fetches from. If the answer comes later than its retry of a commit, it fails the retry and asks
/// again, without end.
pub(crate) fn interrupts_fetch(api_key: i16) -> bool {
    api_key == ApiKey::FindCoordinator as i16
}

/// Whether to hang up on a request for a leader, because the answer may be the stale one that the client has (rule 18).
/// librdkafka, the Java client and kafka-python all ask on a connection that is open, and try another broker only when
/// they have none.
pub(crate) fn must_ask_elsewhere(caller: &Caller, key: ApiKey) -> bool {
    matches!(key, ApiKey::Metadata | ApiKey::FindCoordinator)
        && may_send_elsewhere(caller)
        && caller.cluster.lease.is_refusing(time::now())
}

/// Whether the broker is out of touch, and the client has had its time to read what is here. A consumer that has read
/// it all is hung up on too, since nothing else would make it ask for the leader again.
pub(crate) fn may_send_elsewhere(caller: &Caller) -> bool {
    let now = time::now();
    caller.cluster.lease.needs_fetches(now) && now.saturating_duration_since(caller.connected) >= FIRST_LOOKUPS
}

/// Has Metadata wait for the changes that this node has stored and not yet applied, since another broker may have told
/// the client of them already. librdkafka can take older metadata for newer, turn back to a leader that is dead, and
/// not ask again for minutes.
pub(crate) async fn apply_stored_changes(cluster: &Cluster) {
    let applied = async {
        cluster.controller.apply_stored(STORED_CHANGES_WAIT).await;
        cluster.catch_up().await;
    };
    let _ = timeout(STORED_CHANGES_WAIT, applied).await;
}

/// The brokers that seem to have died just now. Metadata names no leader where another replica is about to take over from
/// one. Told of a dead leader, librdkafka asks again only once a second; told of none, it asks after 100 ms.
pub(crate) struct DyingBrokers(Vec<NodeId>);

impl DyingBrokers {
    pub(crate) fn find(cluster: &Cluster, image: &Image) -> Self {
        let hung_up = cluster.controller.just_hung_up();
        let dying = image.brokers().filter(|node| node.id != cluster.id && hung_up.contains(&node.incarnation));
        Self(dying.map(|node| node.id).collect())
    }

    pub(crate) fn is_failing_over(&self, partition: &Partition) -> bool {
        partition.leader.is_some_and(|leader| self.0.contains(&leader)) && partition.isr.len() > 1
    }
}

/// Waits a moment before a connection is closed on a failed login. kafka-python drops a response that it reads together
/// with the close, and so could not say why it failed.
pub(crate) async fn linger_after_failed_login(socket: &mut Socket) {
    let _ = timeout(REFUSAL_LINGER, socket.peek()).await;
}
