//! The conditions that select letters or deliveries, carried from page to page as the operator typed them.

use hookmill_admin::letters::Group;
use hookmill_admin::{Span, Time, UseCase};
use maud::{Markup, Render, html};

use crate::params::{Params, link};
use crate::problem::Result;
use crate::view::text::Text;

const FIELDS: [&str; 9] = ["app", "connector", "group", "state", "version", "since", "until", "contains", "id"];

/// How long one page looks through letters, however many there are.
pub const SEARCH_TIME: Option<Span> = Some(Span(1500));

#[derive(Clone, Default)]
pub struct Chosen(Vec<(String, String)>);

impl Chosen {
    pub fn of(params: &Params) -> Self {
        let value = |name| if name == "contains" { params.exact(name) } else { params.exact(name).trim() };
        FIELDS.into_iter().fold(Self::default(), |chosen, name| chosen.with(name, value(name)))
    }

    pub fn of_job(job: &hookmill_admin::jobs::Job) -> Self {
        Self(job.selection.clone())
    }

    pub fn in_group(self, found: &Group) -> Self {
        self.with("app", &found.app).with("connector", &found.connector).with("group", found.group)
    }

    /// An empty value removes the condition.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.retain(|(found, _)| found != name);
        self.0.extend(Some((name.into(), value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    pub fn get(&self, name: &str) -> &str {
        self.fields().find(|(found, _)| *found == name).map_or("", |(_, value)| value)
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn link(&self, path: &str) -> String {
        link(path, self.fields())
    }

    pub fn hidden_inputs(&self) -> Markup {
        html! { @for (name, value) in self.fields() { input type="hidden" name=(name) value=(value); } }
    }

    /// A request with these conditions, and no other field.
    pub fn request<Request: UseCase>(&self) -> Result<Request> {
        Params::from_iter(self.fields()).request()
    }

    /// Replaces relative times such as `2h` with absolute ones, so that the selection does not drift.
    pub fn frozen(self) -> Self {
        ["since", "until"].into_iter().fold(self, |chosen, name| match chosen.get(name).parse::<Time>() {
            Ok(time) => chosen.with(name, time),
            Err(_) => chosen,
        })
    }
}

impl Render for Chosen {
    fn render(&self) -> Markup {
        html! {
            ul.chips aria-label="Selection" {
                @for (name, value) in self.fields() { li { span { (name) } " " (Text(value)) } }
                @if self.is_all() { li { "all apps and connectors" } }
            }
        }
    }
}
