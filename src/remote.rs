//! Calling a use case through a server's `/api/v1`.

use std::io::{self, Write};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use hookmill_admin::{Download, Error, ErrorKind, InputFiles, Response, Result, UseCase, conditions};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::settings::{Settings, read_secret};

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
const UPLOAD_BUFFER_BYTES: usize = 256 << 10;

pub struct Remote {
    client: reqwest::Client,
    url: String,
    token: String,
}

fn unreachable(error: reqwest::Error) -> Error {
    ErrorKind::Unavailable
        .because(format_args!("the server did not answer in full: {:#}", anyhow::Error::from(error.without_url())))
}

impl Remote {
    /// Builds the client for `--server`, or returns None if that is not set.
    pub fn of(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(url) = settings.server.clone() else { return Ok(None) };
        let token = read_secret(settings.token_file.as_deref().context("--server needs --token-file")?)?;
        let client = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Some(Self { client, url, token }))
    }

    /// Returns the use case's response, and whether that may lack recent writes.
    pub async fn call<Request: UseCase>(
        &self,
        mut request: Request,
        is_confirmed: bool,
    ) -> Result<(Request::Response, bool)> {
        let (route, files) = (Request::ROUTE, request.files().map(std::mem::take));
        let Ok(Value::Object(mut fields)) = serde_json::to_value(request) else {
            unreachable!("a request is a struct")
        };
        let mut path = route.path.to_owned();
        for (name, value) in conditions(&fields).into_iter().filter(|(name, _)| route.is_in_path(name)) {
            path = path.replace(&format!("{{{name}}}"), &utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string());
            fields.shift_remove(&name);
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(is_confirmed.then_some(("confirm", "true")));
        if !route.has_json_body() {
            query.extend_pairs(conditions(&fields));
        }
        let http = self
            .client
            .request(route.method.clone(), format!("{}/api/v1{path}?{}", self.url, query.finish()))
            .bearer_auth(&self.token);
        let answer = match files {
            Some(files) => upload(http, files).await?,
            None if route.has_json_body() => http
                .header(CONTENT_TYPE, "application/json")
                .body(Value::from(fields).to_string())
                .send()
                .await
                .map_err(unreachable)?,
            None => http.send().await.map_err(unreachable)?,
        };
        let (status, is_stale) = (answer.status(), answer.headers().contains_key(hookmill_http::STALE));
        if !status.is_success() {
            let foreign = |_| {
                ErrorKind::Unavailable
                    .because(format_args!("{} answered {status}: is that Hookmill's admin port?", self.url))
            };
            return Err(serde_json::from_slice(&answer.bytes().await.map_err(unreachable)?).unwrap_or_else(foreign));
        }
        let disposition = answer.headers().get(CONTENT_DISPOSITION).and_then(|value| value.to_str().ok());
        let file_name = disposition.and_then(|value| value.split('"').nth(1)).unwrap_or_default().to_owned();
        let body = Download { file_name, chunks: answer.bytes_stream().map_err(unreachable).boxed() };
        Ok((Request::Response::read(body).await?, is_stale))
    }
}

/// Uploads the files as a multipart form. They are opened one at a time, since a folder may have thousands.
async fn upload(request: reqwest::RequestBuilder, files: InputFiles) -> Result<reqwest::Response> {
    let boundary = format!("{:032x}", rand::random::<u128>());
    let request = request.header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"));
    let (writer, reader) = tokio_util::io::simplex::new(UPLOAD_BUFFER_BYTES);
    let mut writer = io::BufWriter::with_capacity(UPLOAD_BUFFER_BYTES, SyncIoBridge::new(writer));
    let writing = tokio::task::spawn_blocking(move || {
        let write = || -> anyhow::Result<()> {
            for file in files.0 {
                let mut file = file?;
                let name = utf8_percent_encode(&file.name, NON_ALPHANUMERIC);
                write!(
                    writer,
                    "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n"
                )?;
                io::copy(&mut file.content, &mut writer).with_context(|| file.name.clone())?;
                write!(writer, "\r\n")?;
            }
            Ok(write!(writer, "--{boundary}--\r\n")?)
        };
        // After an error the closing boundary is not written, so the server sees that the form is incomplete.
        write().and(writer.flush().and_then(|()| writer.get_mut().shutdown()).map_err(Into::into))
    });
    let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(reader, UPLOAD_BUFFER_BYTES));
    let answer = request.body(body).send().await.map_err(unreachable)?;
    if writing.is_finished() {
        writing.await?.map_err(|error| Error::invalid(format_args!("{error:#}")))?;
    }
    Ok(answer)
}
