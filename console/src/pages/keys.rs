//! One app: its keys, its channels and its settings.

use axum::Extension;
use hookmill_admin::apps::{AppDetail, AppInfo, CreateChannel, DeleteApp, DeleteChannel, DeleteData, SetApp, ShowApp};
use hookmill_admin::events::{Export, Import};

use hookmill_admin::keys::{CreateKey, DeleteKey, KeyInfo, LabelKey, RotateKey, SetKey, SetSecret};
use maud::{Markup, Render, html};

use super::actions::BACK;
use super::{Fields, WithContext, connector_names};
use crate::chosen::Chosen;
use crate::page_context::PageContext;
use crate::params::Params;
use crate::problem::{Problem, Result};
use crate::view::page::{Page, Section};
use crate::view::parts::{
    self, Column, Tone, app_address, badge, card, channel_name, copyable, empty, facts, input, select, table,
};
use crate::view::text::{Text, ago, duration, timestamp};

pub async fn list(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    page(&context, &query, None).await
}

pub async fn create(Extension(context): WithContext, Extension(form): Fields) -> Result<Page> {
    let new = match async { context.act(form.request::<CreateKey>()?).await }.await {
        Ok(new) => new,
        Err(problem) => return Ok(page(&context, &form, Some(&problem)).await?.status(problem.status())),
    };
    let (key, back) = (&new.key, app_address(&new.key.app));
    let secret = html! {
        @if key.awaits_secret {
            span.quiet { "If the provider shows a signing secret once it has the URL:" }
            (context.link_to::<SetSecret>("Set the secret", &[("id", &key.id), (BACK, &back)]))
        }
    };
    let label = if key.connector.is_some() { "URL to paste at the provider" } else { "Event API URL" };
    Ok(shown_once(&key.app, label, &new.url, &new.access_key, secret).lead(rights(key)))
}

/// Shows a new key directly in the response to the POST, since a redirect would put the key in a URL.
pub fn shown_once(app: &str, label: &str, url: &str, key: &str, more: Markup) -> Page {
    let content = html! {
        (parts::shown_once())
        .card {
            .padded { (copyable(label, "url", url)) (copyable("Access key", "key", key)) }
            footer { a.button.primary href=(app_address(app)) { "Done" } span.gap {} (more) }
        }
    };
    Page::new(Section::Apps, format!("New key for {app}"), content)
}

fn rights(key: &KeyInfo) -> Markup {
    html! {
        @match &key.connector {
            Some(connector) => {
                "Only delivers to " strong { (connector) } @if let Some(channel) = &key.channel { ", channel " (channel) }
            }
            None => @if key.rights == "full" { "Reads and writes" } @else { "Only reads" },
        }
        @if !key.events.is_empty() { "; events: " (Text(&key.events.join(", "))) }
    }
}

fn key_row(context: &PageContext, key: &KeyInfo) -> [Markup; 4] {
    let back = app_address(&key.app);
    let fields = [("id", &*key.id), (BACK, &back)];
    [
        html! {
            @if !key.label.is_empty() { strong { (Text(&key.label)) } " · " }
            (rights(key))
            p.quiet { span.id { (key.id) } @if !key.ending.is_empty() { ", ends in " span.id { (key.ending) } } ", made " (ago(key.created)) }
            @if let Some(end) = key.expires { p.quiet { "Rotated, and valid until " (timestamp(end)) } }
        },
        match (&key.connector, &key.signature) {
            (None, _) => "–".render(),
            _ if key.has_secret || !key.awaits_secret && key.signature.is_some() => badge(Tone::Good, "Required"),
            (_, Some(_)) => badge(Tone::Bad, "No secret yet"),
            (_, None) => badge(Tone::Warn, "Not checked"),
        },
        html! { div {
            (key.last_used.map_or("Never".render(), ago))
            @if key.is_quiet() { p { (badge(Tone::Warn, "No delivery for a day")) } }
        } },
        html! {
            .actions {
                @if key.connector.is_some() {
                    (context.link_to::<SetSecret>("Set secret…", &fields)) (context.link_to::<SetKey>("Options…", &fields))
                }
                (context.link_to::<LabelKey>("Label…", &[fields[0], fields[1], ("label", &key.label)]))
                (context.link_to::<RotateKey>("Rotate…", &[fields[0], fields[1], ("overlap", "24h")]))
                (context.button::<DeleteKey>("Delete…", &fields))
            }
        },
    ]
}

