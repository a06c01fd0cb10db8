//! The list of all use cases, for whoever serves them without knowing their types.

use std::sync::LazyLock;

use futures::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value};

use crate::fields::Form;
use crate::{
    Caller, InputFiles, Reply, Response, Result, Route, UseCase, apps, backup, config, connectors, deliveries,
    destinations, drafts, events, feed, history, jobs, keys, letters, refused, status, tokens,
};

type Call = for<'a> fn(&'a Caller, &Form, Map<String, Value>, InputFiles) -> BoxFuture<'a, Result<Reply>>;

pub struct Endpoint {
    /// The name of the request's type.
    pub name: String,
    pub route: Route,
    pub form: Form,
    pub(crate) response: fn(&mut SchemaGenerator) -> Option<Schema>,
    call: Call,
}

impl Endpoint {
    fn of<Request: UseCase>() -> Self {
        let call: Call = |caller, form, fields, files| {
            let request = form.decode::<Request>(fields);
            Box::pin(async move {
                let mut request = request?;
                if let Some(place) = request.files() {
                    *place = files;
                }
                Ok(caller.call(request).await?.into_reply())
            })
        };
        Self {
            name: Request::schema_name().into(),
            route: Request::ROUTE,
            form: Form::of::<Request>(),
            response: Request::Response::schema,
            call,
        }
    }

    pub async fn call(&self, caller: &Caller, fields: Map<String, Value>, files: InputFiles) -> Result<Reply> {
        caller.check(&self.route)?;
        (self.call)(caller, &self.form, fields, files).await
    }
}

macro_rules! endpoints {
    ($($module:ident: $($request:ident)*;)*) => {
        vec![$($(Endpoint::of::<$module::$request>()),*),*]
    };
}

pub static ENDPOINTS: LazyLock<Vec<Endpoint>> = LazyLock::new(|| {
    endpoints! {
            apps: ListApps CreateApp ShowApp SetApp DeleteApp DeleteData ListChannels CreateChannel DeleteChannel;
            keys: ListKeys CreateKey SetKey SetSecret RotateKey LabelKey DeleteKey;

    connectors: ListConnectors ShowConnector PutConnector RollBackConnector RemoveConnector TryConnector;
            drafts: ShowDraft SaveDraft;
            letters: GroupLetters ListLetters CountLetters ShowLetter DownloadLetter PreviewLetters;
            deliveries: ListDeliveries ShowDelivery DownloadDelivery PreviewDeliveries;
            refused: ListRefused ShowRefused DownloadRefused;
            events: ListEvents ShowEvent ShowReceipt Find Export Import;
            feed: ReadFeed;
            destinations: ListDestinations CreateDestination ShowDestination SetDestination PauseDestination ResumeDestination
                RotateDestinationSecret TestDestination DeleteDestination;
            jobs: Replay Discard Reconvert Admit Erase Audit Rewind ListJobs ShowJob StopJob;
            status: ShowStatus ListSamples ListRefusals;
            tokens: ListTokens CreateToken DeleteToken;
            history: ListHistory;
            config: Dump Apply;
            backup: BackUp Restore;
        }
});
