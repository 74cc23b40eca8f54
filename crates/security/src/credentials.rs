//! Salted passwords (RFC 5802). As in Kafka, a password is its UTF-8 bytes, with no normalisation.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;

use raftsman_host::{fs, random, task};
use raftsman_metadata::{Credential, CredentialOrigin, Credentials, Image, Scram};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

const ITERATIONS: u32 = Credential::DEFAULT_ITERATIONS;
const SALT_BYTES: usize = Credential::SALT_BYTES;
/// Lets one password be salted at a time. Salting takes milliseconds, so a flood of logins queues here and leaves the
/// cores to those who are in.
static SALTING: Semaphore = Semaphore::const_new(1);

/// Makes a new credential for each SCRAM mechanism.
pub fn salt_password(password: &str) -> Credentials {
    let credential = |scram| {
        let salt = random::secure_bytes::<SALT_BYTES>().to_vec();
        let salted = salted(scram, password, &salt, ITERATIONS);
        (scram, derive(scram, &salted, salt, ITERATIONS, CredentialOrigin::Password))
    };
    Scram::ALL.into_iter().map(credential).collect()
}

/// The credential for a password that a client has salted, or `None` if `salted` has the wrong length for the
/// mechanism.
pub fn credential_from_salted(scram: Scram, salted: &[u8], salt: &[u8], iterations: u32) -> Option<Credential> {
    (salted.len() == length(scram)).then(|| derive(scram, salted, salt.to_vec(), iterations, CredentialOrigin::Client))
}

/// Checks a password against the one that was set last. It takes as long for a user that does not exist.
pub(crate) async fn check_password(image: &Image, user: &str, password: &str) -> bool {
    let mut to_match = image.user(user).map(newest).unwrap_or_default();
    if to_match.is_empty() {
        to_match.push((Scram::Sha256, decoy(image, user, Scram::Sha256)));
    }
    let (password, turn) = (password.to_owned(), SALTING.acquire().await);
    let checked = task::spawn_blocking(move || {
        let _turn = turn;
        to_match.iter().all(|(scram, credential)| {
            let salted = salted(*scram, &password, &credential.salt, credential.iterations);
            is_client_key(*scram, credential, &client_key(*scram, &salted))
        })
    });
    checked.await.unwrap_or(false)
}

/// The credential that was set last or, where their age is unknown, all that may be it.
fn newest(held: &Credentials) -> Vec<(Scram, Credential)> {
    let is_age_known = held.values().all(|it| it.origin != CredentialOrigin::Unknown);
    let candidates = held.iter().filter(|(_, it)| it.may_be_newest(held));
    candidates.take(if is_age_known { 1 } else { held.len() }).map(|(scram, it)| (*scram, it.clone())).collect()
}

/// Caches a successful login, for a connection that sends its password with every request. The password is salted again
/// only if it or the user has changed.
#[derive(Default)]
pub struct RememberedLogin(Option<(Credentials, Vec<u8>)>);

impl RememberedLogin {
    pub async fn check(&mut self, image: &Image, user: &str, password: &str) -> bool {
        let shown = image.user(user).map(|held| (held.clone(), hash(Scram::Sha256, password.as_bytes())));
        let is_right = shown.is_some() && shown == self.0 || check_password(image, user, password).await;
        self.0 = shown.filter(|_| is_right);
        is_right
    }
}

/// Reads a password from a file, without the BOM, line ends and spaces that editors put around it.
pub fn read_password(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(io::Error::other("it is empty")),
        lines if lines.contains(['\r', '\n']) => Err(io::Error::other("it has more than one line")),
        password => Ok(password.to_owned()),
    }
}

pub(crate) fn credential_or_decoy(image: &Image, user: &str, scram: Scram) -> Credential {
    image.user(user).and_then(|held| held.get(&scram)).cloned().unwrap_or_else(|| decoy(image, user, scram))
}

/// A credential for a user that does not exist, which no password fits. Its salt is the same on every node and at every
/// try, as a real one is, and cannot be worked out from the name, so that a stranger cannot tell which users exist.
fn decoy(image: &Image, user: &str, scram: Scram) -> Credential {
    let secret = image.users().flat_map(|(_, held)| held.values()).next().map(|any| &any.stored_key[..]);
    Credential {
        salt: sign(scram, secret.unwrap_or_default(), format!("decoy {user}").as_bytes())[..SALT_BYTES].to_vec(),
        iterations: ITERATIONS,
        stored_key: Vec::new(),
        server_key: Vec::new(),
        origin: CredentialOrigin::Unknown,
    }
}

fn derive(scram: Scram, salted: &[u8], salt: Vec<u8>, iterations: u32, origin: CredentialOrigin) -> Credential {
    let stored_key = hash(scram, &client_key(scram, salted));
    Credential { salt, iterations, stored_key, server_key: server_key(scram, salted), origin }
}

pub(crate) fn is_client_key(scram: Scram, credential: &Credential, key: &[u8]) -> bool {
    hash(scram, key).ct_eq(&credential.stored_key).into()
}

pub(crate) fn salted(scram: Scram, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let algorithm = match scram {
        Scram::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Scram::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let (mut salted, iterations) = (vec![0; length(scram)], NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN));
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

pub(crate) fn client_key(scram: Scram, salted: &[u8]) -> Vec<u8> {
    sign(scram, salted, b"Client Key")
}

pub(crate) fn server_key(scram: Scram, salted: &[u8]) -> Vec<u8> {
    sign(scram, salted, b"Server Key")
}

pub(crate) fn sign(scram: Scram, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(scram), key), message).as_ref().to_vec()
}

pub(crate) fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(scram).digest_algorithm(), bytes).as_ref().to_vec()
}

fn length(scram: Scram) -> usize {
    algorithm(scram).digest_algorithm().output_len()
}

fn algorithm(scram: Scram) -> hmac::Algorithm {
    match scram {
        Scram::Sha256 => hmac::HMAC_SHA256,
        Scram::Sha512 => hmac::HMAC_SHA512,
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::Change;

    use super::*;

    #[tokio::test]
    async fn a_password_must_match_every_credential_that_may_be_the_newest() {
        use CredentialOrigin::{Client, Superseded, Unknown};
        let (nodes, javas) = ([200; SALT_BYTES], [b'a'; SALT_BYTES]);
        let cases: &[(&[_], &[_])] = &[
            (&[("old", nodes, Unknown), ("old", nodes, Unknown)], &["old"]),
            (&[("old", javas, Unknown), ("old", javas, Unknown)], &["old"]),
            (&[("old", nodes, Unknown), ("new", javas, Unknown)], &["new"]),
            (&[("old", nodes, Unknown), ("new", nodes, Unknown)], &[]),
            (&[("old", javas, Unknown), ("new", javas, Unknown)], &[]),
            (&[("old", javas, Superseded), ("new", javas, Client)], &["new"]),
            (&[("old", javas, Superseded)], &[]),
        ];
        for (held, accepted) in cases {
            let credentials = Scram::ALL.into_iter().zip(*held).map(|(scram, (password, salt, origin))| {
                (scram, derive(scram, &salted(scram, password, salt, ITERATIONS), salt.to_vec(), ITERATIONS, *origin))
            });
            let mut image = Image::default();
            image.apply(&Change::PutUser("ann".into(), credentials.collect()));
            for password in ["old", "new"] {
                let is_right = check_password(&image, "ann", password).await;
                assert_eq!(is_right, accepted.contains(&password), "{password} for {held:?}");
            }
        }
    }
}
