//! The SASL mechanisms, and their names.

use std::str::FromStr;

use raftsman_metadata::Scram;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
    OAuthBearer,
}

impl Mechanism {
    /// The mechanisms that check the passwords of the cluster's users.
    pub const WITH_PASSWORD: [Self; 3] = [Self::Plain, Self::Scram(Scram::Sha256), Self::Scram(Scram::Sha512)];

    /// Parses the name of one of [`Self::WITH_PASSWORD`].
    pub fn with_password(name: &str) -> Result<Self, &'static str> {
        name.parse().ok().filter(|it: &Self| it.has_password()).ok_or("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
    }

    pub fn has_password(self) -> bool {
        self != Self::OAuthBearer
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(scram) => scram.name(),
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl FromStr for Mechanism {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = Self::WITH_PASSWORD.into_iter().chain([Self::OAuthBearer]);
        let found = all.find(|mechanism| mechanism.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or("expected PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
    }
}
