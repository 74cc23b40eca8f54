//! The ACL that each gRPC call needs. Only [`Guarded`] is served, so a call that is missing here does not compile.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use raftsman_metadata::acl::AclOperation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
use raftsman_rpc::admin::acl_service_server::AclService;
use raftsman_rpc::admin::backup_service_server::BackupService;
use raftsman_rpc::admin::client_service_server::ClientService;
use raftsman_rpc::admin::cluster_service_server::ClusterService;
use raftsman_rpc::admin::config_service_server::ConfigService;
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::manifest_service_server::ManifestService;
use raftsman_rpc::admin::mirror_service_server::MirrorService;
use raftsman_rpc::admin::quota_service_server::QuotaService;
use raftsman_rpc::admin::reassignment_service_server::ReassignmentService;
use raftsman_rpc::admin::record_service_server::RecordService;
use raftsman_rpc::admin::topic_service_server::TopicService;
use raftsman_rpc::admin::transaction_service_server::TransactionService;
use raftsman_rpc::admin::user_service_server::UserService;
use raftsman_rpc::admin::{self as api, *};
use raftsman_security::Resource::{Cluster, Group, Topic, TransactionalId};
use tonic::{Request, Status};

use super::connection::keep_open;
use crate::caller::Caller;
use crate::grpc::{Events, Reply, SearchSteps, Verifications, no_offsets};
use crate::rights::Right;
use crate::views;

/// Implements every gRPC service by authorizing the call, and then passing it to `Admin`.
#[derive(Clone, Copy)]
pub(crate) struct Guarded;

/// Implements the services from a table. Each row is a method, what it `needs` of the caller, and what the response
/// then `hides`, for which it `keeps` what it must of the request. A long call `holds` something while it runs. A call that `runs` in a task of its own goes on though its
/// caller leaves, who could otherwise keep a change out of the audit trail. A name in brackets is bound to the request or the
/// response.
macro_rules! guard {
    (($caller:ident) $(
        $service:ident $(with $stream:ident = $items:ty)? {$(
            $method:ident($request:ty) -> $response:ty {
                $(needs $(($asked:ident))?: $needs:expr,)?
                $(keeps($kept:ident): $keeps:expr,)?
                $(holds: $holds:expr,)?
                $(runs: $runs:expr,)?
                $(hides($answer:ident): $hides:expr,)?
            }
        )+}
    )+) => {$(
        #[tonic::async_trait]
        impl $service for Guarded {
            $(type $stream = $items;)?
            $(async fn $method(&self, request: Request<$request>) -> Reply<$response> {
                let $caller = Caller::of(request.extensions())?;
                $(
                    $(let mut request = request; let $asked = request.get_mut();)?
                    $needs?;
                )?
                $(let $kept = $keeps;)?
                $(let _held = $holds(request.extensions());)?
                let admin = $caller.acting_admin();
                let call = async move { $service::$method(&admin, request).await };
                $(let call = $runs(call);)?
                let response = call.await?;
                $(let mut response = response; let $answer = response.get_mut(); $hides;)?
                Ok(response)
            })+
        }
    )+};
}

