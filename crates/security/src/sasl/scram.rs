//! SCRAM's four messages (RFC 5802), without channel binding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use raftsman_host::random;
use raftsman_metadata::{Image, Scram};

use super::LoginError;
use crate::credentials::{client_key, credential_or_decoy, hash, is_client_key, salted, server_key, sign};

/// The GS2 header of a client that asks for no channel binding, and acts as itself.
const PLAIN_HEADER: &str = "n,,";
/// The iteration counts that a client accepts, which are those that a node lets a credential have.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16384;

/// What the server remembers between the client's two messages.
pub(super) struct Challenge {
    scram: Scram,
    user: String,
    header: String,
    client_nonce: String,
    /// The client's nonce, followed by the server's.
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// Takes the client's first message, and returns the server's.
    pub(super) fn new(scram: Scram, first: &str, image: &Image, own_nonce: &str) -> Result<(String, Self), LoginError> {
        let ["n" | "y", acting_as, bare] = first.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(LoginError::Malformed);
        };
        let [name, client_nonce] = attributes(bare, ["n=", "r="])?;
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return Err(LoginError::Impersonation);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (credential, nonce) = (credential_or_decoy(image, &user, scram), format!("{client_nonce}{own_nonce}"));
        let reply = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        let (header, transcript) = (first[..first.len() - bare.len()].to_owned(), format!("{bare},{reply}"));
        Ok((reply, Self { scram, user, header, client_nonce: client_nonce.to_owned(), nonce, transcript }))
    }

    /// Checks the client's proof, and returns the server's last message and the user's name.
    pub(super) fn verify(self, last: &str, image: &Image) -> Result<(String, String), LoginError> {
        let Self { scram, user, .. } = &self;
        let (signed, proof) = last.rsplit_once(",p=").ok_or(LoginError::Malformed)?;
        let [binding, nonce] = attributes(signed, ["c=", "r="])?;
        // librdkafka before 2.6.1 puts its own nonce in front a second time.
        let is_fresh = nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        if !is_fresh || decode(binding)? != self.header.as_bytes() {
            return Err(LoginError::Malformed);
        }
        // The credential is looked up again, since the password may have been changed after the challenge.
        let (credential, proof) = (credential_or_decoy(image, user, *scram), decode(proof)?);
        let transcript = format!("{},{signed}", self.transcript);
        let signature = sign(*scram, &credential.stored_key, transcript.as_bytes());
        if proof.len() != signature.len() || !is_client_key(*scram, &credential, &xor(&proof, &signature)) {
            return Err(LoginError::of_credentials(image, user));
        }
        Ok((verifier(*scram, &credential.server_key, &transcript), self.user))
    }
}

/// What the client remembers until it is challenged.
pub(super) struct ClientFirst {
    scram: Scram,
    password: String,
    nonce: String,
    bare: String,
}

impl ClientFirst {
    /// Begins a login, and returns the client's first message.
    pub(super) fn new(scram: Scram, user: &str, password: &str, nonce: String) -> (String, Self) {
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        (format!("{PLAIN_HEADER}{bare}"), Self { scram, password: password.to_owned(), nonce, bare })
    }

    /// Answers a challenge. Returns the client's last message, and the one that the server must answer with.
    pub(super) fn prove(self, challenge: &str) -> Result<(String, String), LoginError> {
        let [nonce, _, _] = attributes(challenge, ["r=", "s=", "i="])?;
        if !nonce.starts_with(&self.nonce) {
            return Err(LoginError::Malformed);
        }
        self.sign(challenge, nonce)
    }

    pub(super) fn sign(&self, challenge: &str, nonce: &str) -> Result<(String, String), LoginError> {
        let ([_, salt, iterations], scram) = (attributes(challenge, ["r=", "s=", "i="])?, self.scram);
        let iterations =
            iterations.parse().ok().filter(|count| ITERATIONS.contains(count)).ok_or(LoginError::Malformed)?;
        let salted = salted(scram, &self.password, &decode(salt)?, iterations);
        let signed = format!("c={},r={nonce}", BASE64.encode(PLAIN_HEADER));
        let (transcript, key) = (format!("{},{challenge},{signed}", self.bare), client_key(scram, &salted));
        let proof = xor(&key, &sign(scram, &hash(scram, &key), transcript.as_bytes()));
        Ok((format!("{signed},p={}", BASE64.encode(proof)), verifier(scram, &server_key(scram, &salted), &transcript)))
    }
}

pub(super) fn nonce() -> String {
    random::secure_bytes::<16>().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn verifier(scram: Scram, server_key: &[u8], transcript: &str) -> String {
    format!("v={}", BASE64.encode(sign(scram, server_key, transcript.as_bytes())))
}

/// The values of the attributes that a message must begin with. Any after them are extensions.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Result<[&'a str; N], LoginError> {
    let values = message.split(',').zip(names).map_while(|(attribute, name)| attribute.strip_prefix(name));
    Vec::from_iter(values.filter(|value| !value.is_empty())).try_into().map_err(|_| LoginError::Malformed)
}

fn decode(text: &str) -> Result<Vec<u8>, LoginError> {
    BASE64.decode(text).map_err(|_| LoginError::Malformed)
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}
