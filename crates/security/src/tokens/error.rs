//! Why a token is refused.

use std::fmt::Debug;

/// What a token holds is cut at this length where it is quoted, since anyone can write it.
const MAX_QUOTED_CHARS: usize = 200;

/// The message is what the client is told. The text in a variant is for the audit log, and never holds the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this listener takes no tokens")]
    NotTaken,
    #[error("the token is not a well-formed JWT")]
    Malformed,
    #[error("the token is too long")]
    TooLong,
    #[error("the token is not signed")]
    Unsigned,
    #[error("the token's algorithm is not one of the provider's keys")]
    Algorithm(String),
    #[error("the token's key is not among the provider's")]
    UnknownKey(String),
    #[error("the token's signature is wrong")]
    Signature(String),
    #[error("the keys of the token's provider cannot be fetched")]
    ProviderUnavailable(String),
    #[error("the token is from another issuer")]
    Issuer(String),
    #[error("the token is for another audience")]
    Audience(String),
    #[error("the token has expired")]
    Expired(String),
    #[error("the token is not valid yet")]
    NotYetValid(String),
    #[error("the token has no usable {0} claim")]
    Claim(String),
}

impl TokenError {
    pub(crate) fn in_full(&self) -> String {
        match self {
            Self::NotTaken | Self::Malformed | Self::TooLong | Self::Unsigned | Self::Claim(_) => self.to_string(),
            Self::Algorithm(detail)
            | Self::UnknownKey(detail)
            | Self::Signature(detail)
            | Self::ProviderUnavailable(detail)
            | Self::Issuer(detail)
            | Self::Audience(detail)
            | Self::Expired(detail)
            | Self::NotYetValid(detail) => format!("{self}: {detail}"),
        }
    }
}

/// Quotes a part of a token, with its control characters escaped.
pub(super) fn quoted(part: impl Debug) -> String {
    format!("{part:?}").chars().take(MAX_QUOTED_CHARS).collect()
}
