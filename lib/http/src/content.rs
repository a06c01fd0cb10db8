//! Turns a webhook request into a delivery or a handshake reply. `hookmill connector try` uses the same code.

use hookmill_catalog::{Key, Secret, Snapshot};
use hookmill_connectors::{
    Admission, Demands, Inbound, Options, Provider, Reply, Scheme, SignatureError, admit, delivery, keys_to_fetch,
};
use hookmill_model::Millis;
use hookmill_proto::{Delivery, FORMAT, Headers};
use http::Method;

use crate::{Cause, Query, ReadBody, credentials, public_keys, transmissions};

/// What a webhook request turns out to be.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Content {
    Handshake(Reply),
    /// A handshake whose body an admin has to see.
    Held(Reply),
    /// A delivery to publish, and the reply that its provider needs, if any.
    Delivery(Delivery, Option<Reply>),
}

/// A webhook request as it was received, with its body already read.
pub struct Sent<'a> {
    pub request: &'a http::request::Parts,
    pub body: &'a ReadBody,
    pub public_url: &'a str,
    pub access_key: Option<&'a str>,
    pub received_at: Millis,
}

impl Sent<'_> {
    /// Verifies the request with the secrets that `key` has at `time`. The caller must still set a resulting delivery's
    /// receipt and channel.
    pub async fn checked(
        &self,
        snapshot: &Snapshot,
        key: &Key,
        connector: &str,
        time: Millis,
    ) -> Result<Content, Cause> {
        let secrets = key.secrets(time).map(revealed).collect::<Result<Vec<_>, _>>()?;
        let verify_token = key.verify_token.as_ref().map(revealed).transpose()?;
        let unknown = |scheme| Cause::Outage {
            what: "signature scheme",
            detail: format!("this release does not know the scheme {scheme}"),
        };
        let scheme =
            key.demanded_scheme().map(|scheme| scheme.parse::<Scheme>().map_err(|_| unknown(scheme))).transpose()?;
        let (provider, query) =
            (snapshot.provider(connector, Some(key.app)), Query::of(&self.request.uri).senders_own());
        let rsa = keys_to_fetch(provider, &self.inbound(&query, &key.options), scheme.as_ref());
        let fetched_keys = match &rsa {
            Some(signature) => Box::pin(public_keys::keys_for(key.app, signature)).await?,
            None => Vec::new(),
        };
        let demands = Demands { scheme: scheme.as_ref(), secrets: &secrets, verify_token, fetched_keys: &fetched_keys };
        let admission = admit(provider, &self.inbound(&query, &key.options), demands)?;
        if rsa
            .and_then(|signature| signature.transmission_id)
            .is_some_and(|id| !transmissions::is_first_or_same(&id, &self.body.inflated))
        {
            return Err(SignatureError::Untrusted("this transmission has come before, with another body").into());
        } else if let Admission::Confirm(url) = &admission {
            Box::pin(public_keys::get(key.app, url)).await?;
        }
        let mut content = self.content(provider, admission, &query, demands, snapshot.record_format());
        if let Content::Delivery(delivery, _) = &mut content {
            (delivery.app_id, delivery.connector, delivery.revision) =
                (key.app, connector.to_owned(), snapshot.revision);
            (delivery.key_id, delivery.sender, delivery.verified) =
                (key.id.clone(), key.sender.clone(), scheme.is_some());
            delivery.allowed_events.clone_from(&key.events);
            snapshot.name_filter(delivery);
        }
        Ok(content)
    }

    /// Builds a delivery without checking a signature, setting only the fields that come from the request. Returns None
    /// for a handshake, unless `keeps_handshakes` is set.
    pub fn unchecked(&self, provider: Option<&Provider>, keeps_handshakes: bool) -> Option<Delivery> {
        let (query, options) = (Query::of(&self.request.uri).senders_own(), Options::new());
        let inbound = self.inbound(&query, &options);
        let admission = if keeps_handshakes {
            delivery(provider, &inbound)
        } else {
            admit(provider, &inbound, Demands::default()).ok()?
        };
        match self.content(provider, admission, &query, Demands::default(), FORMAT) {
            Content::Delivery(delivery, _) => Some(delivery),
            Content::Handshake(_) | Content::Held(_) => None,
        }
    }

    fn inbound<'a>(&'a self, senders_query: &'a str, options: &'a Options) -> Inbound<'a> {
        Inbound {
            method: &self.request.method,
            headers: &self.request.headers,
            public_url: self.public_url,
            path_and_query: self.request.uri.path_and_query().map_or("/", |target| target.as_str()),
            senders_query,
            received: &self.body.received,
            body: &self.body.inflated,
            now: self.received_at,
            options,
            json: Default::default(),
        }
    }

    /// Builds the `Content`. A body stays compressed if `format` allows that and nothing had to be removed from it.
    fn content(
        &self,
        provider: Option<&Provider>,
        admission: Admission,
        query: &str,
        demands: Demands<'_>,
        format: u32,
    ) -> Content {
        let Self { request, body: read, access_key, received_at, .. } = *self;
        let (body, content_type, reply) = match admission {
            Admission::Answer(reply) => return Content::Handshake(reply),
            Admission::Confirm(_) => return Content::Handshake(Reply::empty()),
            Admission::Hold(reply) => return Content::Held(reply),
            Admission::Deliver { body, content_type, reply } => (body, content_type, reply),
        };
        let stays_compressed = read.is_inflated && format > 1 && !body.is_empty() && body == read.inflated;
        let is_left_out = |name: &str| match name {
            "content-encoding" => !stays_compressed,
            "content-type" => content_type.is_some(),
            _ => provider.is_some_and(|provider| provider.blank_headers.iter().any(|blank| blank == name)),
        };
        let secrets = demands.secrets.iter().copied().chain(demands.verify_token).chain(access_key);
        let mut headers = credentials::kept_headers(&request.headers, is_left_out, secrets.clone());
        if let Some(content_type) = content_type {
            Headers::append(&mut headers, "content-type", content_type.as_bytes());
        }
        let (inflated_bytes, body) =
            if stays_compressed { (body.len() as u32, read.received.clone()) } else { (0, body) };
        let method = if request.method == Method::POST { String::new() } else { request.method.to_string() };
        let query = credentials::kept_query(query, secrets);
        Content::Delivery(
            Delivery {
                format,
                received_at,
                headers: headers.into(),
                query,
                method,
                body,
                inflated_bytes,
                ..Delivery::default()
            },
            reply,
        )
    }
}

fn revealed(secret: &Secret) -> Result<&str, Cause> {
    secret.reveal().ok_or_else(|| Cause::Outage {
        what: "signing secret",
        detail: "no key in --secrets-key-file decrypts this key's signing secret".into(),
    })
}
