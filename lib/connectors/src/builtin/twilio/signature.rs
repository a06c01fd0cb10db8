//! Twilio signs the URL that it called, followed by the form's fields in order.

use std::borrow::Cow;

use http::Method;
use ring::digest::{SHA256, digest};
use ring::hmac::{HMAC_SHA1_FOR_LEGACY_USE_ONLY, HMAC_SHA256};

use super::Twilio;
use crate::admission::Inbound;
use crate::form::{MAX_PARTS, raw_fields, unescape};
use crate::signature::{Encoding, SignatureError, Signed, Verifier, required_header};

const HEADER: &str = "x-twilio-signature";
const MISMATCH: SignatureError =
    SignatureError::Mismatch { hint: ", or --public-url is not the URL that Twilio calls" };

impl Verifier for Twilio {
    fn verify(&self, inbound: &Inbound<'_>, secret: &str) -> Result<(), SignatureError> {
        let signature = Encoding::Base64.decode_header(HEADER, required_header(inbound, HEADER)?)?;
        // A shared key may use SHA-256, and the length tells which it was.
        let algorithm =
            if signature.len() == SHA256.output_len() { HMAC_SHA256 } else { HMAC_SHA1_FOR_LEGACY_USE_ONLY };
        let signed = Signed { algorithm, key: secret.as_bytes(), signatures: &[signature] };
        let fields = signed_fields(inbound).ok_or(MISMATCH)?;
        let escaped = inbound.path_and_query.contains('\'').then(|| inbound.path_and_query.replace('\'', "%27"));
        for base in [inbound.public_url.to_owned(), with_port_toggled(inbound.public_url)] {
            for target in [Some(inbound.path_and_query), escaped.as_deref()].into_iter().flatten() {
                if signed.covers([base.as_bytes(), target.as_bytes(), &fields]) {
                    return Ok(());
                }
            }
        }
        Err(MISMATCH)
    }
}

/// What follows the URL in the signed text. `None` if no signature could cover this body.
fn signed_fields(inbound: &Inbound<'_>) -> Option<Vec<u8>> {
    if inbound.method == Method::GET {
        return Some(Vec::new());
    }
    if let Some((_, hash)) = raw_fields(inbound.query().as_bytes()).find(|(name, _)| *name == b"bodySHA256") {
        return (hex::decode(hash).ok()? == digest(&SHA256, inbound.body).as_ref()).then(Vec::new);
    }
    let mut fields: Vec<[Cow<'_, [u8]>; 2]> =
        raw_fields(inbound.body).take(MAX_PARTS + 1).map(|(name, value)| [unescape(name), unescape(value)]).collect();
    if fields.len() > MAX_PARTS {
        return None;
    }
    fields.sort_unstable();
    fields.dedup();
    Some(fields.as_flattened().concat())
}

/// Twilio signs some callbacks with the port and some without.
fn with_port_toggled(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
    let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((host, _)) => format!("{scheme}://{host}{prefix}"),
        None => format!("{scheme}://{authority}:{}{prefix}", if scheme == "http" { 80 } else { 443 }),
    }
}
