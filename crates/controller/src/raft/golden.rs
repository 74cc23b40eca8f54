//! Golden bytes of format 2. Each value must be written as its file has it, and be read back from that.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use openraft::type_config::alias::SnapshotMetaOf;
use openraft::{EntryPayload, StoredMembership};
use prost::Message;
use raftsman_codec::{Proto, decode, pb};
use raftsman_decisions::Registrations;
use raftsman_ids::*;
use raftsman_metadata::acl::*;
use raftsman_metadata::*;

use super::proto::RaftProto;
use super::{Entry, LogId, Membership, Proposal, Snapshot, StoredReply, Types, Vote};
use crate::files::{BROKER_EPOCH, RECOVERY, SNAPSHOT, SYNCED};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/format-2-golden");
const TOPIC: TopicId = TopicId::from_u128(0x70);

/// `FREEZE=1` writes a file that is missing. Nothing replaces one.
#[track_caller]
fn assert_golden(name: &str, bytes: &[u8]) {
    let path = Path::new(GOLDEN).join(name);
    if std::env::var_os("FREEZE").is_some() && !path.exists() {
        fs::write(&path, bytes).unwrap();
    }
    assert!(fs::read(path).unwrap() == bytes, "{name} is no longer written as format 2 has it");
}

fn key(number: u8) -> NodeKey {
    NodeKey { node: NodeId(number.into()), directory: DirectoryId::from_u128(0xd0 + u128::from(number)) }
}

fn log_id(index: u64) -> LogId {
    LogId::new(Vote::new(7, key(1)).leader_id, index)
}

fn membership() -> Membership {
    let members =
        BTreeMap::from([1, 2, 3].map(|number| (key(number), Address { host: format!("n{number}"), port: 9192 })));
    Membership::new(vec![[key(1)].into(), [key(1), key(2)].into()], members).unwrap()
}

fn node(number: u8) -> Node {
    let address = |port| Address { host: "::1".into(), port };
    Node {
        id: key(number).node,
        epoch: BrokerEpoch(11),
        incarnation: IncarnationId::from_u128(0x1c),
        directory: key(number).directory,
        state: NodeState::Fenced,
        draining: true,
        roles: Roles { broker: true, controller: false },
        rack: Some("east".into()),
        listeners: vec![Listener { name: "SSL".into(), address: address(9093) }],
        peer_address: address(9192),
        admin_address: address(9644),
        release: Some(Release { version: "0.2.0".into(), levels: LevelRange { lowest: Level(1), highest: Level(2) } }),
    }
}

fn partition(replicas: &[i32]) -> Arc<Partition> {
    let nodes = |ids: &[i32]| Vec::from_iter(ids.iter().copied().map(NodeId));
    Arc::new(Partition {
        replicas: nodes(replicas),
        leader: Some(NodeId(0)),
        leader_epoch: LeaderEpoch(12),
        epoch: PartitionEpoch(13),
        isr: nodes(&[0]),
        elr: nodes(&[1]),
        last_known_elr: nodes(&[2]),
        failed: nodes(&[3]),
        reassignment: Some(Reassignment { from: nodes(&[0, 1]), to: nodes(&[2, 3]), throttle: Some(14) }),
        recovering: true,
        remote: None,
    })
}

