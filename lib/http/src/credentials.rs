//! Finding the access key in a request, and keeping credentials out of what is stored.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hookmill_proto::Headers;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use memchr::memmem;
use percent_encoding::percent_decode;

use crate::Query;

/// `access_token` is the name that CloudEvents' webhooks use.
pub const KEY_PARAMETERS: [&str; 2] = ["accessKey", "access_token"];

/// Finds the access key in the query, in the user name of Basic authentication, or in a Bearer token.
pub fn access_key<'a>(query: Query<'a>, headers: &'a HeaderMap) -> Option<Cow<'a, str>> {
    KEY_PARAMETERS.iter().find_map(|name| query.get(name)).or_else(|| {
        let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(credentials.trim().into());
        }
        scheme.eq_ignore_ascii_case("basic").then(|| {
            let login = STANDARD.decode(credentials.trim()).unwrap_or_default();
            String::from_utf8_lossy(&login).split(':').next().unwrap_or_default().trim().to_owned().into()
        })
    })
}

fn names_a_credential(name: &str) -> bool {
    // CloudEvents' attributes and idempotency tokens are the sender's data.
    let is_data = name.starts_with("ce-") || name.contains("idempotency");
    let is_secret = |word: &str| {
        matches!(
            word,
            "key"
                | "apikey"
                | "accesskey"
                | "auth"
                | "authorization"
                | "authentication"
                | "cookie"
                | "credential"
                | "credentials"
                | "jwt"
                | "passphrase"
                | "passwd"
                | "password"
                | "oidc"
        ) || word.ends_with("token")
            || word.ends_with("secret")
    };
    // Bitbucket names its event's type in `X-Event-Key`.
    name.split(['-', '_']).any(is_secret) && !is_data && name != "x-event-key"
}

/// Whether a header or parameter contains `secret`. A short secret can occur by chance in an event's name or id, which
/// a connector needs, so it matches only as a whole word and never in those fields.
fn holds(name: &str, value: &[u8], secret: &str) -> bool {
    const UNMISTAKABLE_BYTES: usize = 12;
    if secret.len() >= UNMISTAKABLE_BYTES {
        return value.len() >= secret.len() && memmem::find(value, secret.as_bytes()).is_some();
    }
    let names_the_event =
        name.starts_with("ce-") || ["-event", "-topic", "-delivery", "-id"].iter().any(|end| name.ends_with(end));
    !names_the_event && value.split(|byte| b"?&=#;, \"".contains(byte)).any(|word| word == secret.as_bytes())
}

/// Encodes the headers to store. It drops any that names a credential or holds a secret, as `X-Original-URI` can.
pub fn kept_headers<'a>(
    headers: &HeaderMap,
    is_left_out: impl Fn(&str) -> bool,
    secrets: impl Iterator<Item = &'a str> + Clone,
) -> Vec<u8> {
    let mut block = Vec::with_capacity(160);
    for (name, value) in headers {
        let (name, value) = (name.as_str(), value.as_bytes());
        if matches!(
            name,
            "accept" | "accept-encoding" | "connection" | "content-length" | "expect" | "transfer-encoding"
        ) || is_left_out(name)
        {
            continue;
        }
        let holds_secret = || {
            let decoded: Cow<'_, [u8]> = percent_decode(value).into();
            secrets.clone().any(|secret| holds(name, value, secret) || holds(name, &decoded, secret))
        };
        if matches!(name, "content-type" | "content-encoding") || !(names_a_credential(name) || holds_secret()) {
            Headers::append(&mut block, name, value);
        }
    }
    block
}

/// Returns the query to store, without the parameters that name a credential or hold one of `secrets`.
pub fn kept_query<'a>(query: &str, secrets: impl Iterator<Item = &'a str> + Clone) -> String {
    let is_harmless = |field: &&str| {
        form_urlencoded::parse(field.as_bytes()).any(|(name, value)| {
            let name = name.to_ascii_lowercase();
            !names_a_credential(&name) && !secrets.clone().any(|secret| holds(&name, value.as_bytes(), secret))
        })
    };
    Vec::from_iter(query.split('&').filter(is_harmless)).join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_senders_data_stays() {
        let gone = [
            ("authorization", "Bearer other"),
            ("cookie", "a=b"),
            ("x-api-key", "other"),
            ("x-gitlab-token", "other"),
            ("x-webhook-secret", "other"),
            ("x-original-uri", "/webhooks/github?accessKey=k%2By-123"),
            ("x-custom", "the signing-secret itself"),
        ];
        let kept = [
            ("x-github-event", "push"),
            ("i-twilio-idempotency-token", "t1"),
            ("ce-partitionkey", "p"),
            ("x-event-key", "repo:push"),
        ];
        let headers =
            gone.iter().chain(&kept).map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let block = kept_headers(&headers, |_| false, ["k+y-123", "signing-secret"].into_iter());
        assert_eq!(Vec::from_iter(Headers(&block).iter()), kept.map(|(name, value)| (name, value.as_bytes())));
    }

    #[test]
    fn a_query_loses_its_credentials_too() {
        assert_eq!(
            kept_query("shop=a%20b&apiKey=x&hub.verify_token=y&t=k%2By-123&flag", ["k+y-123"].into_iter()),
            "shop=a%20b&flag"
        );
    }
}
