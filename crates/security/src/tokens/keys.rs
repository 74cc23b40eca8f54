//! A provider's public keys, as a JSON Web Key Set gives them (RFC 7517).

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value;

/// A token that names no key is tried against them all, so their number is bounded. Providers publish a handful.
const MAX_KEYS: usize = 100;

pub(super) struct Key {
    pub(super) id: Option<String>,
    /// The algorithms that the key is for. A token's header cannot widen them.
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) public: DecodingKey,
}

/// Reads a key set. It passes over the keys that are secret, are for encryption, or are of a kind that is not supported.
pub(super) fn parse(document: &[u8]) -> Result<Vec<Key>, String> {
    let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
    let document: Value = serde_json::from_slice(document).map_err(|error| format!("it is not JSON: {error}"))?;
    let keys = document["keys"].as_array().filter(|keys| keys.iter().all(|key| key["kty"].is_string()));
    match keys {
        Some(keys) if keys.len() > MAX_KEYS => Err(format!("it has more than {MAX_KEYS} keys")),
        Some(keys) => {
            Ok(keys.iter().filter_map(|key| Key::new(serde_json::from_value(respelled(key)).ok()?)).collect())
        }
        None if document["jwks_uri"].is_string() => Err("it describes the provider; give the jwks_uri in it".into()),
        None => Err("it is not a JSON Web Key Set".into()),
    }
}

/// Some providers write a key's numbers with padding, or in standard base64.
fn respelled(key: &Value) -> Value {
    let mut key = key.clone();
    for name in ["n", "e", "x", "y"] {
        if let Some(Value::String(number)) = key.get_mut(name) {
            *number = number.trim_end_matches('=').replace('+', "-").replace('/', "_");
        }
    }
    key
}

impl Key {
    fn new(jwk: Jwk) -> Option<Self> {
        let mut algorithms = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => vec![Algorithm::ES256],
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => vec![Algorithm::ES384],
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => vec![Algorithm::EdDSA],
            _ => return None,
        };
        algorithms.retain(|&algorithm| jwk.common.key_algorithm.is_none_or(|only| only == algorithm.into()));
        let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
            && jwk.common.key_operations.as_ref().is_none_or(|allowed| allowed.contains(&KeyOperations::Verify));
        let public = DecodingKey::from_jwk(&jwk).ok().filter(|_| signs && !algorithms.is_empty())?;
        Some(Self { id: jwk.common.key_id, algorithms, public })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_however_its_base64_is_spelled() {
        let keys = ["-_8", "-_8=", "+/8="].map(|n| serde_json::json!({ "kty": "RSA", "n": n, "e": "AQAB" }));
        assert_eq!(parse(serde_json::json!({ "keys": keys }).to_string().as_bytes()).unwrap().len(), 3);
    }
}