/// Every kind of change of level 1. Together they leave something in each part of an image.
fn changes() -> Vec<Change> {
    let configs = || BTreeMap::from([("retention.ms".to_owned(), "15".to_owned())]);
    let topic = |id, name: &str| {
        let (name, partitions) = (name.parse().unwrap(), vec![partition(&[0, 1, 2, 3])]);
        Change::CreateTopic(Arc::new(Topic {
            id,
            name,
            configs: configs(),
            min_insync_replicas: 2,
            partitions,
            restoring_from: None,
        }))
    };
    let user = |name: &str, origin| {
        let credential =
            Credential { salt: vec![1], iterations: 4096, stored_key: vec![2], server_key: vec![3], origin };
        Change::PutUser(name.into(), [(Scram::Sha512, credential)].into())
    };
    let acl = |host| {
        let (operation, permission) = (AclOperation::AlterConfigs, Permission::Deny);
        let entry = AccessControlEntry { principal: "User:ann".into(), host, operation, permission };
        Acl { resource: ResourceType::Group, pattern: PatternType::Prefixed, name: "g".into(), entry }
    };
    vec![
        Change::SetLevel(Level(1)),
        Change::PutNode(node(1)),
        Change::PutNode(node(2)),
        Change::RemoveNode(NodeId(2)),
        topic(TOPIC, "orders"),
        topic(TopicId::from_u128(0x71), "gone"),
        Change::DeleteTopic(TopicId::from_u128(0x71)),
        Change::ConfigureTopic { topic: TOPIC, configs: configs(), min_insync_replicas: 3 },
        Change::AddPartition(TOPIC, Arc::default()),
        Change::PutPartition(PartitionId { topic: TOPIC, index: 0 }, partition(&[0, 2, 3])),
        Change::ConfigureBrokers(None, configs()),
        Change::ConfigureBrokers(Some(NodeId(0)), configs()),
        Change::AllocateProducerIds { next: ProducerId(1 << 50) },
        user("ann", CredentialOrigin::Client),
        user("bob", CredentialOrigin::Unknown),
        Change::RemoveUser("bob".into()),
        Change::NoteBootstrapUser("admin".into()),
        Change::AddAcl(acl(Some([10, 0, 0, 1].into()))),
        Change::AddAcl(acl(None)),
        Change::RemoveAcl(acl(None)),
        Change::AdoptStray {
            node: NodeId(1),
            partition: PartitionId { topic: TOPIC, index: 1 },
            path: "stray/1".into(),
        },
        Change::FinishDirectoryTasks { node: NodeId(3), through: 16 },
        Change::RecoverCluster { survivor: NodeId(1), skipped_versions: 17 },
    ]
}

#[test]
fn entries() {
    let proposal = Proposal {
        based_on: 18,
        level: Level(1),
        reason: "why".into(),
        author: None,
        changes: changes(),
        decided_at: Timestamp(19),
        reply: Some(StoredReply { request: RequestId::from_u128(0x4e), body: vec![20].into() }),
    };
    for (name, payload) in [
        ("blank-entry", EntryPayload::Blank),
        ("membership-entry", EntryPayload::Membership(membership())),
        ("proposal-entry", EntryPayload::Normal(proposal)),
    ] {
        let entry = Entry { log_id: log_id(21), payload };
        let bytes = entry.to_message().encode_to_vec();
        assert_golden(name, &bytes);
        let read = Entry::from_message(decode(&bytes).unwrap()).unwrap();
        assert_eq!(read.to_message().encode_to_vec(), bytes);
        if let EntryPayload::Normal(proposal) = read.payload {
            assert_eq!(proposal.changes, changes());
        }
    }
}

#[test]
fn snapshot() {
    let mut image = Image::default();
    changes().iter().for_each(|change| image.apply(change));
    let last_membership = StoredMembership::new(Some(log_id(22)), membership());
    let snapshot =
        Snapshot { meta: SnapshotMetaOf::<Types> { last_log_id: Some(log_id(23)), last_membership }, snapshot: image };
    assert_golden("snapshot", &SNAPSHOT.encode(&snapshot.to_message(), 0));
    let read = Snapshot::from_field(SNAPSHOT.read(GOLDEN.as_ref()).unwrap()).unwrap();
    assert_eq!((read.meta, read.snapshot), (snapshot.meta, snapshot.snapshot));
}

#[test]
fn small_files() {
    let vote = Vote::new_committed(24, key(2));
    let synced =
        pb::Synced { vote: Some(vote.to_message()), last: Some(log_id(25).to_message()), has_several_voters: true };
    assert_golden("synced", &SYNCED.encode(&synced, 512));
    assert_eq!(Vote::from_field(SYNCED.read(GOLDEN.as_ref()).unwrap().unwrap().vote), Ok(vote));

    let recovery = ClusterRecovery { count: 26, survivor: NodeId(2) };
    assert_golden("recovery", &RECOVERY.encode(&recovery.to_proto(), 0));
    assert_eq!(Proto::from_proto(RECOVERY.read(GOLDEN.as_ref()).unwrap()), Ok(recovery));

    let registrations = Registrations { epoch: Some(BrokerEpoch(27)), attempts: vec![IncarnationId::from_u128(0x1c)] };
    assert_golden("broker-epoch", &BROKER_EPOCH.encode(&registrations.to_proto(), 0));
    let read = Registrations::from_proto(BROKER_EPOCH.read(GOLDEN.as_ref()).unwrap()).unwrap();
    assert_eq!((read.epoch, read.attempts), (registrations.epoch, registrations.attempts));
}

#[test]
fn a_change_of_an_unknown_kind_is_an_error_and_is_not_skipped() {
    // Field 99 of `Change`, holding an empty message.
    let change: pb::Change = decode(&[0x9a, 0x06, 0]).unwrap();
    assert!(Change::from_proto(change).unwrap_err().to_string().contains("does not know"));
}
