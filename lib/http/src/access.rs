//! Who a request comes from, and whether its key may do what it asks.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hookmill_catalog::{App, Key, Rights, Snapshot};
use hookmill_clock::now;

use hookmill_model::{AppId, Envelope, Millis};
use http::request::Parts;
use parking_lot::Mutex;

use crate::{Cause, PublicPort, Query, Refusal, credentials};

/// The permission that a request needs from its key.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Read,
    Write,
    Deliver { connector: &'a str },
}

/// Proof that a request's key may do what was needed, in a channel that exists.
pub struct Access<'a> {
    pub app: Arc<App>,
    pub key: Arc<Key>,
    /// The channel's name, which is empty for the default channel.
    pub channel: String,
    pub presented_key: Cow<'a, str>,
    /// The catalog snapshot against which the request was authorized.
    pub snapshot: Arc<Snapshot>,
}

impl Access<'_> {
    pub fn envelope(&self, received_at: Millis) -> Envelope<'_> {
        Envelope { app: self.app.id, channel: &self.channel, received_at, revision: self.snapshot.revision }
    }

    /// Attributes a refusal to this key, for the logs and metrics.
    pub fn blame(&self, refusal: Refusal) -> Refusal {
        Refusal { key: Some(self.key.clone()), ..refusal }
    }
}

impl PublicPort {
    pub async fn authorize<'a>(&self, request: &'a Parts, need: Need<'_>) -> Result<Access<'a>, Refusal> {
        let query = Query::of(&request.uri);
        let presented_key = credentials::access_key(query, &request.headers).ok_or(Cause::MissingKey)?;
        let check = |snapshot: Arc<Snapshot>| check(snapshot, presented_key.clone(), query.get("channel"), need);
        let access = match check(self.catalog.snapshot()) {
            // The key, channel or connector may be brand new, so refresh the catalog. If that fails, answer 503, since
            // a 401 could turn away a valid sender.
            Err(Refusal { cause: Cause::InvalidKey | Cause::InvalidChannel(_) | Cause::UnknownConnector(_), key }) => {
                let outage = |detail| Refusal { cause: Cause::Outage { what: "catalog", detail }, key };
                check(self.catalog.refresh_after_miss().await.map_err(|error| outage(error.to_string()))?)
            }
            checked => checked,
        }?;
        self.key_uses.record(&access.key.id);
        Ok(access)
    }

    /// Admits a write unless the port is closed or the app is over its rate limit.
    pub fn check_rate(&self, access: &Access<'_>) -> Result<(), Cause> {
        if let Some(reason) = self.closed.get() {
            return Err(Cause::Outage { what: "store", detail: reason.clone() });
        }
        access.app.rate_limit.map_or(Ok(()), |limit| self.rate_limits.take(access.app.id, limit))
    }
}

fn check<'a>(
    snapshot: Arc<Snapshot>,
    presented_key: Cow<'a, str>,
    channel: Option<Cow<'_, str>>,
    need: Need<'_>,
) -> Result<Access<'a>, Refusal> {
    // Some senders append a path to the configured URL, and it ends up at the end of the key.
    let before_slash = || {
        snapshot
            .authenticate(presented_key.rsplit_once('/')?.0)
            .or_else(|| snapshot.authenticate(presented_key.split('/').next()?))
    };
    let key = snapshot
        .authenticate(&presented_key)
        .or_else(before_slash)
        .filter(|key| key.expires_at.is_none_or(|end| now() < end))
        .ok_or(Cause::InvalidKey)?;
    let app = snapshot.app(key.app).ok_or(Cause::InvalidKey)?;
    let refuse = |cause| Err(Refusal { cause, key: Some(key.clone()) });

    if let Some(name) = channel.as_deref().filter(|name| name.is_empty() || app.scope(name).is_none()) {
        return refuse(Cause::InvalidChannel(name.to_owned()));
    }
    let mut channel = channel.map(Cow::into_owned);
    if let Need::Deliver { connector } = need
        && !snapshot.has_connector(connector, Some(app.id))
    {
        return refuse(Cause::UnknownConnector(connector.to_owned()));
    }
    match (&key.rights, need) {
        (Rights::Full, _) | (Rights::ReadOnly, Need::Read) => {}
        (Rights::ReadOnly, _) => return refuse(Cause::Forbidden("This key can only read.".into())),
        (Rights::Sender { connector: own, channel: bound, .. }, Need::Deliver { connector }) if own == connector => {
            if let Some(bound) =
                bound.as_ref().filter(|bound| channel.get_or_insert_with(|| bound.to_string()) != *bound)
            {
                return refuse(Cause::Forbidden(format!("This key can only write to the channel {bound}.")));
            }
        }
        (Rights::Sender { connector, .. }, _) => {
            return refuse(Cause::Forbidden(format!("This key can only deliver to /webhooks/{connector}.")));
        }
    }
    Ok(Access {
        app: app.clone(),
        key: key.clone(),
        channel: channel.unwrap_or_default(),
        presented_key,
        snapshot: snapshot.clone(),
    })
}

#[derive(Default)]
pub struct RateLimits(Mutex<HashMap<AppId, (NonZeroU32, DefaultDirectRateLimiter)>>);

impl RateLimits {
    fn take(&self, app: AppId, limit: NonZeroU32) -> Result<(), Cause> {
        let new = || (limit, RateLimiter::direct(Quota::per_second(limit)));
        let mut limiters = self.0.lock();
        let limiter = limiters.entry(app).or_insert_with(new);
        if limiter.0 != limit {
            *limiter = new();
        }
        limiter.1.check().map_err(|_| Cause::RateLimit(limit.get()))
    }
}
