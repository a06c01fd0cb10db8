//! Reading a body within the limits of size, time and memory.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Cause, Gateway, Limits};

/// Bodies up to this size have a share of the budget to themselves, which large ones cannot use up.
const SMALL_BYTES: usize = 256 * 1024;
const FIRST_GUESS_BYTES: usize = 16 * 1024;
/// Waiting a little for room beats refusing a sender that never retries.
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Budget {
    max_body_bytes: usize,
    small: Semaphore,
    large: Semaphore,
    total_bytes: usize,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        let small = (limits.max_bytes_in_flight / 4).max(4 * SMALL_BYTES);
        // One body of the largest size must fit, both as sent and inflated.
        let large = (limits.max_bytes_in_flight / 4 * 3).max(2 * limits.max_body_bytes + 1);
        Self {
            max_body_bytes: limits.max_body_bytes,
            small: Semaphore::new(small),
            large: Semaphore::new(large),
            total_bytes: small + large,
        }
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.total_bytes - self.small.available_permits() - self.large.available_permits()
    }
}

/// Bytes that are counted against the budget for as long as the request lasts.
struct Buffer<'a> {
    budget: &'a Budget,
    bytes: Vec<u8>,
    held: usize,
    permits: Vec<SemaphorePermit<'a>>,
}

impl<'a> Buffer<'a> {
    fn new(budget: &'a Budget) -> Self {
        Self { budget, bytes: Vec::new(), held: 0, permits: Vec::new() }
    }

    async fn hold(&mut self, total: usize) -> Result<(), Cause> {
        let pool = if total <= SMALL_BYTES { &self.budget.small } else { &self.budget.large };
        let more = u32::try_from(total - self.held).map_err(|_| Cause::TooLarge(self.budget.max_body_bytes))?;
        let permit = match pool.try_acquire_many(more) {
            Ok(permit) => permit,
            Err(_) => timeout(ROOM_TIMEOUT, pool.acquire_many(more))
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(Cause::Overloaded("bytes in flight"))?,
        };
        self.permits.push(permit);
        self.held = total;
        self.bytes.reserve_exact(total - self.bytes.len());
        Ok(())
    }

    /// Where the size is not known beforehand. One byte past the limit shows that a body is too large.
    async fn grow(&mut self, at_least: usize) -> Result<(), Cause> {
        self.hold((2 * self.held).max(FIRST_GUESS_BYTES).max(at_least).min(self.budget.max_body_bytes + 1)).await
    }

    async fn receive(&mut self, mut body: Incoming) -> Result<(), Cause> {
        let too_large = Cause::TooLarge(self.budget.max_body_bytes);
        match body.size_hint().exact() {
            Some(length) if length > self.budget.max_body_bytes as u64 => return Err(too_large),
            Some(length) => self.hold(length as usize).await?,
            None => {}
        }
        let started = Instant::now();
        let mut deadline = started + SILENCE_TIMEOUT;
        while !body.is_end_stream()
            && let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| Cause::SlowBody)?
        {
            let frame = frame.map_err(|error| Cause::Invalid(format!("The body could not be read: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            let length = self.bytes.len() + data.len();
            if length > self.budget.max_body_bytes {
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

    /// False if the input is not what its header says.
    async fn inflate(&mut self, mut input: impl Read) -> Result<bool, Cause> {
        /// So that a long inflation does not hold up the thread's other requests.
        const STEP_BYTES: usize = 1 << 20;
        loop {
            if self.bytes.len() > self.budget.max_body_bytes {
                return Err(Cause::TooLarge(self.budget.max_body_bytes));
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

pub struct ReadBody<'a> {
    /// As it came, which is what a signature covers.
    pub received: Bytes,
    pub inflated: Bytes,
    /// It has a content encoding that is unknown or damaged, so `inflated` is only `received` again.
    pub is_undecoded: bool,
    _permits: Vec<SemaphorePermit<'a>>,
}

impl ReadBody<'_> {
    /// For once they are copied. They still count against the budget, as the copy's.
    pub(crate) fn free_bytes(&mut self) {
        (self.received, self.inflated) = Default::default();
    }
}

impl Gateway {
    pub async fn read_body(&self, headers: &HeaderMap, body: Incoming) -> Result<ReadBody<'_>, Cause> {
        let mut sent = Buffer::new(&self.budget);
        sent.receive(body).await?;
        let (received, mut permits) = (Bytes::from(sent.bytes), sent.permits);

        let mut plain = Buffer::new(&self.budget);
        let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let is_inflated = match encoding.as_deref().filter(|_| !received.is_empty()) {
            // Some senders put their charset here.
            None | Some(b"" | b"identity" | b"utf-8" | b"utf8") => None,
            Some(b"gzip" | b"x-gzip") => Some(plain.inflate(MultiGzDecoder::new(&*received)).await?),
            Some(b"deflate") => Some(plain.inflate(ZlibDecoder::new(&*received)).await?),
            Some(_) => Some(false),
        };
        permits.append(&mut plain.permits);
        let inflated = if is_inflated == Some(true) { plain.bytes.into() } else { received.clone() };
        Ok(ReadBody { received, inflated, is_undecoded: is_inflated == Some(false), _permits: permits })
    }
}