guard! {
    (caller)

    ClusterService with WatchClusterStream = Events {
        describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse {
            // Every command asks whether a node has a quorum, before it trusts the node with its own call.
            hides(answer): if !caller.may(Describe, Cluster) { (answer.nodes, answer.raft) = (Vec::new(), None) },
        }
        check_health(CheckHealthRequest) -> CheckHealthResponse { needs: caller.needs(Describe, Cluster), }
        watch_cluster(WatchClusterRequest) -> Events {
            needs: caller.needs(Describe, Cluster),
            hides(answer): end_when_denied(caller, answer, |caller| caller.needs(Describe, Cluster)),
        }
        elect_leaders(ElectLeadersRequest) -> ElectLeadersResponse { needs: caller.require(Right::MovePartitions), }
        rebalance(RebalanceRequest) -> RebalanceResponse {
            needs(asked): if asked.dry_run { caller.needs(Describe, Cluster) } else { caller.require(Right::MovePartitions) },
        }
        decommission_node(DecommissionNodeRequest) -> DecommissionNodeResponse { needs: caller.needs(Alter, Cluster), }
        upgrade_cluster(UpgradeClusterRequest) -> UpgradeClusterResponse {
            needs(asked): caller.needs(if asked.dry_run { Describe } else { Alter }, Cluster),
        }
    }

    TopicService {
        create_topic(CreateTopicRequest) -> CreateTopicResponse {
            needs(asked): caller.require(Right::CreateTopic(&asked.name)),
        }
        adopt_topic(AdoptTopicRequest) -> AdoptTopicResponse { needs(asked): adopt_topic(&caller, asked), }
        list_topics(ListTopicsRequest) -> ListTopicsResponse {
            hides(answer): answer.topics.retain(|topic| caller.sees_topic(&topic.name)),
        }
        describe_topic(DescribeTopicRequest) -> DescribeTopicResponse {
            needs(asked): describe_topic(&caller, asked),
            hides(answer): answer.topic.iter_mut().for_each(|topic| hide_configs(&caller, topic)),
        }
        alter_topic(AlterTopicRequest) -> AlterTopicResponse { needs(asked): alter_topic(&caller, asked), }
        delete_topic(DeleteTopicRequest) -> DeleteTopicResponse {
            needs(asked): caller.require(Right::DeleteTopic(&asked.name)),
        }
        delete_records(DeleteRecordsRequest) -> DeleteRecordsResponse {
            needs(asked): caller.needs(Delete, Topic(&asked.name)),
            runs: to_the_end,
        }
        write_record(WriteRecordRequest) -> WriteRecordResponse {
            needs(asked): caller.require(Right::WriteRecord(&asked.name)),
            runs: to_the_end,
        }
    }

    RecordService with SearchRecordsStream = SearchSteps {
        search_records(SearchRecordsRequest) -> SearchSteps {
            needs(asked): caller.needs(Read, Topic(&asked.topic)),
            keeps(topic): asked.topic.clone(),
            hides(answer): end_when_denied(caller, answer, move |caller| caller.needs(Read, Topic(&topic))),
        }
    }

    GroupService {
        list_groups(ListGroupsRequest) -> ListGroupsResponse {
            hides(answer): {
                answer.groups.retain(|group| caller.lists_group(&group.id));
                caller.hide_lag_of(&mut answer.groups).await
            },
        }
        describe_group(DescribeGroupRequest) -> DescribeGroupResponse {
            needs(asked): caller.needs(Describe, Group(&asked.id)),
            hides(answer): hide_of_group(&caller, answer),
        }
        alter_group(AlterGroupRequest) -> AlterGroupResponse {
            needs(asked): caller.needs(AlterConfigs, Group(&asked.id)),
        }
        reset_offsets(ResetOffsetsRequest) -> ResetOffsetsResponse {
            needs(asked): reset_offsets(&caller, asked).await,
            runs: to_the_end,
        }
        delete_offsets(DeleteOffsetsRequest) -> DeleteOffsetsResponse {
            needs(asked): caller.needs(Delete, Group(&asked.id)).and_then(|()| caller.needs(Read, Topic(&asked.topic))),
            runs: to_the_end,
        }
        delete_group(DeleteGroupRequest) -> DeleteGroupResponse {
            needs(asked): caller.needs(Delete, Group(&asked.id)),
            runs: to_the_end,
        }
    }

    TransactionService {
        list_transactions(ListTransactionsRequest) -> ListTransactionsResponse {
            hides(answer): answer.transactions.retain_mut(|transaction| {
                hide_partitions(&caller, transaction);
                caller.may(Describe, TransactionalId(&transaction.id))
            }),
        }
        describe_transaction(DescribeTransactionRequest) -> DescribeTransactionResponse {
            needs(asked): caller.needs(Describe, TransactionalId(&asked.id)),
            hides(answer): answer.transaction.iter_mut().for_each(|transaction| hide_partitions(&caller, transaction)),
        }
        abort_transaction(AbortTransactionRequest) -> AbortTransactionResponse {
            needs(asked): caller.needs(Write, TransactionalId(&asked.id)),
            runs: to_the_end,
        }
        describe_producers(DescribeProducersRequest) -> DescribeProducersResponse {
            needs(asked): caller.needs(Read, Topic(&asked.topic)),
        }
        abort_hanging_transaction(AbortHangingTransactionRequest) -> AbortHangingTransactionResponse {
            needs: caller.needs(Alter, Cluster),
            runs: to_the_end,
        }
    }

    ReassignmentService {
        generate_reassignment(GenerateReassignmentRequest) -> GenerateReassignmentResponse {
            needs: caller.needs(Describe, Cluster),
        }
        execute_reassignment(ExecuteReassignmentRequest) -> ExecuteReassignmentResponse {
            needs: caller.require(Right::MovePartitions),
        }
        verify_reassignment(VerifyReassignmentRequest) -> VerifyReassignmentResponse {
            needs: caller.needs(Describe, Cluster),
        }
        list_reassignments(ListReassignmentsRequest) -> ListReassignmentsResponse {
            needs: caller.needs(Describe, Cluster),
        }
        cancel_reassignments(CancelReassignmentsRequest) -> CancelReassignmentsResponse {
            needs: caller.needs(Alter, Cluster),
        }
    }

    MirrorService with VerifyMirrorStream = Verifications {
        // Even a dry run makes the brokers connect to an address of the caller's choice.
        create_mirror(CreateMirrorRequest) -> CreateMirrorResponse { needs: caller.needs(Alter, Cluster), }
        list_mirrors(ListMirrorsRequest) -> ListMirrorsResponse { needs: caller.needs(Describe, Cluster), }
        describe_mirror(DescribeMirrorRequest) -> DescribeMirrorResponse { needs: caller.needs(Describe, Cluster), }
        alter_mirror(AlterMirrorRequest) -> AlterMirrorResponse { needs: caller.needs(Alter, Cluster), }
        verify_mirror(VerifyMirrorRequest) -> Verifications { needs: caller.needs(Alter, Cluster), }
        promote_mirror(PromoteMirrorRequest) -> PromoteMirrorResponse { needs: caller.needs(Alter, Cluster), }
        delete_mirror(DeleteMirrorRequest) -> DeleteMirrorResponse { needs: caller.needs(Alter, Cluster), }
    }

    BackupService {
        describe_bucket(DescribeBucketRequest) -> DescribeBucketResponse { needs: caller.needs(Describe, Cluster), }
        // A URL makes the brokers read a place of the caller's choice, with their own credentials.
        list_backups(ListBackupsRequest) -> ListBackupsResponse {
            needs(asked): caller.needs(if asked.url.is_empty() { Describe } else { Alter }, Cluster),
            holds: keep_open,
        }
        create_backup(CreateBackupRequest) -> CreateBackupResponse {
            needs: caller.needs(Alter, Cluster),
            holds: keep_open,
        }
        verify_backup(VerifyBackupRequest) -> VerifyBackupResponse {
            needs: caller.needs(Alter, Cluster),
            holds: keep_open,
        }
        delete_backup(DeleteBackupRequest) -> DeleteBackupResponse {
            needs: caller.needs(Alter, Cluster),
            holds: keep_open,
            runs: to_the_end,
        }
        restore_backup(RestoreBackupRequest) -> RestoreBackupResponse {
            needs: caller.needs(Alter, Cluster),
            holds: keep_open,
        }
    }

    UserService {
        create_user(CreateUserRequest) -> CreateUserResponse { needs: caller.needs(Alter, Cluster), }
        list_users(ListUsersRequest) -> ListUsersResponse { needs: caller.needs(Describe, Cluster), }
        set_password(SetPasswordRequest) -> SetPasswordResponse { needs: caller.needs(Alter, Cluster), }
        delete_user(DeleteUserRequest) -> DeleteUserResponse { needs: caller.needs(Alter, Cluster), }
    }

    QuotaService {
        alter_quotas(AlterQuotasRequest) -> AlterQuotasResponse { needs: caller.needs(AlterConfigs, Cluster), }
        list_quotas(ListQuotasRequest) -> ListQuotasResponse { needs: caller.needs(DescribeConfigs, Cluster), }
    }

    ClientService {
        list_clients(ListClientsRequest) -> ListClientsResponse { needs: caller.needs(Describe, Cluster), }
    }

    ConfigService {
        list_configs(ListConfigsRequest) -> ListConfigsResponse { needs: caller.needs(DescribeConfigs, Cluster), }
        alter_configs(AlterConfigsRequest) -> AlterConfigsResponse { needs: caller.needs(AlterConfigs, Cluster), }
    }

    // Each topic, config, quota and ACL in a manifest needs the right that its own call would, which the service checks.
    ManifestService {
        export_manifest(ExportManifestRequest) -> ExportManifestResponse {}
        apply_manifest(ApplyManifestRequest) -> ApplyManifestResponse {
            holds: keep_open,
            runs: to_the_end,
        }
    }

    AclService {
        create_acls(CreateAclsRequest) -> CreateAclsResponse { needs: caller.needs(Alter, Cluster), }
        list_acls(ListAclsRequest) -> ListAclsResponse { needs: caller.needs(Describe, Cluster), }
        delete_acls(DeleteAclsRequest) -> DeleteAclsResponse { needs: caller.needs(Alter, Cluster), }
    }
}

