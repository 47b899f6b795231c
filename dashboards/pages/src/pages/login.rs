//! The login page, to which an OpenID Connect provider also sends people back.

use axum::http::Uri;
use landfall_app::App;
use landfall_app::access::COMMAND_LINE_STATE;
use landfall_web::{Block, Field, Form, Input, Page, Section, Span, Then, Tone};

use crate::text::prose;

pub fn show(app: &App, address: &Uri) -> Page {
    let query = |name: &str| {
        let mut pairs = form_urlencoded::parse(address.query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let page = Page { title: t!("Log in").to_owned(), ..Page::default() };
    let is_command_line = query("state").is_some_and(|state| state.starts_with(COMMAND_LINE_STATE));
    // Anyone can write a link to this page, so it shows no sentence from the address.
    let is_word = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
    if let Some(code) = query("code").filter(is_word).filter(|_| is_command_line) {
        return page.with(code_to_paste(code));
    }
    let next = query("next").filter(|next| is_local(next)).unwrap_or("/".to_owned());
    let provider = app.oidc_label().map(|label| {
        let error = query("error").filter(is_word).filter(|error| error.len() <= 40);
        let refusal = error
            .map(|error| Block::notice(Tone::Bad, t!("The provider refused the login."), error));
        let form = Form::post("/api/v1/login/oidc/start", t!("Log in with {label}", label));
        let section = Section::new("provider", t!("Single sign-on")).with(refusal);
        section.with(form.then(Then::Go(next.clone())).block())
    });
    let form = Form::post("/api/v1/login", t!("Log in"))
        .with(Field::new("user", t!("User"), Input::UserName).required())
        .with(Field::new("password", t!("Password"), Input::Password).required())
        .then(Then::Go(next));
    let advice = prose(match (app.has_directory(), &provider) {
        (true, _) => {
            t!("Use your name and password from the company's directory, or a local user's.")
        }
        (false, Some(_)) => t!("This form is for local users."),
        (false, None) => {
            t!("No login yet? In the project's folder on the server, run `landfall users add NAME \
             --role admin`")
        }
    });
    let section = Section::new("login", t!("Log in"))
        .with(form.block())
        .with(Block::Text(Span::Below(advice).into()));
    page.with(provider).with(section)
}

fn code_to_paste(code: String) -> Section {
    let advice = prose(t!(
        "Paste this code into the terminal in which you ran `landfall login`. Give it to nobody \
         else: it logs them in as you."
    ));
    Section::new("code", t!("Your code"))
        .with(Block::Text(advice))
        .with(Block::Text(Span::Code(code).into()))
}

/// Rejects `//host` and `/\host`, even with tabs inside, which browsers treat as another site.
fn is_local(next: &str) -> bool {
    next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\{}".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_leads_on_only_within_this_site() {
        assert!(is_local("/runs/4?attempt=2"));
        for next in
            ["https://example.com", "//example.com", "/\\example.com", "/\t/example.com", "/{name}"]
        {
            assert!(!is_local(next), "{next}");
        }
    }
}
