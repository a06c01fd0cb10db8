//! The protocol between the parent and the filter process: length-prefixed protobuf messages.

use std::io::{self, Read, Write};

use bytes::Bytes;
use hookmill_proto::ConnectorError;
use prost::Message;

/// The process writes this once its limits are set, so that a failure to start is never taken for a filter's fault.
pub const READY: u8 = b'!';
/// How the process exits when a filter has used up its CPU time.
pub const OUT_OF_TIME: i32 = 70;

/// Answered by one `Response` for each task, in order.
#[derive(Message)]
pub struct Request {
    #[prost(string, repeated, tag = 1)]
    pub sources: Vec<String>,
    #[prost(message, repeated, tag = 2)]
    pub tasks: Vec<Task>,
    /// Other deliveries are waiting, so a task gets little CPU time.
    #[prost(bool, tag = 3)]
    pub is_hurried: bool,
}

#[derive(Message)]
pub struct Task {
    /// An index into the request's `sources`.
    #[prost(uint32, tag = 1)]
    pub source: u32,
    /// Valid JSON, or if it `has_lines`, what `lines::join` gives.
    #[prost(bytes = "bytes", tag = 2)]
    pub input: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub headers: Bytes,
    #[prost(int64, tag = 4)]
    pub received_at: i64,
    #[prost(uint64, tag = 5)]
    pub max_output_bytes: u64,
    #[prost(bool, tag = 6)]
    pub has_lines: bool,
    #[prost(string, tag = 7)]
    pub query: String,
    #[prost(string, tag = 8)]
    pub method: String,
}

#[derive(Message)]
pub struct Response {
    /// A line of JSON for each output.
    #[prost(bytes = "bytes", tag = 1)]
    pub outputs: Bytes,
    #[prost(message, optional, tag = 2)]
    pub error: Option<ConnectorError>,
    #[prost(uint64, tag = 3)]
    pub cpu_micros: u64,
}

pub fn send(message: &impl Message, to: &mut impl Write) -> io::Result<()> {
    let encoded = message.encode_to_vec();
    to.write_all(&encoded.len().to_ne_bytes())?;
    to.write_all(&encoded)
}

/// Reads one message. `make_room` is called with its length before the buffer is allocated.
pub fn receive<Sent: Message + Default>(
    from: &mut impl Read,
    make_room: impl FnOnce(usize) -> io::Result<()>,
) -> io::Result<Sent> {
    let mut length = [0; size_of::<usize>()];
    from.read_exact(&mut length)?;
    let length = usize::from_ne_bytes(length);
    make_room(length)?;
    let mut encoded = vec![0; length];
    from.read_exact(&mut encoded)?;
    Sent::decode(Bytes::from(encoded)).map_err(io::Error::other)
}
