//! The algorithms that a provider's file can name, and the keys that they take.

use std::borrow::Cow;

use ring::agreement::{self, ECDH_P256, EphemeralPrivateKey};
use ring::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256, HMAC_SHA512};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ED25519, ED25519_PUBLIC_KEY_LEN, UnparsedPublicKey, VerificationAlgorithm,
};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::scheme::Encoding;

/// Each public-key signature costs a pass over the body, and an unauthenticated sender chooses how many there are.
const MAX_PUBLIC_KEY_SIGNATURES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    HmacSha1,
    HmacSha256,
    HmacSha512,
    Ed25519,
    EcdsaP256,
    Token,
    Basic,
    Netlify,
    Paypal,
    Pubsub,
    Sns,
    Twilio,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyFormat {
    #[default]
    Text,
    Html,
    Hex,
    Base64,
}

impl KeyFormat {
    /// Base64 may come with the lines of a PEM file around it.
    pub fn decode(self, secret: &str) -> Option<Cow<'_, [u8]>> {
        const HTML_ESCAPES: [(&str, &str); 6] =
            [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#039;", "'"), ("&#39;", "'"), ("&amp;", "&")];
        let key: Cow<'_, [u8]> = match self {
            Self::Text => secret.as_bytes().into(),
            Self::Html => HTML_ESCAPES
                .iter()
                .fold(secret.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
                .into_bytes()
                .into(),
            Self::Hex => Encoding::Hex.decode(secret)?.into(),
            Self::Base64 => Encoding::Base64
                .decode(String::from_iter(secret.lines().map(str::trim).filter(|line| !line.starts_with("-----"))))?
                .into(),
        };
        Some(key).filter(|key| !key.is_empty())
    }
}

impl Algorithm {
    /// Whether it signs the file's `signed` template.
    pub fn signs_a_template(self) -> bool {
        matches!(self, Self::HmacSha1 | Self::HmacSha256 | Self::HmacSha512 | Self::Ed25519 | Self::EcdsaP256)
    }

    /// Whether one of `signatures` is that of `parts`, joined. It takes constant time where `key` is secret.
    pub fn verifies(self, key: &[u8], parts: &[impl AsRef<[u8]>], signatures: &[Vec<u8>]) -> bool {
        let holds = |expected: &[u8]| signatures.iter().any(|signature| signature.ct_eq(expected).into());
        let with_shared_key = |algorithm| {
            let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
            parts.iter().for_each(|part| context.update(part.as_ref()));
            holds(context.sign().as_ref())
        };
        let with_public_key = |algorithm: &'static dyn VerificationAlgorithm, key: &[u8]| {
            let (key, message) =
                (UnparsedPublicKey::new(algorithm, key), Vec::from_iter(parts.iter().map(AsRef::as_ref)).concat());
            signatures.iter().take(MAX_PUBLIC_KEY_SIGNATURES).any(|signature| key.verify(&message, signature).is_ok())
        };
        match self {
            Self::HmacSha1 => with_shared_key(HMAC_SHA1_FOR_LEGACY_USE_ONLY),
            Self::HmacSha256 => with_shared_key(HMAC_SHA256),
            Self::HmacSha512 => with_shared_key(HMAC_SHA512),
            Self::Ed25519 => with_public_key(&ED25519, key),
            Self::EcdsaP256 => p256_point(key).is_some_and(|point| with_public_key(&ECDSA_P256_SHA256_ASN1, point)),
            Self::Token | Self::Basic => holds(key),
            Self::Netlify | Self::Paypal | Self::Pubsub | Self::Sns | Self::Twilio => false,
        }
    }

    /// The error says what was expected.
    pub fn check_key(self, key: &[u8]) -> Result<(), &'static str> {
        match self {
            Self::Ed25519 if key.len() != ED25519_PUBLIC_KEY_LEN => Err("an Ed25519 public key of 32 bytes"),
            Self::EcdsaP256 if !p256_point(key).is_some_and(is_on_curve) => {
                Err("a P-256 public key, which in base64 starts with MFkw")
            }
            Self::Basic if !key.contains(&b':') => Err("user:password"),
            _ => Ok(()),
        }
    }

    /// Returns the key options that this algorithm needs in place of a secret.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Paypal => &["webhook_id"],
            Self::Pubsub => &["audience", "email"],
            Self::Sns => &["topic_arn"],
            _ => &[],
        }
    }
}

/// The point inside a SubjectPublicKeyInfo.
fn p256_point(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(
        b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00",
    )
}

/// ring validates a point only when it uses it. A key agreement is the one use that can fail for no other reason.
fn is_on_curve(point: &[u8]) -> bool {
    let theirs = agreement::UnparsedPublicKey::new(&ECDH_P256, point);
    EphemeralPrivateKey::generate(&ECDH_P256, &SystemRandom::new())
        .and_then(|ours| agreement::agree_ephemeral(ours, &theirs, |_| ()))
        .is_ok()
}
