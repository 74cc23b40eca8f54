//! Principals, and the identity of a connection.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

const KIND: &str = "User:";
const ANONYMOUS: &str = "ANONYMOUS";

/// Who is at the other end of a connection, and from which address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub principal: Principal,
    pub host: IpAddr,
}

/// A Kafka principal: `User:` and then a login name, a certificate's subject, or `ANONYMOUS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    /// The ways to write the principal, of which there is at least one. A certificate's subject has several, and the
    /// first is the one that is shown.
    spellings: Arc<[String]>,
}

impl Principal {
    pub fn named(name: &str) -> Self {
        Self::spelled(name, [])
    }

    pub(crate) fn spelled(name: &str, others: impl IntoIterator<Item = String>) -> Self {
        let names = [name.to_owned()].into_iter().chain(others.into_iter().filter(|other| other != name));
        Self { spellings: names.map(|name| format!("{KIND}{name}")).collect() }
    }

    pub fn anonymous() -> Self {
        Self::named(ANONYMOUS)
    }

    pub fn is_anonymous(&self) -> bool {
        self.name() == ANONYMOUS
    }

    pub fn name(&self) -> &str {
        &self.as_str()[KIND.len()..]
    }

    /// The principal as ACLs name it, with `User:` in front.
    pub fn as_str(&self) -> &str {
        &self.spellings[0]
    }

    /// Every way in which an ACL or `super.users` may name this principal.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        self.spellings.iter().map(String::as_str)
    }

    /// The principal's spellings, without `User:`.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.spellings().map(|spelling| &spelling[KIND.len()..])
    }

    pub(crate) fn matches(&self, spelling: &str) -> bool {
        self.spellings().any(|own| own == spelling)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.strip_prefix(KIND).map(str::trim).filter(|name| !name.is_empty()).map(Self::named)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}", self.principal.as_str(), self.host)
    }
}
