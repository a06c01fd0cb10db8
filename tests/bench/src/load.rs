//! The load generator. It shares its cores with what it measures, so it only copies ready-made bytes: one thread,
//! keep-alive connections, and one request in flight on each.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use httparse::Status::{Complete, Partial};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};

use crate::wait::{self, PATIENCE};

pub const MANY_SENDERS: usize = 256;

/// Whole HTTP requests, end to end in one buffer.
#[derive(Default)]
pub struct Requests {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Requests {
    pub fn gets(targets: impl IntoIterator<Item = String>) -> Rc<Self> {
        let mut requests = Self::default();
        targets.into_iter().for_each(|target| requests.push("GET", &target, "", ""));
        Rc::new(requests)
    }

    /// Each line of `headers` ends in CRLF.
    pub fn push(&mut self, method: &str, target: &str, headers: &str, body: &str) {
        let (start, length) = (self.bytes.len(), body.len());
        write!(
            self.bytes,
            "{method} {target} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        )
        .expect("a vector takes any write");
        self.spans.push(start..self.bytes.len());
    }

    pub fn all(&self) -> Range<usize> {
        0..self.spans.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }
}

#[derive(Default)]
pub struct Replies {
    /// The requests that got a 2xx.
    pub accepted: Vec<usize>,
    pub latencies: Vec<Duration>,
    /// The bodies of the first `KEPT_BODIES` of those.
    pub bodies: Vec<Vec<u8>>,
    pub refused: usize,
    first_refusal: Option<String>,
}

const KEPT_BODIES: usize = 20_000;

/// Sends the requests in `range`. Fails if more than one in a hundred is refused.
pub fn send(address: SocketAddr, requests: &Rc<Requests>, range: Range<usize>, senders: usize) -> Result<Replies> {
    let total = range.len();
    let shared = Rc::new(Shared {
        requests: Rc::clone(requests),
        next: Cell::new(range.start),
        end: range.end,
        replies: RefCell::default(),
    });
    LocalSet::new().block_on(&wait::single_threaded_runtime()?, async {
        let mut tasks = JoinSet::new();
        for _ in 0..senders.min(total) {
            let stream = TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
            stream.set_nodelay(true)?;
            tasks.spawn_local(Rc::clone(&shared).keep_sending(stream));
        }
        // One timer for all, since a timer per request would cost as much as the request.
        loop {
            let before = shared.next.get();
            match tokio::time::timeout(PATIENCE, tasks.join_next()).await {
                Ok(Some(ended)) => ended??,
                Ok(None) => return Ok(()),
                Err(_) => ensure!(shared.next.get() > before, "no reply for {} s", PATIENCE.as_secs()),
            }
        }
    })?;
    let replies = shared.replies.take();
    match &replies.first_refusal {
        Some(first) if replies.refused * 100 > total => {
            bail!("{} of {total} requests refused: {first}", replies.refused)
        }
        _ => Ok(replies),
    }
}

struct Shared {
    requests: Rc<Requests>,
    next: Cell<usize>,
    end: usize,
    replies: RefCell<Replies>,
}

impl Shared {
    async fn keep_sending(self: Rc<Self>, mut stream: TcpStream) -> Result<()> {
        let (mut received, mut body) = (Vec::with_capacity(16 * 1024), Vec::new());
        while self.next.get() < self.end {
            wait::check_interrupt()?;
            let index = self.next.replace(self.next.get() + 1);
            let started = Instant::now();
            stream.write_all(self.requests.get(index)).await?;
            received.clear();
            let status = loop {
                ensure!(stream.read_buf(&mut received).await? > 0, "the server closed a connection");
                if let Some(status) = parse_reply(&received, &mut body)? {
                    break status;
                }
            };
            self.replies.borrow_mut().record(index, status, &body, started.elapsed());
        }
        Ok(())
    }
}

impl Replies {
    fn record(&mut self, index: usize, status: u16, body: &[u8], latency: Duration) {
        if (200..300).contains(&status) {
            self.accepted.push(index);
            self.latencies.push(latency);
            if self.bodies.len() < KEPT_BODIES {
                self.bodies.push(body.to_vec());
            }
        } else {
            self.refused += 1;
            self.first_refusal.get_or_insert_with(|| format!("{status} {}", String::from_utf8_lossy(body)));
        }
    }
}

/// Gives the status and fills `body`, once `received` holds a whole reply.
fn parse_reply(received: &[u8], body: &mut Vec<u8>) -> Result<Option<u16>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut reply = httparse::Response::new(&mut headers);
    let Complete(head_length) = reply.parse(received)? else { return Ok(None) };
    let mut rest = &received[head_length..];
    body.clear();

    if let Some(length) = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        let Some(content) = rest.get(..str::from_utf8(length.value)?.parse()?) else { return Ok(None) };
        body.extend_from_slice(content);
        return Ok(reply.code);
    }
    loop {
        let (start, size) = match httparse::parse_chunk_size(rest) {
            Ok(Complete((start, size))) => (start, size as usize),
            Ok(Partial) => return Ok(None),
            Err(_) => bail!("a reply has neither a length nor chunks"),
        };
        let Some((chunk, after)) = rest[start..].split_at_checked(size + "\r\n".len()) else { return Ok(None) };
        if size == 0 {
            return Ok(reply.code);
        }
        body.extend_from_slice(&chunk[..size]);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_counts_only_with_its_last_byte() {
        let sized = "HTTP/1.1 201 Created\r\ncontent-length: 5\r\n\r\nhello";
        let chunked = "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n";
        for reply in [sized, chunked].map(str::as_bytes) {
            let mut body = Vec::new();
            for length in 0..reply.len() {
                assert_eq!(parse_reply(&reply[..length], &mut body).unwrap(), None);
            }
            assert_eq!(parse_reply(reply, &mut body).unwrap(), Some(201));
            assert_eq!(body, b"hello");
        }
    }
}
