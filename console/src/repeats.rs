//! A form that is sent twice, by a double click or a reload, acts once and shows one answer.
//!
//! The use cases refuse a repeat on any replica. This cache only replays the first response instead, so the visitor
//! sees no error and does not lose a key that was shown in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::response::Response;
use http::response::Parts;
use parking_lot::Mutex;

const KEPT: Duration = Duration::from_secs(30);

type Answer = Arc<tokio::sync::Mutex<Option<Parts>>>;

#[derive(Clone, Default)]
pub struct Repeats(Arc<Mutex<HashMap<blake3::Hash, Answer>>>);

impl Repeats {
    pub async fn answer(self, form: blake3::Hash, act: impl Future<Output = Response>) -> Response {
        let answer = self.0.lock().entry(form).or_default().clone();
        let mut answer = answer.lock().await;
        if let Some(parts) = answer.clone() {
            return Response::from_parts(parts, Default::default());
        }
        // Only responses without a body are cached. That includes pages, which are rendered later, but not downloads,
        // which change nothing.
        let (parts, body) = act.await.into_parts();
        *answer = (body.is_end_stream() && parts.status.as_u16() < 400).then(|| parts.clone());
        tokio::spawn(async move {
            tokio::time::sleep(KEPT).await;
            self.0.lock().remove(&form);
        });
        Response::from_parts(parts, body)
    }
}
