//! The broker's data plane: replicas, fetchers, cleaning, and the shell that the coordinators run in.
//!
//! `reconcile` turns each new image into replicas and their roles, and publishes them as a [`View`]. `sender` and
//! `fetcher` are the leader's and the follower's ends of the replication `stream`. `shares` hands out records to share
//! groups, `background` does what no request asks for, and `handlers` answers other nodes. Kafka's requests are served by the `kafka` crate, which uses only what
//! is exported here.

mod advertised_brokers;
mod background;
mod broker;
mod cluster;
mod decompression;
mod deleter;
mod directories;
mod fetcher;
mod groups;
mod handlers;
mod lease;
mod meters;
mod offset_file;
mod producer_ids;
mod reconcile;
mod remote;
mod replica;
mod sender;
mod settings;
mod shards;
mod shares;
mod single_write;
mod space;
mod storage;
mod stream;
mod tasks;
mod throttle;
mod transactions;
mod view;

pub use advertised_brokers::AdvertisedBrokers;
pub use broker::Broker;
pub use cluster::Cluster;
pub use decompression::{AttemptError, Decompression};
pub use groups::GroupCoordinator;
pub use lease::Lease;
pub use meters::{Counter, ErrorCounts, Histogram};
pub use producer_ids::ProducerIds;
pub use raftsman_log::{LocalSegment, TimestampAndOffset};
pub use remote::RemoteStorage;
pub use replica::{
    Acknowledgement, BackupPin, CopyExtent, Isolation, LeaderLog, PartitionFetch, ReadResult, ReadScope, Records,
    Replica, Subscription, TxnVerification, Watcher, WriteError, Written,
};
pub use settings::{Retention, TopicSettings};
pub use shares::{Acquisition, PendingAcknowledgement, ShareMember, ShareSubscription, Shares};
pub use storage::{Storage, descriptor_share, mark_clean_stop};
pub use throttle::Throttle;
pub use transactions::{CommitHold, TransactionCoordinator, VerificationRequest};
pub use view::{LocalTopic, View};
