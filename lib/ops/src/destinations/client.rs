//! One signed request to a destination.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hookmill_catalog::{Destination, Secret};
use hookmill_connectors::sign_webhook;
use hookmill_egress::check_address;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Url};

const TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_START_BYTES: usize = 200;
/// A response is read only up to this size. Stopping early means that its connection cannot be reused.
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Two clients with separate connection pools: the first may dial any address, and the second only public ones.
static CLIENTS: LazyLock<[reqwest::Result<Client>; 2]> = LazyLock::new(|| {
    [false, true].map(|is_public_only| hookmill_egress::direct_client(is_public_only).timeout(TIMEOUT).build())
});

#[derive(Clone, Debug)]
pub struct Failure {
    /// The HTTP status, or None if there was no response.
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// Describes the failure, with credentials removed.
    pub message: String,
}

/// No error repeats the URL, which may hold a credential.
pub fn parse_url(text: &str, is_public_only: bool) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("it is no URL: {error}"))?;
    let host = url
        .host_str()
        .filter(|_| matches!(url.scheme(), "http" | "https"))
        .ok_or("expected a URL that starts with https:// or http://")?;
    host.trim_matches(['[', ']']).parse().map_or(Ok(()), |address| check_address(address, is_public_only))?;
    Ok(url)
}

/// Parses lines of `name: value`. Errors never quote a value, which may be a credential.
pub fn parse_headers(text: &str) -> Result<HeaderMap, String> {
    let header = |(line, number): (&str, usize)| {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
        });
        let is_own = |name: &str| {
            name.starts_with("webhook-")
                || ["host", "content-length", "transfer-encoding", "connection"].contains(&name)
        };
        match parsed {
            Some((name, _)) if is_own(name.as_str()) => {
                Err(format!("line {number} gives {name}, which Hookmill sets itself"))
            }
            parsed => parsed.ok_or(format!("line {number} is not `name: value`")),
        }
    };
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(header).collect()
}

/// A destination, ready to be called.
pub struct Endpoint {
    pub destination: Arc<Destination>,
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn of(destination: Arc<Destination>) -> Result<Self, String> {
        let revealed = |secret: &Secret| {
            secret.reveal().map(String::from).ok_or("no key in --secrets-key-file decrypts this destination's secrets")
        };
        let (url, mut headers) = (
            parse_url(&revealed(&destination.url)?, destination.is_public_only)?,
            parse_headers(&revealed(&destination.headers)?)?,
        );
        destination.secrets.first().map(revealed).transpose()?;
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let client = CLIENTS[usize::from(destination.is_public_only)].as_ref().map_err(ToString::to_string)?.clone();
        Ok(Self { destination, client, url, headers })
    }

    /// Signs and posts the body, and returns the status if it is a 2xx.
    pub async fn send(&self, webhook_id: &str, body: Bytes) -> Result<u16, Failure> {
        let now = hookmill_clock::now();
        let timestamp = (now / 1000).to_string();
        let signature = sign_webhook(
            self.destination.signing_secrets(now).filter_map(Secret::reveal),
            webhook_id,
            &timestamp,
            &body,
        );
        let request = self
            .client
            .post(self.url.clone())
            .headers(self.headers.clone())
            .header("webhook-id", webhook_id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature);
        let mut answer = request.body(body).send().await.map_err(|error| {
            let error = error.without_url();
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            Failure { status: None, retry_after: None, message: format!("no answer came: {}", cause.unwrap_or(&error)) }
        })?;
        let mut text = Vec::new();
        while text.len() < MAX_ANSWER_BYTES
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            text.extend_from_slice(&chunk);
        }
        let status = answer.status();
        if status.is_success() {
            return Ok(status.as_u16());
        }
        let retry_after = answer.headers().get(RETRY_AFTER).and_then(|value| delay_in(value.to_str().ok()?));
        let text = self.without_credentials(String::from_utf8_lossy(&text).into_owned());
        let start = text[..text.floor_char_boundary(ANSWER_START_BYTES)].trim();
        Err(Failure { status: Some(status.as_u16()), retry_after, message: format!("it answered {status}: {start:?}") })
    }

    /// Removes the URL's and the headers' credentials from a response, since error pages often echo them.
    fn without_credentials(&self, text: String) -> String {
        const MIN_BYTES: usize = 6;
        let headers =
            self.headers.iter().filter(|(name, _)| *name != CONTENT_TYPE).filter_map(|(_, value)| value.to_str().ok());
        let words =
            headers.chain([self.url.path(), self.url.username()]).chain(self.url.query()).chain(self.url.password());
        words
            .flat_map(|part| part.split([' ', '/', '&', '=']))
            .filter(|word| word.len() >= MIN_BYTES)
            .fold(text, |text, word| text.replace(word, "…"))
    }
}

/// Parses a `Retry-After` value, which is a number of seconds or an HTTP date.
fn delay_in(retry_after: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.trim().parse().map(Duration::from_secs).ok().or_else(until_date)
}
