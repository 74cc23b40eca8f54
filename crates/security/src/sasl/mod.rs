//! Both sides of a SASL login, as the messages that they exchange. The caller carries the messages.

mod oauthbearer;
mod scram;
#[cfg(test)]
mod tests;

use std::time::Duration;

use raftsman_metadata::Image;

use crate::credentials::check_password;
pub use crate::mechanism::Mechanism;
use crate::{Bearer, Principal, TokenError, Tokens};

/// Why a login failed. It never quotes the client, who may have typed a password in the wrong place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the user name or the password is wrong")]
    Credentials { known_user: Option<String> },
    #[error("the SASL message is malformed")]
    Malformed,
    #[error("a user cannot act as another")]
    Impersonation,
    #[error("the server does not know this user's password, and so may be an impostor")]
    Impostor,
    #[error("this listener takes tokens, and no passwords")]
    PasswordsNotTaken,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("a connection cannot change from {from:?} to {to:?} by logging in again")]
    PrincipalChanged { from: String, to: String },
}

impl LoginError {
    pub fn of_credentials(image: &Image, user: &str) -> Self {
        Self::Credentials { known_user: image.user(user).map(|_| user.into()) }
    }

    /// The cause in full, for the node's log. The client is not told whether the user exists.
    pub fn in_full(&self) -> String {
        match self {
            Self::Credentials { known_user: Some(user) } => format!("the password of user {user:?} is wrong"),
            Self::Credentials { known_user: None } => "there is no such user".into(),
            Self::Token(error) => error.in_full(),
            other => other.to_string(),
        }
    }

    /// Whether the fault is not the client's, so that the same login may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Token(TokenError::ProviderUnavailable(_)))
    }
}

/// A node's side of one login.
pub struct Server(ServerState);

enum ServerState {
    Began(Mechanism, Tokens),
    Challenged(scram::Challenge),
}

/// What a node sends in answer to one message of a login.
pub enum ServerReply {
    /// A challenge to send, and the server that takes the client's answer to it.
    Challenge(Vec<u8>, Server),
    /// The last message to send, the principal that has logged in, and how long its token lasts if it showed one.
    Done(Vec<u8>, Principal, Option<Duration>),
}

impl Server {
    pub fn new(mechanism: Mechanism, tokens: Tokens) -> Self {
        Self(ServerState::Began(mechanism, tokens))
    }

    pub async fn handle(self, message: &[u8], image: &Image) -> Result<ServerReply, LoginError> {
        let message = str::from_utf8(message).map_err(|_| LoginError::Malformed)?;
        match self.0 {
            ServerState::Began(Mechanism::Plain, _) => {
                Ok(ServerReply::Done(Vec::new(), check_plain(message, image).await?, None))
            }
            ServerState::Began(Mechanism::OAuthBearer, tokens) => {
                let (acting_as, token) = oauthbearer::parse(message).ok_or(LoginError::Malformed)?;
                let Bearer { principal, lifetime } = tokens.verify(token).await?;
                if acting_as.is_some_and(|name| name != principal.name()) {
                    return Err(LoginError::Impersonation);
                }
                Ok(ServerReply::Done(Vec::new(), principal, Some(lifetime)))
            }
            ServerState::Began(Mechanism::Scram(scram), _) => {
                let (text, challenge) = scram::Challenge::new(scram, message, image, &scram::nonce())?;
                Ok(ServerReply::Challenge(text.into(), Self(ServerState::Challenged(challenge))))
            }
            ServerState::Challenged(challenge) => {
                let (text, user) = challenge.verify(message, image)?;
                Ok(ServerReply::Done(text.into(), Principal::named(&user), None))
            }
        }
    }
}

/// Checks the one message of PLAIN (RFC 4616).
async fn check_plain(message: &str, image: &Image) -> Result<Principal, LoginError> {
    let [acting_as, user, password] = message.split('\0').collect::<Vec<_>>()[..] else {
        return Err(LoginError::Malformed);
    };
    if !acting_as.is_empty() && acting_as != user {
        return Err(LoginError::Impersonation);
    }
    let is_right = check_password(image, user, password).await;
    is_right.then(|| Principal::named(user)).ok_or_else(|| LoginError::of_credentials(image, user))
}

/// A client's side of one login.
pub struct Client(ClientState);

enum ClientState {
    SentFirst(scram::ClientFirst),
    /// The client waits for the server's last message, which must be this one.
    Awaiting(String),
}

impl Client {
    /// Begins a login, and returns the message to send first. With OAUTHBEARER the password is the token, and the user
    /// is not sent.
    pub fn new(mechanism: Mechanism, user: &str, password: &str) -> (Vec<u8>, Self) {
        let (text, state) = match mechanism {
            Mechanism::Plain => (format!("\0{user}\0{password}"), ClientState::Awaiting(String::new())),
            Mechanism::OAuthBearer => (oauthbearer::message(password), ClientState::Awaiting(String::new())),
            Mechanism::Scram(scram) => {
                let (text, client_first) = scram::ClientFirst::new(scram, user, password, scram::nonce());
                (text, ClientState::SentFirst(client_first))
            }
        };
        (text.into(), Self(state))
    }

    /// The next message to send, or `None` once the login is complete.
    pub fn handle(self, message: &[u8]) -> Result<Option<(Vec<u8>, Self)>, LoginError> {
        match self.0 {
            ClientState::SentFirst(client_first) => {
                let (proof, due) = client_first.prove(str::from_utf8(message).map_err(|_| LoginError::Malformed)?)?;
                Ok(Some((proof.into(), Self(ClientState::Awaiting(due)))))
            }
            ClientState::Awaiting(due) if due.as_bytes() == message => Ok(None),
            ClientState::Awaiting(_) => Err(LoginError::Impostor),
        }
    }
}
