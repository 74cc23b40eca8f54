//! What the cluster knows of itself: the image, the changes that make it, and the table of settings.

pub mod acl;
mod change;
mod directory_tasks;
mod image;
mod node;
pub mod settings;
mod topic;
mod user;

pub use change::Change;
pub use directory_tasks::{DirectoryTask, DirectoryTasks};
pub use image::{ClusterRecovery, Image};
pub use node::{Address, InvalidAddress, Listener, Node, NodeKey, NodeState, Roles};
pub use topic::{INTERNAL_TOPICS, OFFSETS_TOPIC, Partition, Reassignment, TRANSACTIONS_TOPIC, Topic};
pub use user::{Credential, CredentialOrigin, Credentials, Scram, Superusers};
