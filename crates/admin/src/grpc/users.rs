//! `UserService`.

use raftsman_decisions::{AlterUser, UserEdit};
use raftsman_metadata::Credentials;
use raftsman_rpc::admin::user_service_server::UserService;
use raftsman_rpc::admin::{
    CreateUserRequest, CreateUserResponse, DeleteUserRequest, DeleteUserResponse, ListUsersRequest, ListUsersResponse,
    SetPasswordRequest, SetPasswordResponse, User,
};
use raftsman_security::salt_password;
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;

/// The longest password, which is well within the frames that a connection may send before it has logged in.
const MAX_PASSWORD_BYTES: usize = 1024;

#[tonic::async_trait]
impl UserService for Admin {
    async fn create_user(&self, request: Request<CreateUserRequest>) -> Reply<CreateUserResponse> {
        let CreateUserRequest { name, password } = request.into_inner();
        self.alter_user(name, UserEdit::Create(salted(&password)?)).await?;
        Ok(Response::new(CreateUserResponse {}))
    }

    async fn list_users(&self, _: Request<ListUsersRequest>) -> Reply<ListUsersResponse> {
        let image = self.latest_image().await?;
        let users = image.users().map(|(name, credentials)| User {
            name: name.clone(),
            mechanisms: credentials.keys().map(|scram| scram.name().into()).collect(),
        });
        Ok(Response::new(ListUsersResponse { users: users.collect() }))
    }

    async fn set_password(&self, request: Request<SetPasswordRequest>) -> Reply<SetPasswordResponse> {
        let SetPasswordRequest { name, password } = request.into_inner();
        self.alter_user(name, UserEdit::Replace(salted(&password)?)).await?;
        Ok(Response::new(SetPasswordResponse {}))
    }

    async fn delete_user(&self, request: Request<DeleteUserRequest>) -> Reply<DeleteUserResponse> {
        self.alter_user(request.into_inner().name, UserEdit::Delete).await?;
        Ok(Response::new(DeleteUserResponse {}))
    }
}

impl Admin {
    async fn alter_user(&self, name: String, edit: UserEdit) -> Result<(), Status> {
        self.submit(AlterUser { name, edit, superusers: self.authorizer.superusers() }).await
    }
}

/// Checks and salts a password. Control characters are refused: PLAIN cannot carry a NUL, and a line end is probably a
/// mistake.
fn salted(password: &str) -> Result<Credentials, Status> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains(char::is_control) {
        let rule = format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes, and no control character");
        return Err(Status::invalid_argument(rule));
    }
    Ok(salt_password(password))
}
