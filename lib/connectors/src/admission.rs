//! The gateway's question about a request: is it a handshake, a delivery or a forgery?

use std::borrow::Cow;

use bytes::Bytes;
use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use subtle::ConstantTimeEq;

use crate::body::{FORM_TYPE, content};
use crate::provider::blank;
use crate::provider::definition::{Get, Provider, ReceiptInReply};
use crate::provider::handshake::{Guard, Handshake};
use crate::provider::registry::builtin;
use crate::request::{Inbound, Options, Reply};
use crate::signature::algorithm::Algorithm;
use crate::signature::error::SignatureError;
use crate::signature::rsa::{RsaKey, RsaSignature, sns_subscribe_url};
use crate::signature::scheme::Scheme;
use crate::signature::standard::answer_challenge;
use crate::signature::verifier::Verifier;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// A handshake or a probe: nothing is stored.
    Answer(Reply),
    /// A handshake whose body is kept for an admin to read.
    Hold(Reply),
    /// A handshake that is completed by a GET of this URL.
    Confirm(String),
    Deliver {
        /// What to publish, which holds no credential.
        body: Bytes,
        /// If set, this replaces the request's content type.
        content_type: Option<&'static str>,
        /// What to answer once the delivery is durable, in place of the usual 201.
        reply: Option<Reply>,
    },
}

/// What a key demands of its requests.
#[derive(Clone, Copy, Default)]
pub struct Demands<'a> {
    /// The signature scheme, or None if requests need no signature.
    pub scheme: Option<&'a Scheme>,
    /// The signing secrets, newest first.
    pub secrets: &'a [&'a str],
    pub verify_token: Option<&'a str>,
    /// The public keys that `keys_to_fetch` asked for.
    pub fetched_keys: &'a [RsaKey],
}

fn verifier<'a>(scheme: &Scheme, provider: Option<&'a Provider>) -> Cow<'a, Verifier> {
    let of =
        |provider: Option<&'a Provider>| provider.map(|provider| Cow::Borrowed(&provider.verifier)).unwrap_or_default();
    match scheme {
        Scheme::Provider => of(provider),
        Scheme::StandardWebhooks => of(builtin("standardwebhooks").map(|standard| standard.provider())),
        Scheme::Hmac { header, encoding } => Cow::Owned(Verifier::hmac_in(header.clone(), *encoding)),
    }
}

/// Refuses a secret with which no delivery could ever be verified. The error never echoes it.
pub fn check_secret(
    provider: Option<&Provider>,
    scheme: &Scheme,
    options: &Options,
    secret: &str,
) -> Result<(), String> {
    verifier(scheme, provider).check_secret(secret, options)
}

/// Returns the request's signature if checking it needs the provider's public keys. It says where to fetch them.
pub fn keys_to_fetch(
    provider: Option<&Provider>,
    inbound: &Inbound<'_>,
    scheme: Option<&Scheme>,
) -> Option<RsaSignature> {
    let algorithm = provider.filter(|_| scheme == Some(&Scheme::Provider))?.verifier.algorithm()?;
    RsaSignature::of(algorithm, inbound)?.ok()
}

/// Classifies a request and verifies its signature. `provider` is None for a connector that is only a filter.
pub fn admit(
    provider: Option<&Provider>,
    inbound: &Inbound<'_>,
    demands: Demands<'_>,
) -> Result<Admission, SignatureError> {
    let verifier = demands.scheme.map(|scheme| verifier(scheme, provider));
    let verifier = verifier.as_deref();
    let challenged = verifier.filter(|verifier| verifier.answers_webhook_challenge).and(demands.secrets.first());
    if let Some(reply) = challenged.and_then(|secret| answer_challenge(inbound, secret)) {
        return Ok(Admission::Answer(reply));
    }
    if let Some(handshake) = provider.iter().flat_map(|provider| &provider.handshakes).find(|it| it.matches(inbound)) {
        return shake_hands(handshake, inbound, verifier, demands);
    }
    if let Some(reply) = probe(provider.map_or(Get::Refuse, |provider| provider.get), inbound) {
        return Ok(Admission::Answer(reply));
    }
    if let Some(verifier) = verifier {
        verifier.verify(inbound, demands.secrets, demands.fetched_keys)?;
    }
    if provider.is_some_and(|provider| provider.verifier.algorithm() == Some(Algorithm::Sns))
        && let Some(url) = sns_subscribe_url(inbound)?
    {
        let is_verified = demands.scheme == Some(&Scheme::Provider);
        return is_verified
            .then_some(Admission::Confirm(url))
            .ok_or(SignatureError::NoOption("the option topic_arn".into()));
    }
    Ok(delivery(provider, inbound))
}

