//! From a token or a cookie to a principal, and the limit on guesses.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hookmill_catalog::{Session, Snapshot, hash_credential};
use hookmill_clock::now;
use hookmill_model::Millis;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::caller::Action;
use crate::{Admin, Caller, ErrorKind, Principal, Result, Role, Via};

pub const SESSION_SECONDS: i64 = 12 * 3600;
const LINK_MS: Millis = 3_600_000;
/// The timeout for refreshing the catalog. After it, the tokens known so far stay in use.
const CATALOG_PATIENCE: Duration = Duration::from_secs(1);
const SESSION_PATIENCE: Duration = Duration::from_secs(3);
/// The limits on guesses a minute: from one address, and from all addresses together.
const MAX_GUESSES: (u32, u32) = (10, 1000);
/// A token of this length cannot be guessed, so others' guesses need not lock its holder out.
const UNGUESSABLE_BYTES: usize = 32;

#[derive(Default)]
pub(crate) struct State {
    guesses: Mutex<Guesses>,
    /// The sessions opened while the catalog was unavailable, keyed by the cookie's hash.
    local_sessions: Mutex<HashMap<String, Arc<Session>>>,
    /// The hash of the sign-in link's code, and its expiry time.
    link: Mutex<Option<(String, Millis)>>,
}

#[derive(Default)]
struct Guesses {
    minute: i64,
    in_all: u32,
    by_peer: HashMap<IpAddr, u32>,
}

impl Guesses {
    /// Counts a guess, and tells whether it is within the limits.
    fn allows(&mut self, peer: IpAddr, time: Millis) -> bool {
        if self.minute != time / 60_000 {
            *self = Self { minute: time / 60_000, ..Self::default() };
        }
        let is_allowed =
            self.in_all < MAX_GUESSES.1 && self.by_peer.get(&peer).is_none_or(|count| *count < MAX_GUESSES.0);
        if is_allowed {
            self.in_all += 1;
            *self.by_peer.entry(peer).or_default() += 1;
        }
        is_allowed
    }

    fn forgive(&mut self, peer: IpAddr) {
        self.in_all = self.in_all.saturating_sub(1);
        self.by_peer.entry(peer).and_modify(|count| *count = count.saturating_sub(1));
    }
}

pub(crate) fn random_credential(prefix: &str) -> String {
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
}

fn admin_named(name: &str) -> Principal {
    Principal { name: name.into(), role: Role::Admin, app: None }
}

impl Admin {
    async fn latest_catalog(&self) -> Arc<Snapshot> {
        let _refreshed = timeout(CATALOG_PATIENCE, self.ops.catalog().refresh()).await;
        self.ops.snapshot()
    }

    /// Hashes are compared, so the time that this takes tells nothing of a token.
    fn holder_of(&self, hash: &str, snapshot: &Snapshot) -> Option<Principal> {
        if self.settings.admin_token.as_deref().is_some_and(|token| hash_credential(token) == hash) {
            return Some(admin_named("admin-token-file"));
        }
        let token = snapshot.tokens.values().find(|token| token.hash == hash)?;
        token.expires_at.is_none_or(|end| now() < end).then(|| token.principal.clone())
    }

    pub async fn authenticate(&self, token: &str, peer: IpAddr) -> Result<Principal> {
        let token = token.trim();
        let is_within_limit = self.auth.guesses.lock().allows(peer, now());
        let holder = self.holder_of(&hash_credential(token), &*self.latest_catalog().await);
        match holder {
            Some(holder) if is_within_limit => {
                self.auth.guesses.lock().forgive(peer);
                Ok(holder)
            }
            Some(holder) if token.len() >= UNGUESSABLE_BYTES => Ok(holder),
            _ if is_within_limit => Err(ErrorKind::Unauthorized.because("the token is wrong, expired or deleted")),
            _ => Err(ErrorKind::TooMany.because("there were too many wrong tokens: wait a minute")),
        }
    }

    /// Returns the principal of the cookie's session, or None if the session is unknown or has ended.
    pub async fn session(&self, cookie: &str) -> Option<Principal> {
        let (hash, snapshot) = (hash_credential(cookie), self.latest_catalog().await);
        let session =
            snapshot.sessions.get(&hash).cloned().or_else(|| self.auth.local_sessions.lock().get(&hash).cloned())?;
        let has_its_token = session.token_hash.as_ref().is_none_or(|token| self.holder_of(token, &snapshot).is_some());
        (has_its_token && now() < session.expires_at).then(|| session.principal.clone())
    }

    /// Opens a session and returns the cookie's value. If the principal signed in with `token`, the session ends when
    /// that token does.
    pub async fn open_session(self: &Arc<Self>, principal: Principal, token: Option<&str>) -> String {
        let cookie = random_credential("");
        let caller = Caller::new(self, principal.clone(), Via::Console);
        let token_hash = token.map(|token| hash_credential(token.trim()));
        let session = Session {
            principal,
            hash: hash_credential(&cookie),
            token_hash,
            expires_at: now() + SESSION_SECONDS * 1000,
        };
        let stored = caller.edit(|edit| {
            edit.open_session(&session);
            Ok(((), Action::new("sign in", "")))
        });
        // If the catalog is unavailable, the session is kept locally, so that operators can sign in during an outage.
        if !matches!(timeout(SESSION_PATIENCE, stored).await, Ok(Ok(()))) {
            tracing::warn!(
                actor = session.principal.name,
                "signed in on this server only, since the catalog cannot be changed"
            );
            let mut local = self.auth.local_sessions.lock();
            local.retain(|_, old| now() < old.expires_at);
            local.insert(session.hash.clone(), session.into());
        }
        cookie
    }

    /// The code of a link that signs in an admin on this server, once and within an hour. None if there is another way
    /// in.
    pub fn new_link_code(&self) -> Option<String> {
        let has_admin = self
            .ops
            .snapshot()
            .tokens
            .values()
            .any(|token| token.principal.role == Role::Admin && token.principal.app.is_none());
        let code = (!has_admin && self.settings.admin_token.is_none()).then(|| random_credential(""))?;
        *self.auth.link.lock() = Some((hash_credential(&code), now() + LINK_MS));
        Some(code)
    }

    pub fn use_link_code(&self, code: &str) -> Option<Principal> {
        self.auth
            .link
            .lock()
            .take_if(|(hash, end)| *hash == hash_credential(code) && now() < *end)
            .map(|_| admin_named("sign-in-link"))
    }
}

impl Caller {
    pub async fn close_session(&self, cookie: &str) -> Result<()> {
        let hash = hash_credential(cookie);
        self.admin.auth.local_sessions.lock().remove(&hash);
        if !self.admin.ops.snapshot().sessions.contains_key(&hash) {
            return Ok(());
        }
        self.edit(|edit| {
            edit.close_session(&hash);
            Ok(((), Action::new("sign out", "")))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_are_limited_for_each_address_and_minute_and_right_ones_do_not_count() {
        let (mut guesses, [one, other]) = (Guesses::default(), [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from));
        for _ in 0..50 {
            assert!(guesses.allows(one, 0));
            guesses.forgive(one);
        }
        assert_eq!((0..50).filter(|_| guesses.allows(one, 0)).count(), 10);
        assert!(guesses.allows(other, 59_999) && guesses.allows(one, 60_000));
    }
}
