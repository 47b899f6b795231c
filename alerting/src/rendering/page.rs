//! The acknowledgement page. It needs a button press, because mail scanners follow links.

use minijinja::value::Serde;
use serde_json::json;

use super::view::ReaderContext;
use super::{Escape, render};
use crate::{Config, Contact, Content, Delivery, Language, Localize as _, catalogue};

#[derive(Clone, Copy, Debug)]
pub enum LinkPage<'a> {
    /// Asks for confirmation, with the token that the button posts.
    Ask(&'a Delivery, &'a str),
    Acknowledged(&'a Delivery),
    Resolved(&'a Delivery),
    Gone,
}

impl LinkPage<'_> {
    pub fn html(self, config: &Config) -> String {
        let (delivery, text, token) = match self {
            Self::Ask(delivery, token) => (Some(delivery), catalogue::page_ask(), Some(token)),
            Self::Acknowledged(delivery) => (Some(delivery), catalogue::page_done(), None),
            Self::Resolved(delivery) => (Some(delivery), catalogue::page_resolved(), None),
            Self::Gone => (None, catalogue::page_gone(), None),
        };
        let default_contact = Contact::default();
        let Contact { language, zone, .. } = delivery
            .and_then(|delivery| config.contacts.get(&delivery.to))
            .unwrap_or(&default_contact);
        let title = delivery.and_then(|delivery| {
            let Content::Alerts(notification) = &delivery.message.content else { return None };
            let reader =
                ReaderContext { language: *language, zone, now: delivery.made_at, url: None };
            Some(reader.notification(notification, 1).title)
        });
        let languages = match delivery {
            Some(_) => vec![*language],
            None => vec![Language::English, Language::Chinese],
        };
        let values = json!({
            "language": language,
            "title": title.as_deref().unwrap_or("Landfall"),
            "sentences": languages.into_iter().map(|language| text.localize(language)).collect::<Vec<_>>(),
            "button": catalogue::acknowledge().localize(*language),
            "token": token,
        });
        let template = include_str!("../../templates/link.html");
        render(template, Escape::Html, &Serde(values).into()).expect("its values are all given")
    }
}
