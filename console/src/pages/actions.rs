//! Any use case as a form, drawn from its type. With these, the console can do all that the command line can.

use axum::Extension;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use hookmill_admin::jobs::{Job, ShowJob};
use hookmill_admin::{ENDPOINTS, Endpoint, ErrorKind, Reply, Span};
use maud::{Markup, html};
use serde_json::Value;

use super::{Fields, WithContext};
use crate::guard::own_path;
use crate::page_context::{ACTION_ID, FORM_TOKEN, PageContext};
use crate::params::Params;
use crate::problem::{Problem, Result};
use crate::transfer;
use crate::view::form;
use crate::view::page::{Page, Section};
use crate::view::text::{label_of, sentence};

/// The field that says which page to go back to.
pub const BACK: &str = "back";

fn named(context: &PageContext, name: &str) -> Result<&'static Endpoint> {
    let endpoint = ENDPOINTS
        .iter()
        .find(|endpoint| endpoint.name == name)
        .ok_or_else(|| Problem::not_found("The console has no such page."))?;
    Ok(context.caller.check(&endpoint.route).map(|()| endpoint)?)
}

fn page(endpoint: &Endpoint, content: Markup) -> Page {
    Page::new(Section::None, label_of(&endpoint.name), content).lead(sentence(&endpoint.form.summary))
}

fn back(fields: &Params) -> &str {
    own_path(fields.text(BACK).unwrap_or("/settings"))
}

fn editor(context: &PageContext, endpoint: &Endpoint, fields: &Params) -> Markup {
    let takes_files = endpoint.route.takes_files;
    html! {
        form.card.narrow method="post" action={ "/actions/" (endpoint.name) } enctype=[takes_files.then_some("multipart/form-data")] {
            (context.proof())
            input type="hidden" name=(BACK) value=(fields.exact(BACK));
            .padded {
                @for field in &endpoint.form.fields { (form::field(field, fields.exact(&field.name))) }
                @if takes_files { label { span { "File" } input type="file" name="file" required; } }
            }
            footer { button.primary { (label_of(&endpoint.name)) } a.button href=(back(fields)) { "Cancel" } }
        }
    }
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields, Path(name): Path<String>) -> Result<Page> {
    let endpoint = named(&context, &name)?;
    Ok(page(endpoint, editor(&context, endpoint, &query)))
}

pub async fn act(
    Extension(context): WithContext,
    Extension(fields): Fields,
    Path(name): Path<String>,
) -> Result<Response> {
    let (endpoint, files) = (named(&context, &name)?, std::mem::take(&mut *context.files.lock()));
    let answered =
        async { Ok::<_, Problem>(endpoint.call(&context.caller, fields.for_form(&endpoint.form)?, files).await?) };
    Ok(match answered.await {
        Ok(Reply::Download(file)) => transfer::send(file),
        Ok(Reply::Json(json)) => done(&context, endpoint, &fields, &json).await,
        Err(Problem(question)) if question.kind == ErrorKind::Unconfirmed => {
            ask(&context, endpoint, &fields, &question.message).into_response()
        }
        Err(problem) => page(endpoint, html! { (problem) (editor(&context, endpoint, &fields)) })
            .status(problem.status())
            .into_response(),
    })
}

fn ask(context: &PageContext, endpoint: &Endpoint, fields: &Params, question: &str) -> Page {
    let content = html! {
        @for (name, value) in fields.pairs().filter(|(name, _)| ![FORM_TOKEN, ACTION_ID].contains(name)) {
            input type="hidden" name=(name) value=(value);
        }
        input type="hidden" name="confirm" value="true";
        .padded { p { (sentence(question)) } }
        footer { button.primary.danger { "Yes, go on" } a.button href=(back(fields)) { "Cancel" } }
    };
    page(endpoint, html! { .card.narrow { (context.form(&format!("/actions/{}", endpoint.name), content)) } })
}

async fn done(context: &PageContext, endpoint: &Endpoint, fields: &Params, json: &[u8]) -> Response {
    if let Ok(Job { id, .. }) = serde_json::from_slice(json) {
        // A short wait lets a small job finish before its page is shown.
        let _waited = context.read(ShowJob { id: id.clone(), wait: Some(Span(500)) }).await;
        return Redirect::to(&format!("/jobs/{id}")).into_response();
    }
    let answer: Value = serde_json::from_slice(json).unwrap_or_default();
    let has_news =
        form::has_credential(&answer) || answer["oldSecretValidUntil"].is_string() || endpoint.route.takes_files;
    if fields.text(BACK).is_some() && !has_news {
        return Redirect::to(back(fields)).into_response();
    }
    let content = html! {
        .card { (form::answer(&answer)) footer { a.button.primary href=(back(fields)) { "Done" } } }
        @if fields.exact("dryRun") == "true" { (editor(context, endpoint, fields)) }
    };
    page(endpoint, content).into_response()
}
