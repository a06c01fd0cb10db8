//! Reading events.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hookmill_http::{Access, Body, Cause, KEY_PARAMETERS, Pool, Query, Refusal, Response, Share, json_response};
use hookmill_model::{EventTime, Millis, RowKey};
use hookmill_ops::{EventFilter, EventStream, Found, Page};
use hookmill_proto::quote;
use http::StatusCode;
use http::header::LINK;

use crate::{Api, cause, not_found};

const DEFAULT_LIMIT: usize = 20;
/// The memory that long responses may hold in total. An app gets up to half, so its stalled readers hurt only itself.
pub const LONG_ANSWERS_BYTES: usize = 128 << 20;
pub const SHORT_ANSWERS_BYTES: usize = 64 << 20;
const MAX_SHORT_LIMIT: usize = 200;
/// The memory that a query reserves up front. It reserves more if its events turn out to be large.
const LONG_QUERY_BYTES: usize = 4 << 20;
const SHORT_QUERY_BYTES: usize = 2 << 20;
/// An answer this small fits in the socket's buffer, and is not counted.
const SMALL_ANSWER_BYTES: usize = 64 << 10;
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);
const FRAME_BYTES: usize = 256 << 10;

fn time(text: &str) -> Result<Millis, String> {
    // A `+` that was not escaped arrives as a space.
    let with_plus = |problem| {
        text.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok()).ok_or(problem)
    };
    text.parse().or_else(with_plus).map(EventTime::millis)
}

fn filter(query: Query<'_>) -> Result<EventFilter, Refusal> {
    let text = |name| query.get(name).map(String::from);
    Ok(EventFilter {
        start: query.parsed("startTime", time)?,
        until: query.parsed("untilTime", time)?,
        entity_type: text("entityType"),
        entity_id: text("entityId"),
        events: query.pairs().filter(|(name, _)| name == "event").map(|(_, event)| event.into()).collect(),
        target_entity_type: text("targetEntityType"),
        target_entity_id: text("targetEntityId"),
        involving: None,
        reversed: query.flag("reversed", false)?,
        with_origin: query.flag("origin", false)?,
        after: query.parsed("cursor", |cursor| cursor.parse().map_err(String::from))?,
    })
}

/// Parses the `limit` parameter. `-1` gives None, which means no limit.
fn limit(text: &str) -> Result<Option<usize>, String> {
    if text == "-1" {
        Ok(None)
    } else {
        text.parse().map(Some).map_err(|_| format!("is {}, expected a count, or -1 for all", quote(text)))
    }
}

/// Joins the events into a fragment of a JSON array, with a comma before each.
fn joined(events: &[Found]) -> Vec<u8> {
    let mut json = Vec::with_capacity(events.iter().map(|event| event.json.len() + 1).sum::<usize>() + 1);
    for event in events {
        json.push(b',');
        json.extend_from_slice(&event.json);
    }
    json
}

/// Reserves memory for a response, waiting up to `ROOM_TIMEOUT` for it.
pub async fn make_room(pool: &Arc<Pool>, access: &Access<'_>, bytes: usize) -> Result<Share, Cause> {
    let mut share = pool.share(access.app.id);
    if !share.try_add(bytes) {
        let added = tokio::time::timeout(ROOM_TIMEOUT, share.add(bytes)).await;
        added.map_err(|_| Cause::Overloaded("answers under way for this app"))?;
    }
    Ok(share)
}

async fn array_response(mut events: EventStream, mut share: Share) -> Result<Response, Cause> {
    let Some(first) = events.next().await.map_err(cause)? else { return Ok(not_found()) };
    let mut start = joined(&first);
    drop(first);
    start[0] = b'[';
    let second = events.next().await.map_err(cause)?.map(|second| joined(&second));
    // Large events are added to the reservation, since a stalled reader keeps them in memory.
    let bytes = start.len() + second.as_ref().map_or(0, Vec::len);
    if bytes > SHORT_QUERY_BYTES && !share.try_add(bytes) && !share.is_alone() {
        return Err(Cause::Overloaded("answers under way for this app"));
    }
    let Some(second) = second else {
        start.push(b']');
        return Ok(whole(start.into(), share));
    };
    let rest =
        stream::try_unfold(events, async |mut events| Ok(events.next().await?.map(|chunk| (joined(&chunk), events))));
    let chunks = stream::iter([Ok(start), Ok(second)]).chain(rest).chain(stream::iter([Ok(b"]".to_vec())]));
    Ok(streamed(chunks.map_ok(Bytes::from), share))
}

