//! Finds out who made a request: by HTTP Basic, or else by the connection's certificate.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, ORIGIN};
use axum::http::{Extensions, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_security::sasl::LoginError;
use raftsman_security::{Identity, ListenerSecurity, Principal, RememberedLogin};
use tokio::sync::Mutex;
use tonic::Status;

use super::long_calls::{LongCall, LongCalls};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::console::ErrorPage;

/// The authentication state of one connection to the admin port.
#[derive(Clone)]
pub(crate) struct AdminConnection {
    security: Arc<ListenerSecurity>,
    /// The identity from the client's certificate, or else the anonymous one.
    identity: Identity,
    /// The last login that succeeded. The lock is held through the delay after a failure, so that HTTP/2 streams cannot
    /// guess passwords in parallel.
    login: Arc<Mutex<RememberedLogin>>,
    is_authenticated: Arc<AtomicBool>,
    pub(crate) long_calls: Arc<LongCalls>,
}

/// Lets a request through with its [`Caller`], before any of its body is read.
pub(crate) async fn identify(
    State(admin): State<Admin>,
    ConnectInfo(connection): ConnectInfo<AdminConnection>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_call = !matches!(*request.method(), Method::GET | Method::HEAD);
    // Any web page can make a browser send a body, with the login that the browser remembers or to a port that needs none.
    if is_call && request.headers().contains_key(ORIGIN) {
        return Status::permission_denied("the gRPC API takes no calls from web pages").into_http();
    }
    match connection.caller(admin, request.headers().get(AUTHORIZATION)).await {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(status) if is_call => status.into_http(),
        Err(status) => ErrorPage::from(status).into_response(),
    }
}

/// Keeps a request's connection open, however long it is silent, until the result is dropped.
pub(super) fn keep_open(request: &Extensions) -> Option<LongCall> {
    request.get::<ConnectInfo<AdminConnection>>().map(|connection| connection.long_calls.begin())
}

impl AdminConnection {
    pub(crate) fn new(security: Arc<ListenerSecurity>, identity: Identity) -> Self {
        let is_authenticated = AtomicBool::new(!security.needs_identity() || !identity.principal.is_anonymous()).into();
        Self { security, identity, login: Arc::default(), is_authenticated, long_calls: Arc::default() }
    }

    /// Whether the client has shown the credentials that the listener requires, if any.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Relaxed)
    }

    async fn caller(&self, admin: Admin, authorization: Option<&HeaderValue>) -> Result<Caller, Status> {
        let (mut identity, takes_logins) = (self.identity.clone(), !self.security.mechanisms().is_empty());
        let login = authorization.filter(|_| takes_logins);
        if identity.principal.is_anonymous() && self.security.needs_certificate() {
            return Err(Status::unauthenticated("the admin port needs a client certificate"));
        }
        if login.is_none() && self.security.needs_login(&identity.principal, &admin.authorizer) {
            return Err(Status::unauthenticated("the admin port needs a login"));
        }
        // Until a node is ready, it may have users and ACLs that the cluster has since dropped.
        let is_decided_by_image = login.is_some() || admin.authorizer.restricts(&identity.principal);
        let image = if is_decided_by_image { admin.image().await? } else { admin.controller.image() };
        if let Some(header) = login {
            let unreadable = || Status::unauthenticated("the authorization header is not a login by HTTP Basic");
            let (user, password) = basic_login(header).ok_or_else(unreadable)?;
            let mut remembered = self.login.lock().await;
            if !remembered.check(&image, &user, &password).await {
                let failure = LoginError::of_credentials(&image, &user);
                self.security.refuse_login(identity.host, failure.in_full()).await;
                return Err(Status::unauthenticated(failure.to_string()));
            }
            identity.principal = Principal::named(&user);
        }
        self.is_authenticated.store(true, Relaxed);
        Ok(Caller::new(admin, identity, login.is_some(), image))
    }
}

/// Parses the user and password of an HTTP Basic header (RFC 7617).
fn basic_login(header: &HeaderValue) -> Option<(String, String)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_splits_at_its_first_colon() {
        let parse = |text: &str| basic_login(&text.parse().unwrap());
        let encoded = STANDARD.encode("änn:a:b");
        assert_eq!(parse(&format!("bASIC  {encoded}")), Some(("änn".into(), "a:b".into())));
        for wrong in ["Basic", "Basic !", "Basic YW5u", "Basic /zo=", &format!("Bearer {encoded}")] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
