//! `ClientService`.

use raftsman_rpc::admin::client_service_server::ClientService;
use raftsman_rpc::admin::{ListClientsRequest, ListClientsResponse};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;
use crate::views;

#[tonic::async_trait]
impl ClientService for Admin {
    async fn list_clients(&self, request: Request<ListClientsRequest>) -> Reply<ListClientsResponse> {
        let ListClientsRequest { filter, limit } = request.into_inner();
        let limit = usize::try_from(limit).map_err(|_| Status::invalid_argument("limit is negative"))?;
        let mut listed = views::clients::list(self, &filter).await?;
        if (1..listed.clients.len()).contains(&limit) {
            listed.omitted = listed.clients.split_off(limit).len() as i32;
        }
        Ok(Response::new(listed))
    }
}