async fn to_the_end<T: Send + 'static>(call: impl Future<Output = Reply<T>> + Send + 'static) -> Reply<T> {
    tokio::spawn(call).await.map_err(|_| Status::unavailable("the node is stopping"))?
}

fn end_when_denied<T: Send + 'static>(
    caller: Caller,
    items: &mut BoxStream<'static, Result<T, Status>>,
    needs: impl Fn(&Caller) -> Result<(), Status> + Send + 'static,
) {
    let unguarded = std::mem::replace(items, futures_util::stream::empty().boxed());
    *items = unguarded.map(move |item| needs(&caller.refreshed()?).and(item)).boxed();
}

/// Authorizes AdoptTopic. The directories may hold any topic's records, so an ACL on the new name is not enough.
fn adopt_topic(caller: &Caller, request: &AdoptTopicRequest) -> Result<(), Status> {
    caller.needs(Alter, Cluster)?;
    caller.require(Right::CreateTopic(if request.name.is_empty() { &request.from } else { &request.name }))
}

fn describe_topic(caller: &Caller, asked: &DescribeTopicRequest) -> Result<(), Status> {
    caller.needs(Describe, Topic(&asked.name))?;
    if asked.include_all_configs { caller.needs(DescribeConfigs, Topic(&asked.name)) } else { Ok(()) }
}

