//! [`Admin`], the handle through which every service and page reaches this node and the other brokers.

mod coordinators;
mod leaders;
mod places;
pub(crate) mod quorum;

use std::sync::Arc;
use std::time::Duration;

use raftsman_controller::{Controller, NotReadyReason};
use raftsman_metadata::acl::user_name;
use raftsman_metadata::settings::{CONSOLE_READ_ONLY, Layers};
use raftsman_metadata::{Action, Author, Image, Topic};
use raftsman_peer::operations::RemoteOperation;
use raftsman_peer::records::Requester;
use raftsman_security::Authorizer;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;

pub(crate) use self::coordinators::Listing;
pub(crate) use self::leaders::RetryDeadline;
pub(crate) use self::places::{Place, Places};
use crate::lookup::topic_named;
use crate::status::refused;

/// How long a request waits for the node to be ready. It covers an ordinary start, and is short enough that a client
/// soon tries another node.
const READY_WAIT: Duration = Duration::from_secs(3);

/// The state that the gRPC services, the console and the metrics share.
#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) controller: Controller,
    pub(crate) authorizer: Arc<Authorizer>,
    ready: watch::Receiver<bool>,
    pub(crate) searches: Places,
    /// Whose request this handle serves. The audit trail names them for the changes that are made through it.
    pub(crate) author: Option<Author>,
}

impl Admin {
    pub(crate) fn new(controller: Controller, authorizer: Arc<Authorizer>, ready: watch::Receiver<bool>) -> Self {
        Self { controller, authorizer, ready, searches: Places::default(), author: None }
    }

    pub(crate) fn acting_for(&self, author: Author) -> Self {
        Self { author: Some(author), ..self.clone() }
    }

    /// This handle's author, as the client whose quotas pay for a search or a write.
    pub(crate) fn requester(&self, client_id: &str) -> Result<Requester, Status> {
        let author = self.author.as_ref().ok_or_else(|| Status::internal("the caller was not identified"))?;
        Ok(Requester { user: user_name(&author.principal).into(), host: author.host, client_id: client_id.into() })
    }

    /// Whether the node has started and is not stopping. It may still be unfit to serve.
    pub(crate) fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub(crate) fn not_ready_reason(&self) -> Option<NotReadyReason> {
        *self.controller.not_ready_reason().borrow()
    }

    pub(crate) fn is_console_read_only(&self) -> bool {
        Layers::new(self.controller.settings()).flag(CONSOLE_READ_ONLY)
    }

    /// The metadata image, once this node is ready. Before that the image is whatever the node had when it last
    /// stopped.
    pub(crate) async fn image(&self) -> Result<Image, Status> {
        if !matches!(timeout(READY_WAIT, self.ready.clone().wait_for(|ready| *ready)).await, Ok(Ok(_))) {
            return Err(Status::unavailable(format!(
                "node {} is starting or stopping; a node cannot start until a majority of the controllers is up and can reach it",
                self.controller.node_id()
            )));
        }
        Ok(self.controller.image())
    }

    pub(crate) async fn topic(&self, name: &str) -> Result<Arc<Topic>, Status> {
        topic_named(&self.image().await?, name).cloned()
    }

    pub(crate) async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Status> {
        self.controller.submit_for(self.author.clone(), operation).await.map_err(refused)
    }

    /// Adds what a broker has done for this handle's author to the audit trail.
    pub(crate) async fn audit(&self, actions: impl IntoIterator<Item = Action>) {
        if let Some(author) = &self.author {
            self.controller.audit(author, Vec::from_iter(actions)).await;
        }
    }
}
