//! The operations that nodes send to the Raft leader, and their replies.

use raftsman_decisions::*;
use raftsman_metadata::Superusers;
use raftsman_metadata::acl::{AclFilter, PatternFilter};

use crate::{enums, oneofs, structs};

structs! {
    Refusal { cause, message };

    CatchUp;
    Register { node, clean_stop, earlier };
    Registrations { epoch, attempts };
    ControlledShutdown(node, broker_epoch);
    Decommission { node, throttle };
    RaiseLevel { validate_only };
    LevelChange { from, to };

    AlterIsr { leader, broker_epoch, changes };
    IsrChange { partition, leader_epoch, partition_epoch, joining, leaving };
    FailReplicas { node, broker_epoch, partitions };
    WithdrawReplica { node, broker_epoch, partition };
    ReadmitReplicas { node, broker_epoch, partitions };
    RestoreReplica { node, broker_epoch, partition };
    FinishDirectoryTasks { node, broker_epoch, through };
    AllocateProducerIds { start };

    ProvideTransactionsTopic(id);
    CreateTopic { id, name, layout, configs, validate_only };
    CreatedTopic { id, partitions, replication_factor, configs, warnings };
    AddPartitions { topic, total, assigned, validate_only };
    DeleteTopic(id);
    Configure { target, edits, replace_all, validate_only };

    ElectPreferred { partitions };
    RecoverLeaders(recoveries);
    LeaderRecovery { partition, reports, strategy };
    LogReport { node, broker_epoch, leader_epoch, reached_epoch, end };
    Reassign { moves, throttle, atomic, keep_replication_factor };
    Move { partition, to };

    AlterUser { name, edit, superusers };
    Superusers { names, one_needs_no_password, acls_are_on };
    CreateAcls(acls);
    DeleteAcls(filters);
    AclFilter { resource, pattern, name, principal, host, operation, permission };

    CreateMirror { mirror, topics, validate_only };
    SourceTopic { name, source_id, new_id, partitions, replication_factor, configs };
    AlterMirror { name, edits };
    PromoteTopics { mirror, topics, is_whole };
    DeleteMirror(name);
    SyncMirroredTopics { mirror, topics };
    CopyAcls { mirror, acls };
    CopyGroupConfigs { mirror, groups };
    MarkUnchecked { partition, from };
    MarkChecked { partition, until };
    ClaimBucket(claim);
    TakeBucketTurn { horizon };
    RecordBackup { turn, backup };
    CommitManifest { partition, leader_epoch, began, replaces, remote };
    AdvanceRemoteStart { partition, leader_epoch, start };
    BeginRestore { backup, topics };
    BackedUpTopic { name, new_id, partitions, replication_factor, configs };
    FinishRestore { backup, filled, cluster };

    AlterQuotas { entity, edits, validate_only };
    NoteActions(actions);
}

oneofs! {
    Layout in layout { Counts { partitions, replication_factor }, Assigned(partitions), Adopted { partitions, strays } }
    ConfigTarget in config_target { Topic(name), Broker(node), AllBrokers, Group(name) }
    ConfigEdit in config_edit { Set(value), Delete, Append(items), Subtract(items) }
    UserEdit in user_edit {
        Create(credentials), Replace(credentials), Delete, Merge(credentials), Remove(mechanisms), Bootstrap(credentials),
    }
    PatternFilter in pattern_filter { Any, Only(pattern), Match }
    MirrorEdit in mirror_edit { Source(source), Throttle(rate) }
}

enums! {
    ElectionStrategy { AllReplicas, LastKnownElr, Unclean }
    Cause {
        InvalidTopic, TopicExists, UnknownTopic, UnknownTopicId, InvalidPartitions, InvalidReplicationFactor,
        InvalidAssignment, InvalidConfig, InvalidRequest, DeletionDisabled, ElectionNotNeeded, PreferredLeaderUnavailable,
        NoEligibleLeader, NoMoveUnderWay, UnknownNode, DuplicateNode, RetiredNode, StaleBrokerEpoch, UnknownUser,
        UserExists, InvalidCredential, UnknownMechanism, Unsafe, Unavailable, UnsupportedLevel, UnknownMirror,
        MirrorExists, Throttled,
    }
}
