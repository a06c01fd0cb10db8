//! Fetching the public keys of the providers that sign with RSA, and confirming a subscription.
//!
//! The connectors have checked that each URL is the provider's own.

use std::error::Error;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use hookmill_connectors::{RsaKey, RsaSignature};
use hookmill_model::AppId;
use parking_lot::Mutex;

use crate::{Cause, key_documents};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 64 << 10;
const MAX_DOCUMENTS: usize = 256;
const KEEP_FOR: Duration = Duration::from_secs(3600);
/// A cached document that lacks the wanted key expires this soon, since the provider may have added the key.
const KEEP_LACKING_FOR: Duration = Duration::from_secs(60);
/// The fetch limit for each app. Anyone who has a webhook's URL can name certificates that do not exist.
const FETCHES_A_MINUTE: NonZeroU32 = NonZeroU32::new(20).expect("not zero");

/// The cache entry for one document. Its lock makes concurrent requests wait for a single fetch.
type Slot = Arc<tokio::sync::Mutex<Option<(Instant, Vec<RsaKey>)>>>;

static DOCUMENTS: LazyLock<Mutex<HashMap<String, Slot>>> = LazyLock::new(Mutex::default);
static FETCHES: LazyLock<DefaultKeyedRateLimiter<AppId>> =
    LazyLock::new(|| RateLimiter::keyed(Quota::per_minute(FETCHES_A_MINUTE)));
static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
    LazyLock::new(|| hookmill_egress::proxied_client().timeout(TIMEOUT).build());

pub async fn keys_for(app: AppId, signature: &RsaSignature) -> Result<Vec<RsaKey>, Cause> {
    let slot = slot_for(&signature.url);
    let mut slot = slot.lock().await;
    if let Some((fetched_at, keys)) = &*slot {
        let has_key = keys.iter().any(|key| key.id == signature.key_id);
        if fetched_at.elapsed() < if has_key { KEEP_FOR } else { KEEP_LACKING_FOR } {
            return Ok(keys.clone());
        }
    }
    let keys = key_documents::read(signature.document, &get(app, &signature.url).await?).map_err(outage)?;
    Ok(slot.insert((Instant::now(), keys)).1.clone())
}

fn slot_for(url: &str) -> Slot {
    let mut documents = DOCUMENTS.lock();
    // Evict failed fetches first, so that made-up URLs do not push real ones out of the cache.
    if documents.len() >= MAX_DOCUMENTS {
        documents.retain(|_, slot| slot.try_lock().map_or(true, |fetched| fetched.is_some()));
    }
    if documents.len() >= MAX_DOCUMENTS {
        documents.clear();
    }
    documents.entry(url.to_owned()).or_default().clone()
}

pub async fn get(app: AppId, url: &str) -> Result<Vec<u8>, Cause> {
    FETCHES.check_key(&app).map_err(|_| Cause::Overloaded("requests to a provider for this app"))?;
    // Errors omit the URL, since a subscription's confirmation URL contains a token.
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        outage(
            Vec::from_iter(
                std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).map(ToString::to_string),
            )
            .join(": "),
        )
    };
    let mut response = CLIENT.as_ref().map_err(outage)?.get(url).send().await.map_err(failed)?;
    if !response.status().is_success() {
        return Err(outage(format!("it answered {}", response.status())));
    }
    let mut document = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        document.extend_from_slice(&chunk);
        if document.len() > MAX_DOCUMENT_BYTES {
            return Err(outage("its answer is too large"));
        }
    }
    Ok(document)
}

fn outage(detail: impl ToString) -> Cause {
    Cause::Outage { what: "provider", detail: detail.to_string() }
}
