//! Files in a request's body, and in a response's.

use std::io;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use hookmill_admin::{Download, Error, InputFile, InputFiles, Result};
use http::HeaderMap;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use multer::{Field, Multipart};
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::params::Params;

const MAX_FIELDS: usize = 32;
const MAX_FIELD_BYTES: usize = 4096;

/// Streams a download. An error aborts the connection, so that a partial file is not mistaken for a complete one.
pub fn send(Download { file_name, chunks }: Download) -> Response {
    let chunks = chunks.inspect_err(|error| tracing::warn!(%error, "a download was broken off"));
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{file_name}\"")),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

pub fn boundary(headers: &HeaderMap) -> Option<String> {
    multer::parse_boundary(headers.get(CONTENT_TYPE)?.to_str().ok()?).ok()
}

fn file(name: String, chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static, runtime: Handle) -> InputFile {
    InputFile {
        name,
        content: Box::new(SyncIoBridge::new_with_handle(StreamReader::new(Box::pin(chunks)), runtime)),
        path: None,
    }
}

/// A form's fields up to its first file, and its files. Any other body is one file.
pub async fn receive(headers: &HeaderMap, body: Body) -> Result<(Params, InputFiles)> {
    let (chunks, runtime) = (body.into_data_stream().map_err(io::Error::other), Handle::current());
    let Some(boundary) = boundary(headers) else {
        return Ok((
            Params::default(),
            InputFiles(Box::new([Ok(file("the body".into(), chunks, runtime))].into_iter())),
        ));
    };
    // Without a pause after each chunk, the parser takes in all that the connection has ready, however much that is. It
    // also takes a short form for cut off if its start and its end come in one poll.
    let chunks = futures::stream::unfold((chunks, false), async |(mut chunks, has_begun)| {
        if has_begun {
            tokio::task::yield_now().await;
        }
        Some((futures::StreamExt::next(&mut chunks).await?, (chunks, true)))
    });
    let (mut form, mut fields) = (Multipart::new(chunks, boundary), Params::default());
    let mut first = loop {
        match form.next_field().await.map_err(Error::invalid)? {
            Some(field) if field.file_name().is_none() && fields.pairs().count() < MAX_FIELDS => {
                let name = field.name().unwrap_or_default().to_owned();
                fields.push(name, short_text(field).await?);
            }
            file => break file,
        }
    };
    let next = move || {
        let field =
            first.take().map_or_else(|| runtime.block_on(form.next_field()), |field| Ok(Some(field))).transpose()?;
        Some(field.map_err(|error| io::Error::other(format!("the upload was cut off: {error}"))).map(|field| {
            let name = percent_encoding::percent_decode_str(field.file_name().unwrap_or("the file"))
                .decode_utf8_lossy()
                .into();
            file(name, field.map_err(io::Error::other), runtime.clone())
        }))
    };
    Ok((fields, InputFiles(Box::new(std::iter::from_fn(next)))))
}

async fn short_text(mut field: Field<'_>) -> Result<String> {
    let mut text = Vec::new();
    while let Some(chunk) = field.chunk().await.map_err(Error::invalid)? {
        text.extend_from_slice(&chunk);
        if text.len() > MAX_FIELD_BYTES {
            return Err(Error::invalid("a part of the form is too long for a field, and has no file name"));
        }
    }
    Ok(String::from_utf8_lossy(&text).into())
}
