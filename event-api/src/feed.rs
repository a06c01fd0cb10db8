//! `/feed.json`.

use std::time::Duration;

use hookmill_http::{Access, Query, Refusal, Response, marked_stale};
use hookmill_model::{EventJson, OriginJson};
use hookmill_proto::quote;
use schemars::JsonSchema;
use tokio::time::Instant;

use crate::reads::{make_room, whole};
use crate::{Api, cause};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 10_000;
/// Shorter than the idle timeout of common load balancers.
const MAX_WAIT_SECONDS: u64 = 55;
const PAGE_BYTES: usize = 2 << 20;

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Change {
    #[schemars(extend("enum" = ["insert", "replace", "delete"]))]
    change: String,
    event_id: String,
    /// A deletion has neither of these.
    event: Option<EventJson>,
    origin: Option<OriginJson>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Changes {
    changes: Vec<Change>,
    /// Keep it once the changes are handled, and give it to the next request.
    cursor: String,
}

impl Api {
    pub(crate) async fn feed(&self, access: &Access<'_>, query: Query<'_>) -> Result<Response, Refusal> {
        let limit = query.parsed("limit", |text| {
            text.parse().ok().filter(|limit| *limit > 0).ok_or(format!("is {}, expected a count above 0", quote(text)))
        })?;
        let wait = query.parsed("wait", |text| {
            text.parse::<u64>().map_err(|_| format!("is {}, expected whole seconds", quote(text)))
        })?;
        let (limit, deadline) = (
            limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT),
            Instant::now() + Duration::from_secs(wait.unwrap_or(0).min(MAX_WAIT_SECONDS)),
        );
        let mut feed =
            self.ops.feed(access.app.id, &access.channel, query.get("cursor").as_deref()).await.map_err(cause)?;
        // A long poll reserves no memory while it waits, so it reads just one change before reserving some.
        let mut changes = feed.next(1, PAGE_BYTES, deadline).await.map_err(cause)?;
        let mut share = self.short_answers.share(access.app.id);
        if !changes.is_empty() {
            share = make_room(&self.long_answers, access, 2 * PAGE_BYTES).await?;
            changes.extend(feed.next(limit - 1, PAGE_BYTES, Instant::now()).await.map_err(cause)?);
        }
        let listed = Vec::from_iter(changes.iter().map(|change| &change.json[..])).join(&b","[..]);
        let json =
            [&b"{\"changes\":["[..], &listed, format!("],\"cursor\":\"{}\"}}", feed.cursor()).as_bytes()].concat();
        Ok(marked_stale(whole(json.into(), share), feed.is_held_up()))
    }
}
