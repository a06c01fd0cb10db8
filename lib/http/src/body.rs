//! Reading a body within the limits of size, time and memory.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hookmill_connectors::ContentEncoding;
use hookmill_model::AppId;
use hookmill_proto::quote;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Cause, Pool, Share};

/// Bodies up to this size have their own memory pool, which large ones cannot use up.
const SMALL_BYTES: usize = 256 * 1024;
/// The overhead charged for each request, so that one app cannot hold every connection with tiny bodies.
const REQUEST_BYTES: usize = 4096;
const FIRST_GUESS_BYTES: usize = 16 * 1024;
/// How long to wait for memory. A short wait is better than refusing a sender that never retries.
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Limits {
    /// The limit on one body, measured after decompression.
    pub max_body_bytes: usize,
    /// The limit on the total size of all bodies that are being read or published.
    pub max_bytes_in_flight: usize,
}

/// The memory budget for request bodies, which all apps share.
pub struct Budget {
    max_body_bytes: AtomicUsize,
    small: Arc<Pool>,
    large: Arc<Pool>,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        let small = (limits.max_bytes_in_flight / 4).max(4 * SMALL_BYTES);
        // One body of the largest size must fit, both as sent and inflated.
        let large = (limits.max_bytes_in_flight / 4 * 3).max(2 * limits.max_body_bytes + 1);
        Self { max_body_bytes: limits.max_body_bytes.into(), small: Pool::new(small), large: Pool::new(large) }
    }

    /// Lowers the body limit, once it is known how large a record the topics accept.
    pub fn lower_max_body(&self, bytes: usize) {
        self.max_body_bytes.fetch_min(bytes, Ordering::Relaxed);
    }

    pub fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.load(Ordering::Relaxed)
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.small.held() + self.large.held()
    }

    pub async fn read(
        &self,
        app: AppId,
        headers: &HeaderMap,
        body: impl Body<Data = Bytes, Error: std::fmt::Display> + Unpin,
    ) -> Result<ReadBody, Cause> {
        let shares = [self.small.share(app), self.large.share(app)];
        let mut buffer = Buffer { max_bytes: self.max_body_bytes(), bytes: Vec::new(), held: 0, shares };
        buffer.receive(body).await?;
        let received = buffer.take();
        let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes());
        let named = || quote(&String::from_utf8_lossy(encoding.unwrap_or_default()));
        let is_inflated = match ContentEncoding::of(encoding, &received) {
            ContentEncoding::Identity => false,
            ContentEncoding::Compressed(reader) => {
                buffer.inflate(reader).await?.then_some(true).ok_or_else(|| Cause::DamagedEncoding(named()))?
            }
            ContentEncoding::Unknown => return Err(Cause::UnknownEncoding(named())),
        };
        let inflated = if is_inflated { buffer.take() } else { received.clone() };
        Ok(ReadBody { received, inflated, is_inflated, _shares: buffer.shares })
    }
}

/// Bytes that are counted against the budget for as long as the request lasts.
struct Buffer {
    max_bytes: usize,
    bytes: Vec<u8>,
    held: usize,
    /// The request's reservations in the pool for small bodies and in the pool for large ones.
    shares: [Share; 2],
}

impl Buffer {
    fn take(&mut self) -> Bytes {
        self.held = 0;
        std::mem::take(&mut self.bytes).into()
    }

    async fn hold(&mut self, total: usize) -> Result<(), Cause> {
        let share = &mut self.shares[usize::from(total > SMALL_BYTES)];
        let more = total - self.held + if total <= SMALL_BYTES { REQUEST_BYTES } else { 0 };
        if !share.try_add(more) {
            timeout(ROOM_TIMEOUT, share.add(more))
                .await
                .map_err(|_| Cause::Overloaded("bytes in flight for this app"))?;
        }
        self.held = total;
        self.bytes.reserve_exact(total - self.bytes.len());
        Ok(())
    }

    /// Grows the buffer for a body of unknown size. It stops one byte past the limit, to detect an oversized body.
    async fn grow(&mut self, at_least: usize) -> Result<(), Cause> {
        self.hold((2 * self.held).max(FIRST_GUESS_BYTES).max(at_least).min(self.max_bytes + 1)).await
    }

    async fn receive(
        &mut self,
        mut body: impl Body<Data = Bytes, Error: std::fmt::Display> + Unpin,
    ) -> Result<(), Cause> {
        let too_large = Cause::TooLarge(self.max_bytes);
        match body.size_hint().exact() {
            Some(length) if length > self.max_bytes as u64 => return Err(too_large),
            length => self.hold(length.unwrap_or(0) as usize).await?,
        }
        let started = Instant::now();
        let mut deadline = started + SILENCE_TIMEOUT;
        while !body.is_end_stream()
            && let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| Cause::SlowBody)?
        {
            let frame = frame.map_err(|error| Cause::Invalid(format!("The body could not be read: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            let length = self.bytes.len() + data.len();
            if length > self.max_bytes {
                return Err(too_large);
            } else if length > self.held {
                self.grow(length).await?;
            }
            self.bytes.extend_from_slice(&data);
            if !body.is_end_stream() {
                deadline = (Instant::now() + SILENCE_TIMEOUT).min(started + BODY_TIMEOUT);
            }
        }
        Ok(())
    }

    /// Decompresses into the buffer. Returns false if the input is not valid in its `Content-Encoding`.
    async fn inflate(&mut self, mut input: impl Read) -> Result<bool, Cause> {
        /// The task yields after this many bytes, so that a large body does not hold up the thread's other requests.
        const STEP_BYTES: usize = 1 << 20;
        loop {
            if self.bytes.len() > self.max_bytes {
                return Err(Cause::TooLarge(self.max_bytes));
            } else if self.bytes.len() == self.held {
                self.grow(0).await?;
            }
            let step = (self.held - self.bytes.len()).min(STEP_BYTES);
            match input.by_ref().take(step as u64).read_to_end(&mut self.bytes) {
                Ok(read) if read < step => return Ok(true),
                Ok(_) => tokio::task::yield_now().await,
                Err(_) => return Ok(false),
            }
        }
    }
}

pub struct ReadBody {
    /// The body as received, before decompression, which is what a signature covers.
    pub received: Bytes,
    pub inflated: Bytes,
    pub(crate) is_inflated: bool,
    _shares: [Share; 2],
}

impl ReadBody {
    /// Replaces the body with `plain`, as if that had been received uncompressed.
    pub fn replace(&mut self, plain: Bytes) {
        (self.received, self.inflated, self.is_inflated) = (plain.clone(), plain, false);
    }

    /// Frees the body once it has been copied. The reservation stays, and now accounts for the copy.
    pub fn free_bytes(&mut self) {
        (self.received, self.inflated) = Default::default();
    }
}
