//! Both sides of a SASL login, as the messages that they exchange. The caller carries the messages.

mod scram;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use raftsman_metadata::{Image, Scram};

use crate::Principal;
use crate::credentials::check_password;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
}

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
            other => other.to_string(),
        }
    }
}

/// A node's side of one login.
pub struct Server(ServerState);

enum ServerState {
    Began(Mechanism),
    Challenged(scram::Challenge),
}

/// What a node sends in answer to one message of a login.
pub enum ServerReply {
    /// A challenge to send, and the server that takes the client's answer to it.
    Challenge(Vec<u8>, Server),
    /// The last message to send, and the principal that has logged in.
    Done(Vec<u8>, Principal),
}

impl Server {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(ServerState::Began(mechanism))
    }

    pub async fn handle(self, message: &[u8], image: &Image) -> Result<ServerReply, LoginError> {
        let message = str::from_utf8(message).map_err(|_| LoginError::Malformed)?;
        match self.0 {
            ServerState::Began(Mechanism::Plain) => {
                Ok(ServerReply::Done(Vec::new(), check_plain(message, image).await?))
            }
            ServerState::Began(Mechanism::Scram(scram)) => {
                let (text, challenge) = scram::Challenge::new(scram, message, image, &scram::nonce())?;
                Ok(ServerReply::Challenge(text.into(), Self(ServerState::Challenged(challenge))))
            }
            ServerState::Challenged(challenge) => {
                let (text, user) = challenge.verify(message, image)?;
                Ok(ServerReply::Done(text.into(), Principal::named(&user)))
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
    /// Begins a login, and returns the message to send first.
    pub fn new(mechanism: Mechanism, user: &str, password: &str) -> (Vec<u8>, Self) {
        let (text, state) = match mechanism {
            Mechanism::Plain => (format!("\0{user}\0{password}"), ClientState::Awaiting(String::new())),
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

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Scram::Sha256), Self::Scram(Scram::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(scram) => scram.name(),
        }
    }
}

impl FromStr for Mechanism {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
    }
}
