//! Users, and the credentials that they log in with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub credentials: Credentials,
    /// The version of the first image that had the user.
    pub since: u64,
}

/// What a user can log in with. A user with none does not exist.
pub type Credentials = BTreeMap<Scram, Credential>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scram {
    Sha256,
    Sha512,
}

/// A SCRAM credential. It is enough to check a password, and not to recover it or to log in (RFC 5802).
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub origin: CredentialOrigin,
}

/// How a credential came to be, which says whether a new password retires it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialOrigin {
    /// The credential was migrated from format 1, which stored no origins.
    Unknown,
    /// A node made it from a password, along with the other mechanism's.
    Password,
    /// A client set this mechanism through Kafka's API.
    Client,
    /// The other mechanism has been set since. It serves its own mechanism, and not PLAIN.
    Superseded,
}

/// Who may do anything, by the settings of the node that asks for a change to users.
#[derive(Clone, Debug, Default)]
pub struct Superusers {
    pub names: BTreeSet<String>,
    /// One of them gets in by a certificate, or as `ANONYMOUS`.
    pub one_needs_no_password: bool,
    /// Without ACLs, every user is as good as a superuser.
    pub acls_are_on: bool,
}

impl Credential {
    pub const DEFAULT_ITERATIONS: u32 = 4096;
    pub const SALT_BYTES: usize = 24;

    /// Whether a node made the credential from a password. One of unknown origin is judged by its salt: a node's is random
    /// bytes, where Java's is text and librdkafka's is longer. franz-go's looks like a node's, so this is no proof.
    pub fn is_from_password(&self) -> bool {
        match self.origin {
            CredentialOrigin::Unknown => {
                (self.salt.len(), self.iterations) == (Self::SALT_BYTES, Self::DEFAULT_ITERATIONS)
                    && !self.salt.iter().all(u8::is_ascii_graphic)
            }
            origin => origin == CredentialOrigin::Password,
        }
    }

    /// Whether the credential may hold the password that was set last, of a user who has `all`. A node sets all mechanisms at
    /// once, so a client's credential beside a node's is the newer.
    pub fn may_be_newest(&self, all: &Credentials) -> bool {
        self.origin != CredentialOrigin::Superseded
            && (!self.is_from_password() || all.values().all(Self::is_from_password))
    }
}

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }
}

/// Leaves the keys out, since they would let a reader guess passwords at leisure.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}
