//! The pieces that the providers' HMAC schemes are made of.

use ring::hmac::{Algorithm, Context, HMAC_SHA256, Key};
use subtle::ConstantTimeEq;

use super::{Encoding, SignatureError};
use crate::admission::Inbound;

const WINDOW_SECONDS: u64 = 300;

/// The signatures that came with a request, and the key that should have made one of them.
pub struct Signed<'a> {
    pub algorithm: Algorithm,
    pub key: &'a [u8],
    pub signatures: &'a [Vec<u8>],
}

impl Signed<'_> {
    /// Whether these parts, joined, are what was signed.
    pub fn covers<'p>(&self, parts: impl IntoIterator<Item = &'p [u8]>) -> bool {
        let mut context = Context::with_key(&Key::new(self.algorithm, self.key));
        parts.into_iter().for_each(|part| context.update(part));
        let expected = context.sign();
        self.signatures.iter().any(|signature| signature.ct_eq(expected.as_ref()).into())
    }

    /// Checks that `prefix` and then the body are what was signed.
    pub fn check_body(&self, prefix: &str, inbound: &Inbound<'_>) -> Result<(), SignatureError> {
        SignatureError::unless(inbound.signable_bodies().any(|body| self.covers([prefix.as_bytes(), body])))
    }
}

impl Inbound<'_> {
    /// A sender may sign before or after it compresses.
    pub(crate) fn signable_bodies(&self) -> impl Iterator<Item = &[u8]> {
        let inflated = !std::ptr::eq(&self.received[..], &self.body[..]) && self.received != self.body;
        std::iter::once(&self.received[..]).chain(inflated.then_some(&self.body[..]))
    }
}

pub fn required_header<'a>(inbound: &Inbound<'a>, name: &str) -> Result<&'a str, SignatureError> {
    let value = inbound.headers.get(name).ok_or_else(|| SignatureError::Missing { header: name.to_owned() })?;
    value.to_str().map(str::trim).map_err(|_| SignatureError::malformed(name, "ASCII text"))
}

/// One HMAC of the body alone, in `header`, after an optional `label`.
pub fn verify_body(
    inbound: &Inbound<'_>,
    secret: &str,
    algorithm: Algorithm,
    header: &str,
    label: &str,
    encoding: Encoding,
) -> Result<(), SignatureError> {
    let value = required_header(inbound, header)?;
    let signature = encoding.decode_header(header, value.strip_prefix(label).unwrap_or(value))?;
    Signed { algorithm, key: secret.as_bytes(), signatures: &[signature] }.check_body("", inbound)
}

/// `t=SECONDS,v1=HEX[,v1=HEX]` in `header`, where each `v1` may be the HMAC-SHA256 of `SECONDS.BODY`.
pub fn verify_timestamped(inbound: &Inbound<'_>, secret: &str, header: &str) -> Result<(), SignatureError> {
    let value = required_header(inbound, header)?;
    let values_of = |name| value.split(',').filter_map(move |part| part.trim().strip_prefix(name));
    let signatures: Vec<_> = values_of("v1=").filter_map(|text| Encoding::Hex.decode(text)).collect();
    let timestamp = values_of("t=").next().filter(|_| !signatures.is_empty());
    let timestamp = timestamp.ok_or_else(|| SignatureError::malformed(header, "t=SECONDS,v1=HEX"))?;
    Signed { algorithm: HMAC_SHA256, key: secret.as_bytes(), signatures: &signatures }
        .check_body(&format!("{timestamp}."), inbound)?;
    check_window(inbound, header, timestamp)
}

/// Call this after the signature has matched, so that "stale" points at a clock and never hides a wrong secret.
pub fn check_window(inbound: &Inbound<'_>, header: &str, timestamp: &str) -> Result<(), SignatureError> {
    let signed_at: i64 = timestamp.parse().map_err(|_| SignatureError::malformed(header, "a time in Unix seconds"))?;
    if signed_at.abs_diff(inbound.now / 1000) > WINDOW_SECONDS {
        return Err(SignatureError::Stale { window_seconds: WINDOW_SECONDS });
    }
    Ok(())
}
