//! The providers whose public keys have to be fetched: Amazon SNS, PayPal and Google Pub/Sub.
//!
//! This module does no I/O. It validates the URL of the keys, and checks the signature once the caller has fetched
//! them.

use std::ops::Range;

use hookmill_model::Millis;
use ring::signature::{
    RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY, RSA_PKCS1_2048_8192_SHA256, RsaParameters, RsaPublicKeyComponents,
};

use super::algorithm::Algorithm;
use super::error::SignatureError::{self, Untrusted};
use super::jwt::Jwt;
use super::scheme::Encoding;
use crate::place::json_at;
use crate::request::Inbound;

const PAYPAL_HOSTS: [&str; 4] =
    ["api.paypal.com", "api-m.paypal.com", "api.sandbox.paypal.com", "api-m.sandbox.paypal.com"];
const GOOGLE_KEYS: &str = "https://www.googleapis.com/oauth2/v3/certs";
const GOOGLE_SKEW_SECONDS: u64 = 300;

#[derive(Clone, Debug)]
pub struct RsaKey {
    /// The key's id in a key set. It is empty for a key from a certificate.
    pub id: String,
    pub modulus: Vec<u8>,
    pub exponent: Vec<u8>,
    pub valid: Range<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyDocument {
    /// A PEM certificate, trusted because of the host that served it.
    Certificate,
    /// A PEM certificate chain. It must lead to a public authority, and name a host under this domain.
    Chain { domain: &'static str },
    /// A JSON Web Key Set.
    KeySet,
}

/// A signature that has passed every check that needs no key.
pub struct RsaSignature {
    pub url: String,
    pub document: KeyDocument,
    pub key_id: String,
    /// Set if the signature covers only a weak checksum of the body. The same id must never be accepted with another
    /// body.
    pub transmission_id: Option<String>,
    parameters: &'static RsaParameters,
    message: String,
    signature: Vec<u8>,
}

impl RsaSignature {
    /// Reads the request's signature. Returns None if the algorithm does not use fetched keys.
    pub(crate) fn of(algorithm: Algorithm, inbound: &Inbound<'_>) -> Option<Result<Self, SignatureError>> {
        match algorithm {
            Algorithm::Paypal => Some(Self::of_paypal(inbound)),
            Algorithm::Pubsub => Some(Self::of_pubsub(inbound)),
            Algorithm::Sns => Some(Self::of_sns(inbound)),
            _ => None,
        }
    }

    pub(crate) fn verify(&self, keys: &[RsaKey], now: Millis) -> Result<(), SignatureError> {
        let key = keys.iter().find(|key| key.id == self.key_id && key.valid.contains(&now));
        let key = key.ok_or(Untrusted("the signing key is unknown, has expired, or is not the provider's"))?;
        let public = RsaPublicKeyComponents { n: &key.modulus, e: &key.exponent };
        let mismatch =
            Untrusted("the signature does not match: the key's options are wrong, or the body changed on its way");
        public.verify(self.parameters, self.message.as_bytes(), &self.signature).map_err(|_| mismatch)
    }

    fn new(url: String, document: KeyDocument, message: String, signature: Vec<u8>) -> Self {
        let parameters = &RSA_PKCS1_2048_8192_SHA256;
        Self { url, document, key_id: String::new(), transmission_id: None, parameters, message, signature }
    }

    fn of_paypal(inbound: &Inbound<'_>) -> Result<Self, SignatureError> {
        let header = |name| inbound.header(name).ok_or_else(|| SignatureError::missing(format!("{name} header")));
        let signature = base64(header("paypal-transmission-sig")?)?;
        let (id, time, url) =
            (header("paypal-transmission-id")?, header("paypal-transmission-time")?, header("paypal-cert-url")?);
        if !PAYPAL_HOSTS.iter().any(|host| is_a_file_in(url, &format!("https://{host}/v1/notifications/certs/"))) {
            return Err(Untrusted("the certificate's URL is not one of PayPal's"));
        }
        let message = format!("{id}|{time}|{}|{}", option(inbound, "webhook_id")?, crc32fast::hash(inbound.body));
        let signature = Self::new(url.into(), KeyDocument::Chain { domain: ".paypal.com" }, message, signature);
        Ok(Self { transmission_id: Some(id.into()), ..signature })
    }

    fn of_pubsub(inbound: &Inbound<'_>) -> Result<Self, SignatureError> {
        let Jwt { header, claims, signed, signature } = Jwt::in_header(inbound, "authorization", "RS256")?;
        if !matches!(claims["iss"].as_str(), Some("accounts.google.com" | "https://accounts.google.com")) {
            return Err(Untrusted("the token is not Google's"));
        }
        // Any customer of Google's can get a token for this audience, but not for this account.
        if claims["aud"] != option(inbound, "audience")? {
            return Err(Untrusted("the token's audience is not the key's"));
        } else if claims["email"] != option(inbound, "email")? || claims["email_verified"] != true {
            return Err(Untrusted("the token's service account is not the key's"));
        } else if claims["exp"]
            .as_u64()
            .is_none_or(|end| end.saturating_add(GOOGLE_SKEW_SECONDS) < inbound.now as u64 / 1000)
        {
            return Err(SignatureError::Stale { window_seconds: GOOGLE_SKEW_SECONDS });
        }
        let key_id = header["kid"].as_str().unwrap_or_default().into();
        Ok(Self { key_id, ..Self::new(GOOGLE_KEYS.into(), KeyDocument::KeySet, signed.into(), signature) })
    }

    fn of_sns(inbound: &Inbound<'_>) -> Result<Self, SignatureError> {
        let required =
            |name| field(inbound, name).ok_or_else(|| SignatureError::missing(format!("`{name}` in the body")));
        let (signature, url) = (base64(&required("Signature")?)?, required("SigningCertURL")?);
        // Any customer of Amazon's can get a message signed, but not for this topic.
        if required("TopicArn")? != option(inbound, "topic_arn")? {
            return Err(Untrusted("the message's TopicArn is not the key's"));
        } else if !is_a_file_in(&url, &sns_origin(inbound)?) || !url.ends_with(".pem") {
            return Err(Untrusted("the certificate's URL is not that of SNS in the topic's region"));
        }
        let names: &[_] = match &*required("Type")? {
            "Notification" => &["Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"],
            _ => &["Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type"],
        };
        let message = names.iter().filter_map(|name| Some(format!("{name}\n{}\n", field(inbound, name)?))).collect();
        let parameters = match field(inbound, "SignatureVersion").as_deref() {
            None | Some("1") => &RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
            Some("2") => &RSA_PKCS1_2048_8192_SHA256,
            Some(_) => return Err(SignatureError::malformed("SignatureVersion", "1 or 2")),
        };
        Ok(Self { parameters, ..Self::new(url, KeyDocument::Certificate, message, signature) })
    }
}

/// Returns the URL to GET if the message asks to confirm an SNS subscription. Verify the message first.
pub fn sns_subscribe_url(inbound: &Inbound<'_>) -> Result<Option<String>, SignatureError> {
    if field(inbound, "Type").is_none_or(|kind| kind != "SubscriptionConfirmation") {
        return Ok(None);
    }
    let origin = sns_origin(inbound)?;
    let url = field(inbound, "SubscribeURL").filter(|url| url.starts_with(&origin));
    url.map(Some).ok_or(Untrusted("the SubscribeURL is not that of SNS in the topic's region"))
}

/// Returns the base URL of SNS in the topic's region, with a trailing slash.
fn sns_origin(inbound: &Inbound<'_>) -> Result<String, SignatureError> {
    let is_region =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match Vec::from_iter(option(inbound, "topic_arn")?.split(':'))[..] {
        ["arn", "aws-cn", "sns", region, _, _] if is_region(region) => {
            Ok(format!("https://sns.{region}.amazonaws.com.cn/"))
        }
        ["arn", _, "sns", region, _, _] if is_region(region) => Ok(format!("https://sns.{region}.amazonaws.com/")),
        _ => Err(SignatureError::malformed("key's topic_arn", "arn:aws:sns:REGION:ACCOUNT:NAME")),
    }
}

/// Whether the URL is a plain file name directly under `folder`. A query or a deeper path could reach a page that
/// echoes an attacker's content.
fn is_a_file_in(url: &str, folder: &str) -> bool {
    let is_plain = |name: &str| {
        name.starts_with(char::is_alphanumeric)
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    url.strip_prefix(folder).is_some_and(is_plain)
}

fn option<'a>(inbound: &Inbound<'a>, name: &str) -> Result<&'a str, SignatureError> {
    inbound.options.get(name).map(String::as_str).ok_or_else(|| SignatureError::NoOption(format!("the option {name}")))
}

fn field(inbound: &Inbound<'_>, name: &str) -> Option<String> {
    let value = json_at(inbound.json()?, name)?;
    Some(value.text(name).map_or_else(|_| value.as_str().to_owned(), String::from))
}

fn base64(signature: &str) -> Result<Vec<u8>, SignatureError> {
    Encoding::Base64.decode(signature).ok_or_else(|| SignatureError::malformed("signature", "base64"))
}
