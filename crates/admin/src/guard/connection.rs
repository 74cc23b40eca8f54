//! Finds out who made a request: by HTTP Basic or a bearer token, or else by the connection's certificate.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, ORIGIN, WWW_AUTHENTICATE};
use axum::http::{Extensions, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_host::time;
use raftsman_metadata::Image;
use raftsman_security::sasl::LoginError;
use raftsman_security::{Bearer, Identity, ListenerSecurity, Principal, RememberedLogin};
use tokio::sync::Mutex;
use tonic::{Code, Status};

use super::expiring::Expiring;
use super::long_calls::{LongCall, LongCalls};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::console::{ErrorPage, framed};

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

/// What an `authorization` header holds.
#[derive(Debug, PartialEq)]
enum Login<'a> {
    Password { user: String, password: String },
    Token(&'a str),
}

/// Lets a gRPC call through with its [`Caller`], before any of its body is read.
pub(crate) async fn identify_call(
    State(admin): State<Admin>,
    ConnectInfo(connection): ConnectInfo<AdminConnection>,
    mut request: Request,
    next: Next,
) -> Response {
    // Any web page can make a browser send a body, with the login that the browser remembers or to a port that needs none.
    if request.headers().contains_key(ORIGIN) {
        return Status::permission_denied("the gRPC API takes no calls from web pages").into_http();
    }
    match connection.admit(admin, &mut request).await.map(|caller| caller.expires()) {
        Ok(Some(expires)) => next.run(request).await.map(|body| Expiring::until(expires, body)),
        Ok(None) => next.run(request).await,
        Err(status) => status.into_http(),
    }
}

/// As [`identify_call`], for the console and the metrics. It also frames the page that comes back.
pub(crate) async fn identify_page(
    State(admin): State<Admin>,
    ConnectInfo(connection): ConnectInfo<AdminConnection>,
    mut request: Request,
    next: Next,
) -> Response {
    let address = request.method().is_safe().then(|| request.uri().clone());
    match connection.admit(admin, &mut request).await {
        Ok(caller) => framed(next.run(request).await, Some(&caller), address.as_ref()),
        Err(status) => {
            connection.with_challenges(framed(ErrorPage::from(status).into_response(), None, address.as_ref()))
        }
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

    /// Attaches a request's caller and the port's security to it.
    async fn admit(&self, admin: Admin, request: &mut Request) -> Result<Caller, Status> {
        let caller = self.caller(admin, request.headers().get(AUTHORIZATION)).await?;
        request.extensions_mut().insert(caller.clone());
        request.extensions_mut().insert(self.security.clone());
        Ok(caller)
    }

    async fn caller(&self, admin: Admin, authorization: Option<&HeaderValue>) -> Result<Caller, Status> {
        let (mut identity, takes_logins) = (self.identity.clone(), !self.security.mechanisms().is_empty());
        if identity.principal.is_anonymous() && self.security.needs_certificate() {
            return Err(Status::unauthenticated("the admin port needs a client certificate"));
        }
        let login = authorization.filter(|_| takes_logins).map(Login::parse).transpose()?;
        let (mut expires, mut checked_against) = (None, None);
        match login {
            None if self.security.needs_login(&identity.principal, &admin.authorizer) => {
                return Err(Status::unauthenticated("the admin port needs a login"));
            }
            None => {}
            Some(Login::Token(token)) => {
                let Bearer { principal, lifetime } = self.check_token(token).await?;
                (identity.principal, expires) = (principal, Some(time::now() + lifetime));
            }
            Some(Login::Password { user, password }) => {
                // Until a node is ready, it may have users that the cluster has since dropped.
                self.check_password(checked_against.insert(admin.image().await?), &user, &password).await?;
                identity.principal = Principal::named(&user);
            }
        }
        let is_user = checked_against.is_some();
        let image = match checked_against {
            Some(image) => image,
            // The same goes for its ACLs.
            None if admin.authorizer.restricts(&identity.principal) => admin.image().await?,
            None => admin.controller.image(),
        };
        self.is_authenticated.store(true, Relaxed);
        Ok(Caller::new(admin, identity, is_user, image).until(expires))
    }

    async fn check_password(&self, image: &Image, user: &str, password: &str) -> Result<(), Status> {
        let mut remembered = self.login.lock().await;
        if !self.security.takes_passwords() {
            Err(self.refuse(LoginError::PasswordsNotTaken).await)
        } else if !remembered.check(image, user, password).await {
            Err(self.refuse(LoginError::of_credentials(image, user)).await)
        } else {
            Ok(())
        }
    }

    async fn check_token(&self, token: &str) -> Result<Bearer, Status> {
        match self.security.tokens().verify(token).await {
            Ok(bearer) => Ok(bearer),
            Err(error) => Err(self.refuse(error.into()).await),
        }
    }

    async fn refuse(&self, failure: LoginError) -> Status {
        self.security.refuse_login(self.identity.host, failure.in_full()).await;
        Status::new(if failure.may_pass() { Code::Unavailable } else { Code::Unauthenticated }, failure.to_string())
    }

    /// Has a refusal name the kinds of login that are taken, so that a browser asks for no password in vain.
    fn with_challenges(&self, mut response: Response) -> Response {
        if response.status() == StatusCode::UNAUTHORIZED && !self.security.tokens().is_empty() {
            if !self.security.takes_passwords() {
                response.headers_mut().remove(WWW_AUTHENTICATE);
            }
            response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="Raftsman""#));
        }
        response
    }
}

impl<'a> Login<'a> {
    /// Parses HTTP Basic (RFC 7617) or a bearer token (RFC 6750).
    fn parse(header: &'a HeaderValue) -> Result<Self, Status> {
        let parse = || match header.to_str().ok()?.split_once(' ')? {
            (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(Self::Token(token.trim())),
            (scheme, encoded) if scheme.eq_ignore_ascii_case("basic") => {
                let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
                let (user, password) = text.split_once(':')?;
                Some(Self::Password { user: user.into(), password: password.into() })
            }
            _ => None,
        };
        parse().ok_or_else(|| {
            Status::unauthenticated("the authorization header is not a login by HTTP Basic, or a bearer token")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_splits_at_its_first_colon_and_a_token_is_taken_whole() {
        let check = |text: &str, expected| assert_eq!(Login::parse(&text.parse().unwrap()).ok(), expected, "{text}");
        let encoded = STANDARD.encode("änn:a:b");
        check(&format!("bASIC  {encoded}"), Some(Login::Password { user: "änn".into(), password: "a:b".into() }));
        check("bearer  a.b.c", Some(Login::Token("a.b.c")));
        for wrong in ["Basic", "Basic !", "Basic YW5u", "Basic /zo=", "Bearer", &format!("Digest {encoded}")] {
            check(wrong, None);
        }
    }
}
