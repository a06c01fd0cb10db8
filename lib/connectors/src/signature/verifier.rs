//! All the ways in which one provider signs, and which of them a key accepts.

use std::collections::BTreeMap;

use http::HeaderName;

use super::algorithm::{Algorithm, KeyFormat};
use super::error::SignatureError;
use super::method::Method;
use super::rsa::{RsaKey, RsaSignature};
use super::scheme::Encoding;
use super::secret::check_pasting;
use crate::place::Place;
use crate::request::{Inbound, Options};
use crate::template::{Piece, Template};

pub const MODE: &str = "mode";

#[derive(Clone, Debug, Default)]
pub struct Verifier {
    /// Empty for a sender that does not sign.
    pub methods: Vec<Method>,
    /// Maps each prefix that marks the wrong kind of secret to the reason for refusing it.
    pub wrong_secrets: BTreeMap<String, String>,
    pub answers_webhook_challenge: bool,
}

impl Verifier {
    /// HMAC-SHA256 of the body in that header, with or without `sha256=` before it.
    pub fn hmac_in(header: HeaderName, encoding: Encoding) -> Self {
        let method = Method {
            algorithm: Algorithm::HmacSha256,
            key: KeyFormat::Text,
            key_prefix: String::new(),
            from: vec![Place::Header(header)],
            split: None,
            prefixes: vec![String::new(), "sha256=".into()],
            encoding: Some(encoding),
            signed: Template(vec![Piece::Place(Place::Body)]),
            timestamp: None,
            each: None,
            mode: None,
            for_secrets: None,
        };
        Self { methods: vec![method], ..Self::default() }
    }

    pub fn algorithm(&self) -> Option<Algorithm> {
        self.methods.first().map(|method| method.algorithm)
    }

    fn methods_for<'v>(&'v self, secret: &'v str, options: &'v Options) -> impl Iterator<Item = &'v Method> + Clone {
        let in_mode = self.methods.iter().filter(|method| method.mode.as_ref() == options.get(MODE));
        let start =
            in_mode.clone().find_map(|method| method.for_secrets.as_ref().filter(|start| secret.starts_with(*start)));
        in_mode.filter(move |method| method.for_secrets.as_ref() == start)
    }

    /// Verifies the request against each of `secrets`, of which one must match. Providers with public keys use
    /// `fetched` instead.
    pub fn verify(&self, inbound: &Inbound<'_>, secrets: &[&str], fetched: &[RsaKey]) -> Result<(), SignatureError> {
        let algorithm = self.algorithm().ok_or(SignatureError::Untrusted(
            "the key demands its connector's signature, and the connector has none",
        ))?;
        if let Some(signature) = RsaSignature::of(algorithm, inbound) {
            return signature?.verify(fetched, inbound.now);
        }
        SignatureError::best_of(secrets.iter().map(|secret| {
            let methods = self.methods_for(secret, inbound.options);
            // A request that has the stronger of two signatures cannot pass by the weaker.
            let first = methods.clone().find(|method| method.is_offered(inbound)).or(methods.clone().next());
            let deciding = methods.filter(|method| first.is_some_and(|first| first.from == method.from));
            SignatureError::best_of(deciding.map(|method| method.verify(inbound, secret)))
        }))
    }

    /// Refuses a secret with which no delivery could ever be verified. The error never echoes it.
    pub fn check_secret(&self, secret: &str, options: &Options) -> Result<(), String> {
        let method = self.methods_for(secret, options).next().ok_or(
            "this connector has no signature of its own: give the key a signature, standardwebhooks or hmac:HEADER:hex|base64",
        )?;
        if let names @ [_, ..] = method.algorithm.options() {
            return Err(format!("this provider has no secret: give the key --option {}=…", names.join("=… --option ")));
        }
        check_pasting(secret)?;
        if let Some((_, reason)) = self.wrong_secrets.iter().find(|(start, _)| secret.starts_with(*start)) {
            return Err(reason.clone());
        }
        let format = if method.key == KeyFormat::Hex { "hex" } else { "base64" };
        let key =
            method.key(secret).ok_or_else(|| format!("expected {}{}", method.key_prefix, format.to_uppercase()))?;
        method.algorithm.check_key(&key).map_err(|expected| format!("expected {expected}"))
    }
}
