//! The page that a message's link leads to. Mail scanners follow links, so it only offers a button.

use minijinja::value::Serde;
use serde_json::json;

use super::view::Reader;
use super::{Escape, render};
use crate::{Config, Contact, Content, Delivery, Language};

/// What the page says.
#[derive(Clone, Copy, Debug)]
pub enum LinkPage<'a> {
    /// With the token that its button posts.
    Ask(&'a Delivery, &'a str),
    Acknowledged(&'a Delivery),
    Resolved(&'a Delivery),
    Gone,
}

impl LinkPage<'_> {
    pub fn html(self, config: &Config) -> String {
        let (delivery, says, token) = match self {
            Self::Ask(delivery, token) => (Some(delivery), "page_ask", Some(token)),
            Self::Acknowledged(delivery) => (Some(delivery), "page_done", None),
            Self::Resolved(delivery) => (Some(delivery), "page_resolved", None),
            Self::Gone => (None, "page_gone", None),
        };
        let stranger = Contact::default();
        let Contact { language, zone, .. } =
            delivery.and_then(|it| config.contacts.get(&it.to)).unwrap_or(&stranger);
        let title = delivery.and_then(|delivery| {
            let Content::Alerts(notice) = &delivery.message.content else { return None };
            let reader = Reader { language: *language, zone, now: delivery.made_at, url: None };
            Some(reader.notice(notice, 1).title)
        });
        let languages = match delivery {
            Some(_) => vec![*language],
            None => vec![Language::English, Language::Chinese],
        };
        let values = json!({
            "language": language,
            "title": title.as_deref().unwrap_or("Landfall"),
            "sentences": languages.into_iter().map(|it| it.word(says)).collect::<Vec<_>>(),
            "button": language.word("acknowledge"),
            "token": token,
        });
        let template = include_str!("../../templates/link.html");
        render(template, Escape::Html, &Serde(values).into()).expect("its values are all given")
    }
}
