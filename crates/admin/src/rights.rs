//! The ACL behind each change that the console offers. The guard requires it of the gRPC call, which is also how the
//! console makes the change, and a page asks for it before it shows the button.

use raftsman_metadata::acl::AclOperation::{self, Alter, AlterConfigs, Create, Delete, Read, Write};
use raftsman_metadata::acl::ResourceType;
use raftsman_security::Resource::{self, Cluster, Group, Topic};
use tonic::Status;

use crate::caller::Caller;

#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    CreateTopic(&'a str),
    ConfigureTopic(&'a str),
    AddPartitions(&'a str),
    DeleteTopic(&'a str),
    WriteRecord(&'a str),
    ResetGroup(&'a str),
    /// A reset needs this for each of its topics, besides [`Self::ResetGroup`].
    ResetInTopic(&'a str),
    MovePartitions,
}

impl Caller {
    /// Requires a right, and logs a denial.
    pub(crate) fn require(&self, right: Right<'_>) -> Result<(), Status> {
        let (operation, resource) = self.acl_for(right);
        self.needs(operation, resource)
    }

    pub(crate) fn has(&self, right: Right<'_>) -> bool {
        let (operation, resource) = self.acl_for(right);
        self.may(operation, resource)
    }

    /// Whether there is any name for which the caller has [`Right::CreateTopic`].
    pub(crate) fn may_create_some_topic(&self) -> bool {
        self.may(Create, Cluster) || self.access().allows_some(Create, ResourceType::Topic)
    }

    fn acl_for<'a>(&self, right: Right<'a>) -> (AclOperation, Resource<'a>) {
        let on_cluster_or = |operation, topic| (operation, if self.may(operation, Cluster) { Cluster } else { topic });
        match right {
            Right::CreateTopic(name) => on_cluster_or(Create, Topic(name)),
            Right::ConfigureTopic(name) => (AlterConfigs, Topic(name)),
            Right::AddPartitions(name) => (Alter, Topic(name)),
            Right::DeleteTopic(name) => on_cluster_or(Delete, Topic(name)),
            Right::WriteRecord(name) => (Write, Topic(name)),
            Right::ResetGroup(id) => (Read, Group(id)),
            Right::ResetInTopic(name) => (Read, Topic(name)),
            Right::MovePartitions => (Alter, Cluster),
        }
    }
}
