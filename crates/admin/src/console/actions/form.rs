//! What has been typed into a form, and the fields that show it.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use maud::{Markup, html};
use prost::Message;
use tonic::Status;

use crate::console::{ErrorPage, typed};

/// The largest form. It holds a record of 5 MiB though every byte is escaped, or a plan for 200,000 partitions.
const MAX_BYTES: usize = 16 << 20;

/// The fields that belong to one step of an action, and are not carried to the next.
const OF_ONE_STEP: [&str; 3] = ["step", "plan", "confirmed"];

#[derive(Default, Hash)]
pub(crate) struct Form(BTreeMap<String, String>);

/// The button that has sent a form of several steps.
#[derive(PartialEq)]
pub(super) enum Step {
    Edit,
    Review,
    Apply,
}

impl<S: Sync> FromRequest<S> for Form {
    type Rejection = ErrorPage;

    async fn from_request(request: Request, _: &S) -> Result<Self, ErrorPage> {
        let body = to_bytes(request.into_body(), MAX_BYTES).await.map_err(|error| {
            Status::invalid_argument(format!("the form is cut short, or over {} MiB: {error}", MAX_BYTES >> 20))
        })?;
        let fields = serde_urlencoded::from_bytes(&body);
        Ok(Self(fields.map_err(|error| Status::invalid_argument(format!("the form cannot be read: {error}")))?))
    }
}

impl Form {
    pub(super) fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// A field exactly as it was typed. It is empty if the form lacks it.
    pub(super) fn exact(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    pub(super) fn is_ticked(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The fields whose names have a prefix, without it.
    pub(super) fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.trim())))
    }

    /// A whole number, or `None` if the field is empty. `what` names the field in the error.
    pub(super) fn number<T: FromStr>(&self, name: &str, what: &str) -> Result<Option<T>, Status> {
        typed::number(self.text(name), what)
    }

    pub(super) fn step(&self) -> Step {
        match self.text("step") {
            "edit" => Step::Edit,
            "apply" => Step::Apply,
            _ => Step::Review,
        }
    }

    /// The answer of a dry run, which [`plan`] has put in the form.
    pub(super) fn plan<T: Message + Default>(&self) -> Result<T, Status> {
        let bytes = self.0.get("plan").and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
        let plan = bytes.and_then(|bytes| T::decode(&bytes[..]).ok());
        plan.ok_or_else(|| Status::invalid_argument("the form holds no plan"))
    }

    /// Takes all that was typed to the next step.
    pub(super) fn carried(&self) -> Markup {
        let carried = self.0.keys().filter(|name| !OF_ONE_STEP.contains(&name.as_str()));
        html! { @for name in carried { (self.hidden(name)) } }
    }

    pub(super) fn hidden(&self, name: &str) -> Markup {
        html! { input type="hidden" name=(name) value=(self.exact(name)); }
    }

    pub(super) fn field<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        Field { name, label, value: self.exact(name), hint: "", placeholder: "", is_required: false }
    }

    pub(super) fn checkbox(&self, name: &str, label: &str) -> Markup {
        html! { label.check { input type="checkbox" name=(name) checked[self.is_ticked(name)]; (label) } }
    }
}

/// Puts the answer of a dry run in a form, so that what is carried out is what was shown.
pub(super) fn plan(answer: &impl Message) -> Markup {
    html! { input type="hidden" name="plan" value=(URL_SAFE_NO_PAD.encode(answer.encode_to_vec())); }
}

/// A labelled control, which holds what was typed into it.
pub(super) struct Field<'a> {
    name: &'a str,
    label: &'a str,
    value: &'a str,
    hint: &'a str,
    placeholder: &'a str,
    is_required: bool,
}

impl<'a> Field<'a> {
    pub(super) fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    /// Says what the field means when it is left empty.
    pub(super) fn if_empty(self, placeholder: &'a str) -> Self {
        Self { placeholder, ..self }
    }

    pub(super) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub(super) fn line(self) -> Markup {
        self.around(html! {
            input id=(self.id()) name=(self.name) value=(self.value) placeholder=(self.placeholder)
                required[self.is_required] aria-describedby=[self.hint_id()] spellcheck="false" autocapitalize="none";
        })
    }

    pub(super) fn lines(self, rows: usize) -> Markup {
        // HTML drops a line break at the start of a text area.
        self.around(html! {
            textarea id=(self.id()) name=(self.name) rows=(rows) placeholder=(self.placeholder)
                aria-describedby=[self.hint_id()] spellcheck="false" autocapitalize="none" { "\n" (self.value) }
        })
    }

    /// A list of values with their labels. A value that the field has and the list lacks is added to it.
    pub(super) fn choice(self, options: &[(&str, &str)]) -> Markup {
        let is_listed = self.value.is_empty() || options.iter().any(|(value, _)| *value == self.value);
        self.around(html! {
            select id=(self.id()) name=(self.name) aria-describedby=[self.hint_id()] {
                @if !self.placeholder.is_empty() { option value="" { (self.placeholder) } }
                @for (value, label) in options { option value=(value) selected[*value == self.value] { (label) } }
                @if !is_listed { option value=(self.value) selected { (self.value) } }
            }
        })
    }

    fn around(&self, control: Markup) -> Markup {
        html! {
            div.field {
                label for=(self.id()) { (self.label) }
                (control)
                @if let Some(id) = self.hint_id() { small id=(id) { (self.hint) } }
            }
        }
    }

    fn id(&self) -> String {
        format!("field-{}", self.name)
    }

    fn hint_id(&self) -> Option<String> {
        (!self.hint.is_empty()).then(|| format!("hint-{}", self.name))
    }
}
