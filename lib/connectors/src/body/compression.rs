//! Undoing a body's Content-Encoding.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hookmill_proto::{Delivery, Headers};

pub enum ContentEncoding<'a> {
    Identity,
    Compressed(Box<dyn Read + Send + 'a>),
    Unknown,
}

impl<'a> ContentEncoding<'a> {
    pub fn of(header: Option<&[u8]>, body: &'a [u8]) -> Self {
        const BROTLI_BUFFER_BYTES: usize = 4096;
        match header.filter(|_| !body.is_empty()).map(<[u8]>::to_ascii_lowercase).as_deref() {
            // Some senders put their charset here.
            None | Some(b"" | b"identity" | b"none" | b"utf-8" | b"utf8") => Self::Identity,
            Some(b"gzip" | b"x-gzip") => Self::Compressed(Box::new(MultiGzDecoder::new(body))),
            Some(b"deflate") if has_zlib_header(body) => Self::Compressed(Box::new(ZlibDecoder::new(body))),
            Some(b"deflate") => Self::Compressed(Box::new(DeflateDecoder::new(body))),
            Some(b"br") => {
                Self::Compressed(Box::new(brotli_decompressor::Decompressor::new(body, BROTLI_BUFFER_BYTES)))
            }
            Some(b"zstd") => {
                zstd::Decoder::with_buffer(body).map_or(Self::Unknown, |reader| Self::Compressed(Box::new(reader)))
            }
            Some(_) => Self::Unknown,
        }
    }
}

/// HTTP's `deflate` is meant to have zlib's wrapper (RFC 1950), but some senders leave that out.
fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk()
        .is_some_and(|header: &[u8; 2]| header[0] & 0x8f == 8 && u16::from_be_bytes(*header).is_multiple_of(31))
}

/// Returns the delivery with its body decompressed. The gateway has already checked that it fits the size limit.
pub fn inflated(delivery: &Delivery) -> Cow<'_, Delivery> {
    if delivery.inflated_bytes == 0 {
        return Cow::Borrowed(delivery);
    }
    let header = Headers(&delivery.headers).get("content-encoding").map(str::as_bytes);
    let mut body = Vec::with_capacity(delivery.inflated_bytes as usize);
    let is_inflated = match ContentEncoding::of(header, &delivery.body) {
        ContentEncoding::Compressed(reader) => {
            reader.take(delivery.inflated_bytes.into()).read_to_end(&mut body).is_ok()
        }
        ContentEncoding::Identity | ContentEncoding::Unknown => false,
    };
    Cow::Owned(match is_inflated {
        true => Delivery { body: body.into(), ..delivery.clone() },
        // With `inflated_bytes` at 0, conversion fails with an error that names the encoding.
        false => Delivery { inflated_bytes: 0, ..delivery.clone() },
    })
}
