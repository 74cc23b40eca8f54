//! Checks the tokens of one provider, for one listener's audiences.

use std::time::{Duration, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, TokenData, Validation, dangerous};
use raftsman_host::time;
use raftsman_metadata::settings::{
    Layers, SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS, SASL_OAUTHBEARER_EXPECTED_AUDIENCE, SASL_OAUTHBEARER_EXPECTED_ISSUER,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_URL, SASL_OAUTHBEARER_SUB_CLAIM_NAME, Setting,
};
use serde_json::{Map, Value};

use super::error::quoted;
use super::key_cache::KeyCache;
use super::keys::Key;
use super::{Bearer, MAX_TOKEN_BYTES, TokenError, signature};
use crate::mechanism::Mechanism;
use crate::settings::ListenerSettings;
use crate::{Principal, SetupError};

/// A token that lasts longer counts as lasting this long, so that no clock overflows here or in a client.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

type Claims = Map<String, Value>;

pub(super) struct Verifier {
    pub(super) keys: KeyCache,
    issuer: String,
    audiences: Vec<String>,
    name_claim: String,
    clock_skew: Duration,
}

impl Verifier {
    pub(super) fn new(listener: &str, layers: Layers<'_>) -> Result<Self, SetupError> {
        signature::install();
        let settings = ListenerSettings { layers, listener }.of(Mechanism::OAuthBearer);
        let needed = |setting: &Setting| match (settings.text(setting), setting.node_name().unwrap_or_default()) {
            (text, name) if text.trim_matches([',', ' ']).is_empty() => {
                Err(SetupError::new(format!("listener {listener} has OAUTHBEARER, and needs {name}")))
            }
            (text, _) => Ok(text),
        };
        needed(SASL_OAUTHBEARER_JWKS_ENDPOINT_URL)?;
        let audiences = needed(SASL_OAUTHBEARER_EXPECTED_AUDIENCE)?.split(',').map(str::trim);
        Ok(Self {
            issuer: needed(SASL_OAUTHBEARER_EXPECTED_ISSUER)?.into(),
            audiences: audiences.filter(|audience| !audience.is_empty()).map(Into::into).collect(),
            name_claim: needed(SASL_OAUTHBEARER_SUB_CLAIM_NAME)?.into(),
            clock_skew: Duration::from_secs(settings.number(SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS)),
            keys: KeyCache::new(settings).map_err(|why| SetupError::new(format!("listener {listener}: {why}")))?,
        })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Bearer, TokenError> {
        let unverified = self.screen(token)?;
        let check = |keys: &[Key]| self.check_signed(token, &unverified, keys);
        let claims = match check(&self.keys.known()) {
            // A provider may also give a new key an old id, or none.
            Err(TokenError::UnknownKey(_) | TokenError::Signature(_)) => {
                let (keys, outage) = self.keys.newest().await;
                check(&keys).map_err(|error| match (error, outage) {
                    (TokenError::UnknownKey(_), Some(outage)) => TokenError::ProviderUnavailable(outage),
                    (error, _) => error,
                })
            }
            outcome => outcome,
        };
        self.bearer(&claims?)
    }

    /// Refuses the tokens that no key could make valid, so that they cause no call to the provider.
    fn screen(&self, token: &str) -> Result<TokenData<Claims>, TokenError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(TokenError::TooLong);
        }
        if token.ends_with('.') && dangerous::insecure_decode_claims::<Claims>(token).is_ok() {
            return Err(TokenError::Unsigned);
        }
        let unverified = dangerous::insecure_decode::<Claims>(token).map_err(|_| TokenError::Malformed)?;
        // The secret of an HMAC would be the published key, which everyone has.
        if unverified.header.alg.family() == AlgorithmFamily::Hmac {
            return Err(TokenError::Algorithm(format!("it is {:?}", unverified.header.alg)));
        }
        match unverified.claims.get("iss").and_then(Value::as_str) {
            Some(issuer) if issuer == self.issuer => Ok(unverified),
            Some(issuer) => Err(TokenError::Issuer(format!("it is {}, and not {:?}", quoted(issuer), self.issuer))),
            None => Err(TokenError::Claim("iss".into())),
        }
    }

    /// Checks the signature, the issuer and the audience.
    fn check_signed(&self, token: &str, unverified: &TokenData<Claims>, keys: &[Key]) -> Result<Claims, TokenError> {
        let Header { alg, kid, .. } = &unverified.header;
        let mut validation = Validation::new(*alg);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&self.audiences);
        validation.set_required_spec_claims(&["iss", "aud"]);
        // The library would read the system's clock, and not the host's.
        validation.validate_exp = false;

        let id = || kid.as_ref().map_or("it names no key".into(), |id| format!("its key id is {}", quoted(id)));
        let mut refusal = TokenError::UnknownKey(id());
        for key in keys.iter().filter(|key| kid.is_none() || key.id.is_none() || key.id == *kid) {
            if !key.algorithms.contains(alg) {
                if key.id == *kid && matches!(refusal, TokenError::UnknownKey(_)) {
                    refusal = TokenError::Algorithm(format!("it is {alg:?}, and {}", id()));
                }
                continue;
            }
            match jsonwebtoken::decode(token, &key.public, &validation).map_err(|error| error.into_kind()) {
                Ok(verified) => return Ok(verified.claims),
                Err(ErrorKind::InvalidSignature) => refusal = TokenError::Signature(id()),
                Err(ErrorKind::InvalidAudience) => return Err(self.wrong_audience(&unverified.claims)),
                Err(ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name)) => {
                    return Err(TokenError::Claim(name));
                }
                Err(_) => return Err(TokenError::Malformed),
            }
        }
        Err(refusal)
    }

    fn wrong_audience(&self, claims: &Claims) -> TokenError {
        let audience = claims.get("aud");
        let listed = audience.and_then(Value::as_array).into_iter().flatten().chain(audience).filter_map(Value::as_str);
        let (user, listed, expected) = (self.user_of(claims), quoted(Vec::from_iter(listed)), &self.audiences);
        TokenError::Audience(format!("{user}, and it names {listed} and none of {expected:?}"))
    }

    /// Checks the times and the name in verified claims.
    fn bearer(&self, claims: &Claims) -> Result<Bearer, TokenError> {
        let now = time::wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let seconds_until = |name: &str| {
            claims.get(name).and_then(Value::as_f64).map(|then| then - now).ok_or(TokenError::Claim(name.into()))
        };
        let remaining = seconds_until("exp")?;
        if remaining <= 0.0 {
            return Err(TokenError::Expired(self.user_of(claims)));
        }
        if claims.contains_key("nbf") && seconds_until("nbf")? > self.clock_skew.as_secs_f64() {
            return Err(TokenError::NotYetValid(self.user_of(claims)));
        }
        let name = claims.get(&self.name_claim).and_then(Value::as_str);
        let principal = name.filter(|name| !name.trim().is_empty()).map(Principal::named);
        Ok(Bearer {
            principal: principal.filter(|it| !it.is_anonymous()).ok_or(TokenError::Claim(self.name_claim.clone()))?,
            lifetime: Duration::from_secs_f64(remaining.min(MAX_LIFETIME.as_secs_f64())),
        })
    }

    fn user_of(&self, claims: &Claims) -> String {
        format!("its user is {}", quoted(claims.get(&self.name_claim).and_then(Value::as_str).unwrap_or_default()))
    }
}