fn shake_hands(
    handshake: &Handshake,
    inbound: &Inbound<'_>,
    verifier: Option<&Verifier>,
    demands: Demands<'_>,
) -> Result<Admission, SignatureError> {
    let mut key = None;
    match (&handshake.guard, verifier) {
        (Guard::Signature, Some(verifier)) => {
            verifier.verify(inbound, demands.secrets, demands.fetched_keys)?;
            // During a rotation, the answer has to be made with the secret that the provider has.
            let secret = demands.secrets.iter().find(|secret| verifier.verify(inbound, &[secret], &[]).is_ok());
            key = secret.zip(verifier.methods.first()).and_then(|(secret, method)| method.key(secret));
        }
        (Guard::VerifyToken(place), _) => {
            let expected = demands.verify_token.ok_or(SignatureError::NoOption("a verify token".into()))?;
            if !bool::from(place.value(inbound, None).unwrap_or_default().ct_eq(expected.as_bytes())) {
                return Err(SignatureError::Untrusted("the verify token is not the key's"));
            }
        }
        (Guard::Signature | Guard::None, _) => {}
    }
    handshake.answer(inbound, key.as_deref()).map(if handshake.hold { Admission::Hold } else { Admission::Answer })
}

/// Returns the reply to a probe or an unsupported method, or None if the request is a delivery.
fn probe(get: Get, inbound: &Inbound<'_>) -> Option<Reply> {
    let has_data = !inbound.senders_query.is_empty() || !inbound.body.is_empty();
    let refusal = match (inbound.method, get) {
        (&Method::POST | &Method::PUT | &Method::PATCH, _) => return None,
        (&Method::GET, Get::Deliver) if !inbound.senders_query.is_empty() => return None,
        (&Method::GET, Get::Refuse | Get::Deliver) if has_data => {
            r#"{"message":"Nothing was kept. This connector takes data in a GET's query only if its provider's file has get = \"deliver\"."}"#
        }
        (&Method::GET | &Method::HEAD, _) => return Some(Reply::ok()),
        _ => r#"{"message":"Send webhooks with POST, PUT or PATCH."}"#,
    };
    Some(
        Reply::json(StatusCode::METHOD_NOT_ALLOWED, refusal)
            .with(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH")),
    )
}

/// Builds the `Deliver` result, with the body's credentials blanked. It checks no signature, so it also serves to
/// display a refused request.
pub fn delivery(provider: Option<&Provider>, inbound: &Inbound<'_>) -> Admission {
    let is_get = inbound.method == Method::GET;
    let (body, content_type) = match is_get {
        true => (Bytes::copy_from_slice(inbound.senders_query.as_bytes()), Some(FORM_TYPE)),
        false => (inbound.body.clone(), None),
    };
    let Some(provider) = provider else { return Admission::Deliver { body, content_type, reply: None } };
    let is_form = || is_get || inbound.input().is_form();
    let gives_receipt =
        provider.receipt == ReceiptInReply::Always || provider.receipt == ReceiptInReply::UnlessForm && !is_form();
    let body = match &provider.blank_paths[..] {
        [] => body,
        paths if is_form() => blank::in_form(content(&body), paths).into(),
        paths => blank::in_json(&body, paths).into(),
    };
    Admission::Deliver { body, content_type, reply: (!gives_receipt).then(|| provider.reply.clone()) }
}
