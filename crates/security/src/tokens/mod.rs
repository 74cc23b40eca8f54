//! Bearer tokens: JWTs that an OpenID Connect provider has signed with one of the keys that it publishes.

mod endpoint;
mod error;
mod key_cache;
mod keys;
mod signature;
#[cfg(test)]
mod tests;
mod verifier;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use raftsman_metadata::settings::Layers;

pub use self::error::TokenError;
use self::verifier::Verifier;
use crate::{Principal, SetupError};

/// The longest token. One that lists hundreds of groups fits.
pub const MAX_TOKEN_BYTES: usize = 48 << 10;

/// The tokens that a listener accepts. By default it accepts none.
#[derive(Clone, Default)]
pub struct Tokens(Vec<Arc<Verifier>>);

/// The holder of a valid token.
#[derive(Debug, PartialEq, Eq)]
pub struct Bearer {
    pub principal: Principal,
    /// How long the token has left.
    pub lifetime: Duration,
}

/// When a token says that it expires. Nothing is checked, so this is only for its holder, who must renew it in time.
pub fn claimed_expiry(token: &str) -> Option<SystemTime> {
    let claims: serde_json::Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?)
}

impl Tokens {
    /// The tokens that a listener's settings describe. It reads the files that they name, and calls no provider.
    pub(crate) fn of_listener(listener: &str, settings: Layers<'_>) -> Result<Self, SetupError> {
        Ok(Self(vec![Verifier::new(listener, settings)?.into()]))
    }

    /// The tokens that any of `parts` accepts. The keys are shared with them.
    pub fn union<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut verifiers = Vec::new();
        for verifier in parts.into_iter().flat_map(|part| &part.0) {
            if !verifiers.iter().any(|known| Arc::ptr_eq(known, verifier)) {
                verifiers.push(verifier.clone());
            }
        }
        Self(verifiers)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks a token. If no known key has signed it, this waits a few seconds at most for the provider's newest keys.
    pub async fn verify(&self, token: &str) -> Result<Bearer, TokenError> {
        let mut refusal = TokenError::NotTaken;
        for verifier in &self.0 {
            match (verifier.verify(token).await, &refusal) {
                (Ok(bearer), _) => return Ok(bearer),
                // The token's own issuer has the most to say about it.
                (Err(error), TokenError::NotTaken | TokenError::Issuer(_)) => refusal = error,
                (Err(_), _) => {}
            }
        }
        Err(refusal)
    }

    /// Fetches the providers' keys, for as long as it is polled. It ends at once if there is no provider.
    pub async fn refresh_keys(&self) {
        join_all(self.0.iter().map(|verifier| verifier.keys.refresh())).await;
    }
}
