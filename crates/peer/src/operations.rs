//! The operations that any node can send to the Raft leader.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftsman_codec::{MalformedProto, Proto, decode, encode, pb};
use raftsman_decisions::*;
use raftsman_ids::RequestId;
use raftsman_metadata::Author;

use crate::failure::Failure;
use crate::peers::{Peers, ServiceKind};
use crate::request::PeerRequest;
use crate::{decode_reply, encode_reply};

/// An operation that can travel between nodes. One that is missing from the table below cannot be submitted.
pub trait RemoteOperation: Operation {
    fn encode(&self) -> pb::operation_call::Kind;

    fn encode_reply(reply: &Self::Reply) -> Bytes;

    fn decode_reply(reply: &[u8]) -> Result<Self::Reply, MalformedProto>;
}

/// Each row gives an operation, and the message and the field that carry its reply.
macro_rules! operations {
    ($($operation:ident as $message:ident $({ $field:ident })?;)+) => {
        $(impl RemoteOperation for $operation {
            fn encode(&self) -> pb::operation_call::Kind {
                pb::operation_call::Kind::$operation(self.to_proto())
            }

            fn encode_reply(reply: &Self::Reply) -> Bytes {
                encode_reply!(reply, $message $($field)?)
            }

            fn decode_reply(reply: &[u8]) -> Result<Self::Reply, MalformedProto> {
                decode_reply!(reply, $message $($field)?)
            }
        })+

        /// Has `decider` answer the operations that other nodes send, on the current runtime.
        pub fn provide(decider: Arc<impl Decider>, peers: &Peers) {
            peers.register(ServiceKind::Operation, move |call| match call {
                pb::peer_call::Service::Operation(pb::OperationCall { request, author, kind: Some(kind) }) => {
                    let request = Submission { id: RequestId::from_proto(request)?, author: Proto::from_proto(author)? };
                    let decider = decider.clone();
                    match kind {
                        $(pb::operation_call::Kind::$operation(operation) => {
                            Ok(Box::pin(handle(decider, request, $operation::from_proto(operation)?)))
                        })+
                    }
                }
                _ => Err(MalformedProto::unknown("operation")),
            });
        }
    };
}

operations! {
    CatchUp as Done;
    Register as RegisterReply { epoch };
    ControlledShutdown as Done;
    Decommission as Done;
    RaiseLevel as RaiseLevelReply { change };
    AlterIsr as Done;
    FailReplicas as Done;
    WithdrawReplica as WithdrawReplicaReply { is_withdrawn };
    RestoreReplica as Done;
    ReadmitReplicas as Done;
    FinishDirectoryTasks as Done;
    AllocateProducerIds as AllocateProducerIdsReply { ids };
    ProvideTransactionsTopic as Done;
    CreateTopic as CreateTopicReply { topic };
    AddPartitions as Done;
    DeleteTopic as Done;
    Configure as ConfigureReply { warnings };
    ElectPreferred as PartitionResults { results };
    RecoverLeaders as PartitionResults { results };
    Reassign as PartitionResults { results };
    AlterUser as Done;
    CreateAcls as Done;
    DeleteAcls as DeleteAclsReply { removed };
    CreateMirror as RefusedTopics { refused };
    AlterMirror as Done;
    PromoteTopics as Done;
    DeleteMirror as Done;
    SyncMirroredTopics as RefusedTopics { refused };
    CopyAcls as Done;
    CopyGroupConfigs as RefusedTopics { refused };
    MarkUnchecked as Done;
    MarkChecked as Done;
    ClaimBucket as Done;
    TakeBucketTurn as TakeBucketTurnReply { turn };
    RecordBackup as Done;
    CommitManifest as Done;
    AdvanceRemoteStart as Done;
    BeginRestore as RestoreNotes { notes };
    FinishRestore as RestoreNotes { notes };
    AlterQuotas as Done;
    NoteActions as Done;
}

/// One sending of an operation, with all of its retries.
pub struct Submission {
    pub id: RequestId,
    /// `None` for what a node asks of its own accord.
    pub author: Option<Author>,
}

/// What the Raft leader made of an operation.
pub struct Committed<R> {
    /// The version of the first image that shows the outcome.
    pub version: u64,
    pub outcome: Result<R, Refusal>,
}

/// The Raft leader's side. On any other node it fails.
pub trait Decider: Send + Sync + 'static {
    /// A request that has been committed before gets its first reply.
    fn decide<O: RemoteOperation>(
        &self,
        request: &Submission,
        operation: &O,
    ) -> impl Future<Output = Result<Committed<O::Reply>, Failure>> + Send;
}

/// Asks the Raft leader to decide an operation.
pub struct Decide<O>(pb::OperationCall, PhantomData<O>);

impl<O: RemoteOperation> Decide<O> {
    pub fn new(Submission { id, author }: &Submission, operation: &O) -> Self {
        let call =
            pb::OperationCall { request: id.to_proto(), author: author.to_proto(), kind: Some(operation.encode()) };
        Self(call, PhantomData)
    }
}

impl<O: RemoteOperation> PeerRequest for Decide<O> {
    type Reply = Committed<O::Reply>;
    /// The longest that an operation may take on the slowest links and disks. Kafka's clients wait 30 s.
    const TIMEOUT: Duration = Duration::from_secs(28);

    fn encode(&self) -> pb::peer_call::Service {
        pb::peer_call::Service::Operation(self.0.clone())
    }

    fn decode_reply(reply: Bytes) -> Result<Self::Reply, MalformedProto> {
        let pb::Committed { version, reply, refusal } = decode(&reply)?;
        let outcome = match refusal {
            None => Ok(O::decode_reply(&reply)?),
            Some(refusal) => Err(Refusal::from_proto(refusal)?),
        };
        Ok(Committed { version, outcome })
    }
}

async fn handle<O: RemoteOperation>(
    decider: Arc<impl Decider>,
    request: Submission,
    operation: O,
) -> Result<Bytes, Failure> {
    let Committed { version, outcome } = decider.decide(&request, &operation).await?;
    let reply = outcome.as_ref().map(O::encode_reply).unwrap_or_default();
    Ok(encode(&pb::Committed { version, reply, refusal: outcome.err().to_proto() }))
}
