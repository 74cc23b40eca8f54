use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

const KIND: &str = "User:";
const ANONYMOUS: &str = "User:ANONYMOUS";

/// Who is asking, and from where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub principal: Principal,
    pub host: IpAddr,
}

/// `User:` and then a login name, a certificate's subject, or `ANONYMOUS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn named(name: &str) -> Self {
        Self(format!("{KIND}{name}").into())
    }

    pub fn anonymous() -> Self {
        Self(ANONYMOUS.into())
    }

    pub fn is_anonymous(&self) -> bool {
        *self.0 == *ANONYMOUS
    }

    pub fn name(&self) -> &str {
        &self.0[KIND.len()..]
    }

    /// As ACLs name it.
    pub fn as_str(&self) -> &str {
        &self.0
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
