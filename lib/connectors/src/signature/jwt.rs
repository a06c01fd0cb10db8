//! The parts of a JSON Web Token, and Netlify's signature, which is one.

use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::algorithm::Algorithm;
use super::error::SignatureError;
use super::scheme::Encoding;
use crate::request::Inbound;

/// A parsed token whose signature has not been verified.
pub struct Jwt<'a> {
    pub header: Value,
    pub claims: Value,
    pub signed: &'a str,
    pub signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    /// Parses the token in the header `name`. The caller fixes the algorithm, and a token that names another is
    /// refused.
    pub fn in_header(inbound: &Inbound<'a>, name: &str, algorithm: &str) -> Result<Self, SignatureError> {
        let place = format!("{name} header");
        let value = inbound.header(name).ok_or_else(|| SignatureError::missing(&place))?;
        let json = |part| serde_json::from_slice(&Encoding::Base64.decode(part)?).ok();
        let read = || {
            let (signed, signature) = value.split_whitespace().last()?.rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self {
                header: json(header)?,
                claims: json(claims)?,
                signed,
                signature: Encoding::Base64.decode(signature)?,
            })
        };
        let expected = || SignatureError::malformed(&place, format!("a JWT signed with {algorithm}"));
        read().filter(|token| token.header["alg"] == algorithm).ok_or_else(expected)
    }
}

pub fn verify_netlify(inbound: &Inbound<'_>, key: &[u8]) -> Result<(), SignatureError> {
    let Jwt { claims, signed, signature, .. } = Jwt::in_header(inbound, "x-webhook-signature", "HS256")?;
    let names_the_body = inbound.signable_bodies().any(|body| claims["sha256"] == hex::encode(digest(&SHA256, body)));
    SignatureError::unless(
        Algorithm::HmacSha256.verifies(key, &[signed], &[signature]) && claims["iss"] == "netlify" && names_the_body,
    )
}
