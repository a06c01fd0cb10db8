//! The trait for use cases. A use case is one operation for operators, defined by the type of its request.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::{Caller, ErrorKind, InputFiles, Result, Role};

pub trait UseCase: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    type Response: Response;
    const ROUTE: Route;

    /// Only `Caller::call` calls this, once it has checked the route's demands.
    fn run(self, caller: &Caller) -> impl Future<Output = Result<Self::Response>> + Send;

    /// Returns the request's files, if its route `takes_files`.
    fn files(&mut self) -> Option<&mut InputFiles> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub method: Method,
    /// The path under `/api/v1`. `{name}` stands for the request's field of that name.
    pub path: &'static str,
    pub role: Role,
    pub status: StatusCode,
    /// It concerns all apps, so a token that is bound to one may not call it.
    pub spans_apps: bool,
    /// The body is files, and the fields are in the query.
    pub takes_files: bool,
}

impl Route {
    pub const fn new(method: Method, path: &'static str, role: Role) -> Self {
        Self { method, path, role, status: StatusCode::OK, spans_apps: false, takes_files: false }
    }

    pub const fn read(path: &'static str) -> Self {
        Self::new(Method::GET, path, Role::Viewer)
    }

    pub const fn create(path: &'static str, role: Role) -> Self {
        let mut route = Self::new(Method::POST, path, role);
        route.status = StatusCode::CREATED;
        route
    }

    pub const fn spanning_apps(mut self) -> Self {
        self.spans_apps = true;
        self
    }

    pub const fn taking_files(mut self) -> Self {
        self.takes_files = true;
        self
    }

    pub fn has_json_body(&self) -> bool {
        !self.takes_files && !matches!(self.method, Method::GET | Method::DELETE)
    }

    pub fn is_in_path(&self, field: &str) -> bool {
        self.path.contains(&format!("{{{field}}}"))
    }
}

/// A response that is streamed, because it may be too large to hold in memory.
pub struct Download {
    pub file_name: String,
    pub chunks: BoxStream<'static, Result<Bytes>>,
}

impl Download {
    pub fn whole(file_name: String, bytes: Bytes) -> Self {
        Self { file_name, chunks: futures::stream::iter([Ok(bytes)]).boxed() }
    }

    pub(crate) fn of_body(receipt: hookmill_model::Receipt, delivery: hookmill_proto::Delivery) -> Self {
        let extension = if delivery.inflated_bytes > 0 { "compressed" } else { "bin" };
        Self::whole(format!("{receipt}.{extension}"), delivery.body)
    }

    /// `produce` runs on a task of its own. Its error ends the chunks.
    pub(crate) fn produced<Work>(
        file_name: String,
        produce: impl FnOnce(mpsc::Sender<hookmill_ops::Result<Bytes>>) -> Work,
    ) -> Self
    where
        Work: Future<Output = hookmill_ops::Result<()>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(1);
        let task = tokio::spawn(produce(sender));
        let end = futures::stream::once(async { Ok(task.await??) }).try_filter_map(async |()| Ok(None));
        Self {
            file_name,
            chunks: futures::stream::poll_fn(move |context| receiver.poll_recv(context)).err_into().chain(end).boxed(),
        }
    }
}

/// A use case's response with its type erased.
pub enum Reply {
    Json(Vec<u8>),
    Download(Download),
}

pub trait Response: Sized + Send {
    /// Returns the response's JSON schema, or None for a download.
    fn schema(generator: &mut SchemaGenerator) -> Option<Schema>;

    fn into_reply(self) -> Reply;

    /// Decodes the body of a response from `/api/v1`.
    fn read(body: Download) -> impl Future<Output = Result<Self>> + Send;
}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send> Response for T {
    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<Self>())
    }

    fn into_reply(self) -> Reply {
        Reply::Json(serde_json::to_vec(&self).expect("plain data"))
    }

    async fn read(body: Download) -> Result<Self> {
        let json = body.chunks.map_ok(Vec::from).try_concat().await?;
        serde_json::from_slice(&json)
            .map_err(|error| ErrorKind::Unavailable.because(format!("the server's answer cannot be read: {error}")))
    }
}

impl Response for Download {
    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }

    fn into_reply(self) -> Reply {
        Reply::Download(self)
    }

    async fn read(body: Download) -> Result<Self> {
        Ok(body)
    }
}
