//! Private keys that PKCS #8 encrypts.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use des::TdesEde3;
use pkcs8::der::Decode;
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use sha1::Sha1;

const WRONG_PASSWORD: &str = "its key is encrypted, and ssl.key.password is missing or wrong";
const UNKNOWN_CIPHER: &str = "its key is encrypted with a cipher that is not read; convert it with `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`";

pub(super) fn decrypt(der: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    let info = EncryptedPrivateKeyInfo::from_der(der).map_err(|_| "its key is damaged")?;
    let key = if info.encryption_algorithm.oid == PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC {
        triple_des(&info, password)
    } else {
        let info =
            EncryptedPrivateKeyInfoRef::from_der(der).ok().filter(|info| info.encryption_algorithm.pbes2().is_some());
        info.ok_or(UNKNOWN_CIPHER)?.decrypt(password).ok().map(|key| key.as_bytes().to_vec())
    };
    key.filter(|key| PrivateKeyInfoRef::from_der(key).is_ok()).ok_or(WRONG_PASSWORD)
}

/// Decrypts `PBE-SHA1-3DES`, which Kafka's users choose because older Java reads nothing newer.
fn triple_des(info: &EncryptedPrivateKeyInfo, password: &str) -> Option<Vec<u8>> {
    let Pkcs12PbeParams { salt, iterations } = info.encryption_algorithm.parameters.as_ref()?.decode_as().ok()?;
    let derive = |kind, length| derive_key_utf8::<Sha1>(password, salt.as_bytes(), kind, iterations, length).ok();
    let (key, iv) = (derive(Pkcs12KeyType::EncryptionKey, 24)?, derive(Pkcs12KeyType::Iv, 8)?);
    let cipher = cbc::Decryptor::<TdesEde3>::new_from_slices(&key, &iv).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(info.encrypted_data.as_bytes()).ok()
}
