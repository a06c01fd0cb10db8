//! Keeping a request that failed only its signature, so that it can be checked again once the secret is right.

use std::time::Duration;

use foldhash::HashMap;
use hookmill_catalog::Keyring;

use hookmill_model::{Millis, Receipt};
use hookmill_proto::{Headers, Refused, WholeRequest};
use http::request::Parts;
use parking_lot::Mutex;
use prost::Message;

use crate::{Access, Budget, PublicPort, Query, ReadBody, Sent, credentials};

/// The `reason` stored with a handshake that is kept for an admin to read.
pub const HELD: &str = "held";

/// The limits on kept requests per key, day and gateway. They bound what anyone who knows a webhook's URL can store.
const MAX_REQUESTS: u32 = 100_000;
const MAX_BYTES: usize = 256 << 20;
const DAY_MS: Millis = 24 * 3_600_000;
const STORE_PATIENCE: Duration = Duration::from_secs(2);

/// The number and total size of the requests kept, by key id.
type Used = HashMap<String, (u32, usize)>;

/// The current day's number, and how much of its quota each key has used on that day.
#[derive(Default)]
pub struct RefusedBudget(Mutex<(Millis, Used)>);

impl RefusedBudget {
    fn take(&self, key_id: &str, bytes: usize, time: Millis) -> bool {
        let (day, used) = &mut *self.0.lock();
        if std::mem::replace(day, time / DAY_MS) != time / DAY_MS {
            used.clear();
        }
        let used = used.entry(key_id.to_owned()).or_default();
        let fits = used.0 < MAX_REQUESTS && used.1 + bytes <= MAX_BYTES;
        if fits {
            *used = (used.0 + 1, used.1 + bytes);
        }
        fits
    }
}

impl PublicPort {
    /// Stores a refused request, encrypted and within the key's daily quota. Returns whether it was stored.
    pub async fn keep_refused(
        &self,
        access: &Access<'_>,
        connector: &str,
        sent: &Sent<'_>,
        receipt: Receipt,
        reason: &str,
        message: String,
    ) -> bool {
        let keep = async {
            let mut headers = Vec::new();
            sent.request
                .headers
                .iter()
                .for_each(|(name, value)| Headers::append(&mut headers, name.as_str(), value.as_bytes()));
            let request = WholeRequest {
                method: sent.request.method.to_string(),
                public_url: sent.public_url.into(),
                path_and_query: sent.request.uri.to_string(),
                headers: headers.into(),
                body: sent.body.received.clone(),
            };
            self.refused_budget.take(&access.key.id, request.encoded_len(), sent.received_at).then_some(())?;
            let refused = Refused {
                connector: connector.into(),
                key_id: access.key.id.clone(),
                sender: access.key.sender.clone(),
                reason: reason.into(),
                message,
                request: self.catalog.keyring().seal(request.encode_to_vec()).ok()?.into(),
            };
            self.catalog.store().keep_refused(access.app.scope(&access.channel)?, receipt, &refused).await.ok()
        };
        let is_kept = tokio::time::timeout(STORE_PATIENCE, keep).await.ok().flatten().is_some();
        if !is_kept {
            metrics::counter!("hookmill_refused_not_kept_total", "key" => access.key.id.clone()).increment(1);
        }
        is_kept
    }
}

/// A refused request that has been read back from the store and decrypted.
pub struct KeptRequest {
    request: Parts,
    body: ReadBody,
    public_url: String,
    access_key: Option<String>,
    received_at: Millis,
}

impl KeptRequest {
    pub async fn open(refused: &Refused, receipt: Receipt, keyring: &Keyring, budget: &Budget) -> Result<Self, String> {
        let (plain, _) =
            keyring.open(&refused.request).ok_or("no key in --secrets-key-file decrypts this refused delivery")?;
        let kept = WholeRequest::decode(bytes::Bytes::from(plain)).map_err(|error| error.to_string())?;
        let request = http::Request::builder().method(&*kept.method).uri(kept.path_and_query);
        let request = Headers(&kept.headers).iter().fold(request, |request, (name, value)| request.header(name, value));
        let (request, ()) = request.body(()).map_err(|error| error.to_string())?.into_parts();
        let body = budget
            .read(receipt.app(), &request.headers, http_body_util::Full::new(kept.body))
            .await
            .map_err(|error| error.to_string())?;
        let access_key = credentials::access_key(Query::of(&request.uri), &request.headers).map(String::from);
        Ok(Self { request, body, public_url: kept.public_url, access_key, received_at: receipt.received_at() })
    }

    pub fn sent(&self) -> Sent<'_> {
        Sent {
            request: &self.request,
            body: &self.body,
            public_url: &self.public_url,
            access_key: self.access_key.as_deref(),
            received_at: self.received_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_budget_for_each_day() {
        let budget = RefusedBudget::default();
        let takes = [("a", MAX_BYTES, 0), ("a", 1, 1), ("b", 1, 2), ("a", 1, DAY_MS)]
            .map(|(key, bytes, time)| budget.take(key, bytes, time));
        assert_eq!(takes, [true, false, true, true]);
    }
}
