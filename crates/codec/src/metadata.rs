//! The image and its changes.

use raftsman_metadata::acl::*;
use raftsman_metadata::quota::*;
use raftsman_metadata::*;

use crate::proto::{MalformedProto, Proto};
use crate::{enums, oneofs, pb, required, structs};

oneofs! {
    Change in change {
        PutNode(node),
        RemoveNode(node),
        CreateTopic(topic),
        DeleteTopic(topic),
        ConfigureTopic { topic, configs, min_insync_replicas },
        AddPartition(topic, partition),
        PutPartition(id, partition),
        ConfigureBrokers(node, configs),
        AllocateProducerIds { next },
        PutUser(name, credentials),
        RemoveUser(name),
        NoteBootstrapUser(name),
        AddAcl(acl),
        RemoveAcl(acl),
        AdoptStray { node, partition, path },
        FinishDirectoryTasks { node, through },
        RecoverCluster { survivor, skipped_versions },
        SetLevel(level),
        PutMirror(mirror),
        RemoveMirror(name),
        PutMirroredTopic(topic),
        PutBucketState(state),
        PutRemoteLog(id, remote),
        FinishRestoring(topic),
        PutQuotas(entity, rates),
        NoteAction(action),
        ConfigureGroup(group, configs),
    }
    DirectoryTask in directory_task { Delete, DeleteIfOlder { epoch }, Adopt { path } }
    EntityName in entity_name { Default, Named(name) }
}

structs! {
    ImageContents {
        version, level, nodes, retired, topics, broker_configs, next_producer_id, users, acls, bootstrap_users,
        deleted_old_users, directory_tasks, recovery, mirrors, mirrored_topics, bucket, quotas, group_configs,
    };
    ClusterRecovery { count, survivor };
    PendingTask { node, partition, task, since };

    Node {
        id, epoch, incarnation, directory, state, draining, roles, rack, listeners, peer_address, admin_address, release,
    };
    NodeKey { node, directory };
    Roles { broker, controller };
    Listener { name, address };
    Address { host, port };
    Release { version, levels };
    LevelRange { lowest, highest };

    Topic { id, name, configs, min_insync_replicas, partitions, restoring_from };
    Partition {
        replicas, leader, leader_epoch, epoch, isr, elr, last_known_elr, failed, reassignment, recovering, remote,
    };
    Reassignment { from, to, throttle };

    User { credentials, since };
    Credential { salt, iterations, stored_key, server_key, origin };
    Acl { resource, pattern, name, entry };
    AccessControlEntry { principal, host, operation, permission };

    Mirror {
        name, source, source_cluster_id, topics, groups, copies_acls, copied_acls, copied_group_configs, throttle,
        is_promoted,
    };
    MirrorSource { bootstrap, brokers, tls, login };
    SourceTls { authorities, certificate, key, accepts_any_host };
    SourceLogin { mechanism, user, password };
    MirroredTopic { name, id, mirror, source_id, copied_configs, unchecked, is_promoted };
    BucketState { claim, turn, horizon, last_backup, recovered_at };
    BucketClaim { id, url, nonce };
    LastBackup { id, taken_at, is_damaged };
    ObjectId { version, nonce };
    RemoteLog { start, end, manifest, segments, bytes, latest, oldest, first_epoch, last_epoch, committed_at };
    SegmentExtent { end, bytes, latest };
    BackedUpPartition { partition, start, end, manifest, bytes };

    QuotaEntity { user, client_id, ip };
    Author { principal, host };
    Action { kind, subject, detail };
}

enums! {
    NodeState { Active, Fenced, Stopped }
    Scram { Sha256, Sha512 }
    CredentialOrigin { Unknown, Password, Client, Superseded }
    ResourceType { Topic, Group, Cluster, TransactionalId }
    PatternType { Literal, Prefixed }
    AclOperation {
        All, Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite,
    }
    Permission { Deny, Allow }
    QuotaKind { ProducerByteRate, ConsumerByteRate, RequestPercentage, ControllerMutationRate, ConnectionCreationRate }
    ActionKind {
        DeleteRecords, DeleteGroup, DeleteOffsets, ResetOffsets, AbortTransaction, AbortHangingTransaction, DeleteBackup,
        WriteRecord,
    }
}

impl Proto<pb::ImageContents> for Image {
    fn to_proto(&self) -> pb::ImageContents {
        self.contents().to_proto()
    }

    fn from_proto(contents: pb::ImageContents) -> Result<Self, MalformedProto> {
        ImageContents::from_proto(contents).map(Self::from)
    }
}

required!(Image, ImageContents);

impl Proto<pb::RequiredLevel> for Level {
    fn to_proto(&self) -> pb::RequiredLevel {
        pb::RequiredLevel { number: self.0, first_release: self.first_release().to_owned() }
    }

    fn from_proto(level: pb::RequiredLevel) -> Result<Self, MalformedProto> {
        Ok(Self(level.number))
    }
}
