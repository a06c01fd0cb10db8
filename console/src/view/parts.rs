//! Tables, notices, fields and the like.

use maud::{Markup, Render, html};

use super::text::{Text, plain};

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
    Busy,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Busy => "busy",
        }
    }
}

pub fn notice(tone: Tone, content: Markup) -> Markup {
    html! {
        div class={ "notice " (tone.class()) }
            role=(if matches!(tone, Tone::Bad) { "alert" } else { "status" }) { (content) }
    }
}

pub fn badge(tone: Tone, label: impl Render) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (label) } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { strong { (title) } p { (advice) } } }
}

/// `aside` stands at the right of the title.
pub fn card(title: &str, aside: Markup, content: impl Render) -> Markup {
    html! { section.card { header { h2 { (title) } div { (aside) } } (content) } }
}

#[derive(Clone, Copy)]
pub enum Column {
    /// Takes the spare width, and on a phone heads its row.
    Main(&'static str),
    Short(&'static str),
    Number(&'static str),
    Buttons,
}

impl Column {
    fn class_and_name(self) -> (&'static str, &'static str) {
        match self {
            Self::Main(name) => ("main", name),
            Self::Short(name) => ("short", name),
            Self::Number(name) => ("number", name),
            Self::Buttons => ("buttons", "Actions"),
        }
    }
}

pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    let columns = columns.map(Column::class_and_name);
    html! {
        table {
            thead { tr { @for (class, name) in columns { th class=(class) scope="col" { span { (name) } } } } }
            tbody {
                @for row in rows {
                    tr {
                        @for ((class, name), cell) in columns.iter().zip(row) {
                            td class=(class) data-label=(name) { (cell) }
                        }
                    }
                }
            }
        }
    }
}

/// Renders a list of names and values, leaving out the names that have no value.
pub fn facts<const N: usize>(facts: [(&str, Option<Markup>); N]) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } }
        }
    }
}

pub fn input(label: &str, name: &str, value: &str, example: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input name=(name) value=(value) placeholder=(example) spellcheck="false" autocapitalize="off";
        }
    }
}

/// `none` names the empty choice, if there is one. A value that is not among the options is kept as one.
pub fn select(label: &str, name: &str, value: &str, none: Option<&str>, mut options: Vec<String>) -> Markup {
    if !value.is_empty() && !options.iter().any(|option| option == value) {
        options.push(value.to_owned());
    }
    html! {
        label {
            span { (label) }
            select name=(name) {
                @if let Some(none) = none { option value="" { (none) } }
                @for option in options { option value=(option) selected[option == value] { (plain(&option)) } }
            }
        }
    }
}

/// Renders tabs, each given as its name, its URL and whether it is the current page.
pub fn tabs<'a>(label: &str, tabs: impl IntoIterator<Item = (&'a str, String, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (name, address, is_current) in tabs {
                a href=(address) aria-current=[is_current.then_some("page")] { (name) }
            }
        }
    }
}

pub fn cause(reason: &str, field: &str) -> Markup {
    html! { (reason) @if !field.is_empty() { " " code { (Text(field)) } } }
}

pub fn copyable(label: &str, id: &str, value: &str) -> Markup {
    html! { div { p.label { (label) } .copyable { code id=(id) { (value) } button.small data-copy=(id) hidden { "Copy" } } } }
}

pub fn shown_once() -> Markup {
    notice(Tone::Warn, html! { strong { "Copy it now. " } "It is stored only as a hash, and cannot be shown again." })
}

/// Returns the URL of an app's page. The name goes in the query, since it may be any text.
pub fn app_address(app: &str) -> String {
    crate::params::link("/app", [("app", app)])
}

pub fn app_link(app: &str) -> Markup {
    html! { a href=(app_address(app)) { (Text(app)) } }
}

pub fn channel_name(channel: &str) -> &str {
    if channel.is_empty() { "(default)" } else { channel }
}