pub fn whole(json: Bytes, share: Share) -> Response {
    if json.len() <= SMALL_ANSWER_BYTES {
        return json_response(StatusCode::OK, json);
    }
    let length = json.len();
    let mut response = streamed(stream::iter([Ok(json)]), share);
    response.headers_mut().insert(http::header::CONTENT_LENGTH, length.into());
    response
}

/// Streams a response. An error aborts the connection, so a client cannot mistake a partial body for a whole one.
///
/// The server polls for a frame only when it has buffer space, so `share` is held until nearly all is sent.
fn streamed(chunks: impl Stream<Item = hookmill_ops::Result<Bytes>> + Send + 'static, share: Share) -> Response {
    let frames = chunks.map_ok(move |chunk| {
        let _held = &share;
        stream::iter(Vec::from_iter(
            chunk.chunks(FRAME_BYTES).map(|piece| Ok::<_, std::io::Error>(chunk.slice_ref(piece))),
        ))
    });
    let frames = frames.map_err(|error| {
        tracing::warn!(%error, "an answer was broken off");
        std::io::Error::other(error)
    });
    json_response(StatusCode::OK, "").map(|_| Body::from_stream(frames.try_flatten()))
}

impl Api {
    pub(crate) async fn event(&self, access: &Access<'_>, id: &str, query: Query<'_>) -> Result<Response, Refusal> {
        let with_origin = query.flag("origin", false)?;
        let find = async || self.ops.event(access.app.id, &access.channel, id).await.map_err(cause);
        let (mut found, mut share) = (find().await?, self.short_answers.share(access.app.id));
        let bytes = found.as_ref().map_or(0, |event| event.json.len());
        if bytes > SMALL_ANSWER_BYTES && !share.try_add(bytes) {
            // Drop the event while waiting, or it would use the very memory that the budget limits.
            drop(found);
            share = make_room(&self.short_answers, access, bytes).await?;
            found = find().await?;
        }
        let Some(mut event) = found else {
            return Ok(not_found());
        };
        if with_origin {
            self.ops.add_origin(&mut event).map_err(cause)?;
        }
        Ok(whole(event.json, share))
    }

    pub(crate) async fn events(&self, access: &Access<'_>, query: Query<'_>) -> Result<Response, Refusal> {
        let (app, channel, filter) = (access.app.id, &access.channel, filter(query)?);
        let limit = query.parsed("limit", limit)?.unwrap_or(Some(DEFAULT_LIMIT));
        let share = match limit {
            Some(..=MAX_SHORT_LIMIT) => make_room(&self.short_answers, access, SHORT_QUERY_BYTES).await?,
            _ => make_room(&self.long_answers, access, LONG_QUERY_BYTES).await?,
        };
        let Page { events, next } = match limit {
            Some(limit) => self.ops.page(app, channel, filter, limit).await,
            None => self.ops.events(app, channel, filter, usize::MAX).await.map(|events| Page { events, next: None }),
        }
        .map_err(cause)?;
        let mut response = array_response(events, share).await?;
        response.headers_mut().extend(next.and_then(|next| Some((LINK, self.link(query, next).try_into().ok()?))));
        Ok(response)
    }

    /// Builds the `Link` header for the next page. It omits the access key, since headers end up in logs.
    fn link(&self, query: Query<'_>, next: RowKey) -> String {
        let kept = query.pairs().filter(|(name, _)| name != "cursor" && !KEY_PARAMETERS.contains(&&**name));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .append_pair("cursor", &next.to_string())
            .finish();
        format!(r#"<{}/events.json?{query}>; rel="next""#, self.port.url)
    }
}