fn hide_configs(caller: &Caller, topic: &mut api::Topic) {
    if !caller.may(DescribeConfigs, Topic(&topic.name)) {
        topic.configs.clear();
    }
}

fn alter_topic(caller: &Caller, asked: &AlterTopicRequest) -> Result<(), Status> {
    let (grows, configures) =
        (asked.partitions != 0, !asked.set_configs.is_empty() || !asked.delete_configs.is_empty());
    let needed = [(grows, Right::AddPartitions(&asked.name)), (configures, Right::ConfigureTopic(&asked.name))];
    needed.into_iter().filter(|(is, _)| *is).try_for_each(|(_, right)| caller.require(right))?;
    if grows || configures { Ok(()) } else { caller.needs(Describe, Topic(&asked.name)) }
}

fn hide_of_group(caller: &Caller, described: &mut DescribeGroupResponse) {
    let Some(group) = &mut described.group else { return };
    caller.hide_topics_of(group);
    if !caller.may(DescribeConfigs, Group(&group.id)) {
        described.configs.clear();
    }
}

/// Authorizes ResetOffsets. A request for all of a group's topics is rewritten to name them, so that exactly the
/// checked topics are reset.
async fn reset_offsets(caller: &Caller, asked: &mut ResetOffsetsRequest) -> Result<(), Status> {
    caller.require(Right::ResetGroup(&asked.id))?;
    if asked.topics.is_empty() && asked.plan.is_empty() && !caller.access().is_unrestricted() {
        let committed = views::groups::describe(&caller.admin, &asked.id)
            .await?
            .partitions
            .into_iter()
            .filter(|at| at.committed_offset >= 0);
        asked.topics.extend(committed.map(|at| TopicPartitions { name: at.topic, partitions: vec![at.partition] }));
        if asked.topics.is_empty() {
            return Err(no_offsets(&asked.id));
        } else if !asked.topics.iter().all(|topic| caller.sees_topic(&topic.name)) {
            let message = "the group has offsets in a topic that you may not describe, so name the topics to reset";
            return Err(Status::permission_denied(message));
        }
    }
    let mut topics = asked.topics.iter().map(|topic| &topic.name).chain(asked.plan.iter().map(|one| &one.topic));
    topics.try_for_each(|topic| caller.require(Right::ResetInTopic(topic)))
}

fn hide_partitions(caller: &Caller, transaction: &mut Transaction) {
    transaction.partitions.retain(|partition| caller.sees_topic(&partition.topic));
}
