//! The keys that encrypt signing secrets, with ChaCha20-Poly1305.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const KEY_BYTES: usize = 32;
const HOW_TO_MAKE_ONE: &str = "`(umask 077; openssl rand -base64 32 > secrets.key)` makes such a file";

/// The first key encrypts, and any of them decrypts.
#[derive(Default)]
pub struct Keyring(Vec<LessSafeKey>);

impl Keyring {
    /// The text of a file with one new key.
    pub fn random_file() -> String {
        STANDARD.encode(rand::random::<[u8; KEY_BYTES]>()) + "\n"
    }

    /// Adds the keys in a file, one per line. Errors never quote a line, since it may be a key.
    pub fn add_file(&mut self, text: &str) -> Result<(), String> {
        let before = self.0.len();
        for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
            let key = STANDARD.decode(line).ok().and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
            let key =
                key.ok_or_else(|| format!("line {number} is not {KEY_BYTES} bytes in base64: {HOW_TO_MAKE_ONE}"))?;
            self.0.push(LessSafeKey::new(key));
        }
        if self.0.len() > before { Ok(()) } else { Err(format!("it holds no key: {HOW_TO_MAKE_ONE}")) }
    }

    /// Returns a decrypt-only keyring with `others` appended. None of those comes first, even if this keyring is empty,
    /// so whatever they decrypt is marked as needing re-encryption.
    pub(crate) fn followed_by(&self, others: Self) -> Self {
        let unused = || {
            LessSafeKey::new(
                UnboundKey::new(&CHACHA20_POLY1305, &rand::random::<[u8; KEY_BYTES]>()).expect("the right length"),
            )
        };
        Self(self.0.iter().cloned().chain(self.0.is_empty().then(unused)).chain(others.0).collect())
    }

    pub(crate) fn encrypt(&self, secret: &str) -> Result<String, String> {
        Ok(STANDARD.encode(self.seal(secret.into())?))
    }

    pub fn seal(&self, mut buffer: Vec<u8>) -> Result<Vec<u8>, String> {
        let key = self.0.first().ok_or_else(|| {
            format!(
                "signing secrets are stored encrypted, which needs --secrets-key-file: {HOW_TO_MAKE_ONE}, and every \
                 gateway needs the same one"
            )
        })?;
        let nonce = rand::random::<[u8; NONCE_LEN]>();
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut buffer)
            .expect("a secret is far below the cipher's limit");
        Ok([&nonce[..], &buffer].concat())
    }

    /// Returns the secret, and whether it was encrypted with the first key.
    pub(crate) fn decrypt(&self, encrypted: &str) -> Option<(String, bool)> {
        let (secret, is_current) = self.open(&STANDARD.decode(encrypted).ok()?)?;
        Some((String::from_utf8(secret).ok()?, is_current))
    }

    /// Decrypts the output of `seal`. The flag says whether it was encrypted with the first key.
    pub fn open(&self, sealed: &[u8]) -> Option<(Vec<u8>, bool)> {
        let (nonce, encrypted) = sealed.split_first_chunk()?;
        self.0.iter().enumerate().find_map(|(at, key)| {
            let mut buffer = encrypted.to_vec();
            let secret = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut buffer).ok()?;
            Some((secret.to_vec(), at == 0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyring(text: &str) -> Result<Keyring, String> {
        let mut keyring = Keyring::default();
        keyring.add_file(text).map(|()| keyring)
    }

    #[test]
    fn any_key_decrypts_and_no_other() {
        let (old, new) = (Keyring::random_file(), Keyring::random_file());
        let encrypted = keyring(&old).unwrap().encrypt("whsec_1").unwrap();
        let both = keyring(&format!(" {}\r\n\r\n{old}", new.trim())).unwrap();
        assert_eq!(both.decrypt(&encrypted), Some(("whsec_1".into(), false)));
        assert_eq!(both.decrypt(&both.encrypt("whsec_1").unwrap()), Some(("whsec_1".into(), true)));
        assert_eq!(keyring(&new).unwrap().decrypt(&encrypted), None);
    }

    #[test]
    fn a_bad_line_is_named_and_not_repeated() {
        let refusal = keyring(&(Keyring::random_file() + "c2hvcnQ=")).err().unwrap();
        assert!(refusal.starts_with("line 2 is not 32 bytes") && !refusal.contains("c2hvcnQ"), "{refusal}");
        assert!(keyring("\n").err().unwrap().contains("no key"));
    }
}
