//! Java's own stores. The crates for this format panic on damaged files, and take only ASCII passwords.
//!
//! A store is a list of entries, and then a SHA-1 of the password and all that came before.

use pkcs8::der::Decode;
use pkcs12::pbe_params::EncryptedPrivateKeyInfo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};

use super::{Entries, Passwords};

const DAMAGED: &str = "it is a damaged JKS store";
const DIGEST_BYTES: usize = 20;
/// Java hashes these words between the password and the contents.
const WHITENER: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: usize = 1;

struct Reader<'a>(&'a [u8]);

pub(super) fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Entries, &'static str> {
    let (contents, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    // As in Java, a store that is opened with no password is not checked.
    if !passwords.store.is_empty() && hash(passwords.store, &[WHITENER, contents].concat()) != *digest {
        return Err("its password, in ssl.keystore.password or ssl.truststore.password, is wrong, or it is damaged");
    }
    let (mut entries, protected_key) = Reader(contents).entries().ok_or(DAMAGED)?;
    if let Some((protected, password)) = protected_key.zip(passwords.key) {
        let key =
            unprotect(protected, password).ok_or("the password of its key, ssl.key.password, is missing or wrong")?;
        entries.key = Some(PrivateKeyDer::Pkcs8(key.into()));
    }
    Ok(entries)
}

/// Decrypts a key: a salt, the key under a stream of hashes that begins with that salt, and a hash of the key.
fn unprotect(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let info = EncryptedPrivateKeyInfo::from_der(protected).ok()?;
    let (salt, rest) = info.encrypted_data.as_bytes().split_first_chunk::<DIGEST_BYTES>()?;
    let (encrypted, digest) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let stream = std::iter::successors(Some(*salt), |last| Some(hash(password, last))).skip(1).flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (hash(password, &key) == *digest).then_some(key)
}

fn hash(password: &str, bytes: &[u8]) -> [u8; DIGEST_BYTES] {
    let password = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
    Sha1::new().chain_update(password).chain_update(bytes).finalize().into()
}

impl<'a> Reader<'a> {
    /// The certificates, and the first key as it is stored.
    fn entries(mut self) -> Option<(Entries, Option<&'a [u8]>)> {
        let (mut entries, mut first_key) = (Entries::default(), None);
        let _magic_and_version = self.take(8)?;
        for _ in 0..self.number(4)? {
            let (kind, _alias, _created) = (self.number(4)?, self.sized(2)?, self.take(8)?);
            if kind == KEY_ENTRY {
                let key = self.sized(4)?;
                let chain = (0..self.number(4)?).map(|_| self.certificate()).collect::<Option<_>>()?;
                if first_key.is_none() {
                    (first_key, entries.chain) = (Some(key), chain);
                }
            } else {
                entries.trusted.push(self.certificate()?);
            }
        }
        Some((entries, first_key))
    }

    fn certificate(&mut self) -> Option<CertificateDer<'static>> {
        let _kind = self.sized(2)?;
        Some(self.sized(4)?.to_vec().into())
    }

    /// Bytes that follow their length, which takes `width` bytes.
    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|length| self.take(length))
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }
}
