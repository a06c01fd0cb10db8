//! The context of one request from a signed-in visitor.

use std::sync::Arc;
use std::time::Duration;

use hookmill_admin::{Caller, ErrorKind, InputFiles, UseCase};
use maud::{Markup, html};
use parking_lot::Mutex;

use crate::problem::Result;

pub const FORM_TOKEN: &str = "form_token";
/// The form field that holds a random id, new at each rendering, by which a double submission is detected.
pub const ACTION_ID: &str = "action_id";
/// The timeout for a use case that a page reads from.
const READ_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct PageContext {
    pub caller: Caller,
    pub public_url: String,
    /// The cookie, unless a token came in a header.
    pub session: Option<String>,
    pub files: Arc<Mutex<InputFiles>>,
    /// The CSRF token. It is derived from the credential, so every replica computes the same one.
    form_token: blake3::Hash,
}

impl PageContext {
    pub fn new(caller: Caller, public_url: &str, credential: &str, session: Option<String>) -> Self {
        let form_token = blake3::derive_key("hookmill console form", credential.as_bytes()).into();
        Self { caller, public_url: public_url.into(), session, files: Arc::default(), form_token }
    }

    /// Gives up on a back end that does not answer, so that the page still renders.
    pub async fn read<Request: UseCase>(&self, request: Request) -> Result<Request::Response> {
        let late = |_| {
            ErrorKind::Unavailable
                .because(format_args!("The store gave no answer within {} s.", READ_PATIENCE.as_secs()))
        };
        Ok(tokio::time::timeout(READ_PATIENCE, self.caller.call(request)).await.map_err(late)??)
    }

    pub async fn act<Request: UseCase>(&self, request: Request) -> Result<Request::Response> {
        Ok(self.caller.call(request).await?)
    }

    pub fn may<Request: UseCase>(&self) -> bool {
        self.caller.may::<Request>()
    }

    /// Renders the hidden CSRF token and action id that every POST form needs. They must come before any file field.
    pub fn proof(&self) -> Markup {
        html! {
            input type="hidden" name=(FORM_TOKEN) value=(self.form_token);
            input type="hidden" name=(ACTION_ID) value=(rand::random::<u64>());
        }
    }

    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! { form method="post" action=(action) { (self.proof()) (content) } }
    }

    /// Comparing hashes takes constant time.
    pub fn is_form_token(&self, given: &str) -> bool {
        blake3::Hash::from_hex(given).is_ok_and(|given| given == self.form_token)
    }

    /// Renders a link to a use case's form with some fields filled in, or nothing if the visitor may not use it.
    pub fn link_to<Request: UseCase>(&self, label: &str, fields: &[(&str, &str)]) -> Markup {
        let address = crate::params::link(&format!("/actions/{}", Request::schema_name()), fields.iter().copied());
        html! { @if self.may::<Request>() { a.button.small href=(address) { (label) } } }
    }

    /// A button that calls a use case, after its question if it has one.
    pub fn button<Request: UseCase>(&self, label: &str, fields: &[(&str, &str)]) -> Markup {
        let content = html! {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button.small.danger[Request::ROUTE.method == http::Method::DELETE] { (label) }
        };
        html! { @if self.may::<Request>() { (self.form(&format!("/actions/{}", Request::schema_name()), content)) } }
    }
}