/// `form` holds a refused submission to fill in again. That includes its secret, or a second try would lack it.
async fn new_key_forms(context: &PageContext, app: &AppInfo, form: &Params) -> Markup {
    let is_for_provider = form.text("connector").is_some();
    let label =
        |is_this: bool| input("Label", "label", if is_this { form.exact("label") } else { "" }, "What it is for");
    let connectors = connector_names(context).await;
    let for_provider = html! {
        input type="hidden" name="app" value=(app.name);
        .padded {
            label {
                span { "Connector" }
                select name="connector" required {
                    option value="" { "Choose one" }
                    @for name in connectors { option selected[name == form.exact("connector")] { (name) } }
                }
            }
            (label(is_for_provider))
            (select("Channel", "channel", form.exact("channel"), Some(channel_name("")), app.channels.clone()))
            label {
                span { "Secret" }
                input type="password" name="secret" value=(form.exact("secret")) autocomplete="new-password"
                    placeholder="The signing secret. It can be set later";
            }
            (input("Signature", "signature", form.exact("signature"), "For your own connector: standardwebhooks, or hmac:HEADER:hex"))
            (input("Options", "options", form.exact("options"), "For a few providers, such as topic_arn=…"))
            label {
                span { "Verify token" }
                input type="password" name="verifyToken" value=(form.exact("verifyToken")) autocomplete="new-password"
                    placeholder="For a provider that presents one, such as Meta";
            }
        }
        footer { button.primary { "Make the provider's key" } }
    };
    let for_api = html! {
        input type="hidden" name="app" value=(app.name);
        .padded {
            (label(!is_for_provider))
            (input("Events", "events", form.exact("events"), "The names that it may write: all, or such as view, buy"))
            label.check { input type="checkbox" name="readOnly" value="true" checked[form.text("readOnly").is_some()]; "Read only" }
        }
        footer { button { "Make the API key" } }
    };
    html! {
        .split.even {
            (card("New key for a provider", html! { "Can only deliver" }, context.form("/app", for_provider)))
            (card("New key for the Event API", html! {}, context.form("/app", for_api)))
        }
    }
}

fn settings(context: &PageContext, app: &AppInfo) -> Markup {
    let back = app_address(&app.name);
    let fields = [("app", &*app.name), (BACK, &back)];
    let channel = |name: &String| {
        [name.render(), context.button::<DeleteChannel>("Delete…", &[fields[0], fields[1], ("name", name)])]
    };
    let channels = html! {
        @if app.channels.is_empty() { p.remark { "There is only the default one." } }
        @else { (table([Column::Main("Name"), Column::Buttons], app.channels.iter().map(channel))) }
    };
    let limits = html! {
        (facts([
            ("Retention", Some(app.retention.map_or("For ever".into(), |kept| duration(kept.0 as f64 / 1000.0)).render())),
            ("Rate limit", Some(app.rate_limit.map_or("None".into(), |limit| format!("{limit} a second")).render())),
        ]))
        footer {
            (context.link_to::<Export>("Export…", &fields))
            (context.link_to::<Import>("Import…", &fields))
            (context.link_to::<DeleteData>("Delete data…", &fields))
            (context.button::<DeleteApp>("Delete the app…", &[fields[0], (BACK, "/apps")]))
        }
    };
    html! {
        .split.even {
            (card("Channels", context.link_to::<CreateChannel>("New channel…", &fields), channels))
            (card("Data", context.link_to::<SetApp>("Change…", &fields), limits))
        }
    }
}

async fn page(context: &PageContext, fields: &Params, problem: Option<&Problem>) -> Result<Page> {
    let AppDetail { app, keys } = context.read(ShowApp { app: fields.exact("app").into() }).await?;
    let columns = [Column::Main("Key"), Column::Short("Signature"), Column::Short("Last used"), Column::Buttons];
    let listed = match keys.is_empty() {
        true => empty("No keys", html! { "Nothing can reach this app until it has one." }),
        false => table(columns, keys.iter().map(|key| key_row(context, key))),
    };
    let forms = if context.may::<CreateKey>() {
        new_key_forms(context, &app, fields).await
    } else {
        html! {}
    };
    let content = html! { @if let Some(problem) = problem { (problem) } (card("Keys", html! {}, listed)) (forms) (settings(context, &app)) };
    let chosen = Chosen::default().with("app", &app.name);
    let actions = html! {
        @for (name, path) in [("Dead letters", "/groups"), ("Events", "/events"), ("History", "/history")] {
            a.button href=(chosen.link(path)) { (name) }
        }
    };
    Ok(Page::new(Section::Apps, &app.name, content).lead(format!("App {}", app.id)).actions(actions))
}
