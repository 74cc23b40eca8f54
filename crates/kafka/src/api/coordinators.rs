//! Finding the coordinator of a group or of a transactional id.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_coordinator::coordinator_of;
use raftsman_decisions::ProvideTransactionsTopic;
use raftsman_ids::TopicId;
use raftsman_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

use crate::caller::Call;
use crate::protocol::{FIRST_BATCHED_FIND_COORDINATOR, TRANSACTION_KEY};
use crate::translate::text;

const GROUP_KEY: i8 = 0;
/// The key is `group:topic id:partition`. That partition's state is with the group's own coordinator.
const SHARE_KEY: i8 = 2;
/// How long the first transactional producer waits for `__transaction_state` before it is told to ask again.
const CREATION_WAIT: Duration = Duration::from_secs(2);

pub(super) async fn find(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let name = if request.key_type == TRANSACTION_KEY { TRANSACTIONS_TOPIC } else { OFFSETS_TOPIC };
    if request.key_type == TRANSACTION_KEY && call.cluster.view().topic_named(name).is_err() {
        let deadline = raftsman_host::time::now() + CREATION_WAIT;
        call.cluster.submit_until(deadline, None, ProvideTransactionsTopic(TopicId::random())).await;
    }
    // The replicas of a broker with a hung disk may never come to show that it has given way.
    let image = call.cluster.controller.image();
    let find = |key: StrBytes| {
        let coordinator = image.topic_named(name).and_then(|topic| {
            let id = if request.key_type == SHARE_KEY { key.rsplitn(3, ':').last()? } else { &key };
            let leader = coordinator_of(id, topic)?;
            Some((leader, call.address_of(image.node(leader)?)?))
        });
        let answer = Coordinator::default().with_key(key).with_node_id(BrokerId(-1)).with_port(-1);
        let refuse = |error: ResponseError, why: &str| {
            answer.clone().with_error_code(error.code()).with_error_message(Some(text(why)))
        };
        match coordinator {
            _ if ![GROUP_KEY, TRANSACTION_KEY, SHARE_KEY].contains(&request.key_type) => {
                refuse(ResponseError::InvalidRequest, "the key type is unknown")
            }
            None => refuse(ResponseError::CoordinatorNotAvailable, &format!("its partition of {name} has no leader")),
            Some((node, address)) => answer
                .with_node_id(BrokerId(node.0))
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_error_message(None),
        }
    };
    if call.version >= FIRST_BATCHED_FIND_COORDINATOR {
        return FindCoordinatorResponse::default()
            .with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } = find(request.key);
    let response = FindCoordinatorResponse::default().with_error_code(error_code).with_error_message(error_message);
    response.with_node_id(node_id).with_host(host).with_port(port)
}
