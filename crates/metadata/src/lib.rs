//! What the cluster knows of itself: the image, the changes that make it, and the table of settings.

pub mod acl;
mod audit;
mod bucket;
mod change;
mod configs;
mod directory_tasks;
mod image;
mod level;
mod mirror;
mod node;
pub mod quota;
mod secret;
pub mod settings;
mod topic;
mod user;

pub use audit::{Action, ActionKind, Author};
pub use bucket::{BackedUpPartition, BucketClaim, BucketState, LastBackup, ObjectId, RemoteLog, SegmentExtent};
pub use change::Change;
pub use directory_tasks::{DirectoryTask, DirectoryTasks, PendingTask};
pub use image::{ClusterRecovery, Image, ImageContents};
pub use level::{Feature, Level, LevelRange, Release, VERSION};
pub use mirror::{Mirror, MirrorSource, MirroredTopic, SourceLogin, SourceTls};
pub use node::{Address, InvalidAddress, Listener, Node, NodeKey, NodeState, Roles};
pub use secret::Secret;
pub use topic::{INTERNAL_TOPICS, OFFSETS_TOPIC, Partition, Reassignment, TRANSACTIONS_TOPIC, Topic};
pub use user::{Credential, CredentialOrigin, Credentials, Scram, Superusers, User};
