//! Logging in, tokens, users and the audit log.

use axum::http::Uri;
use landfall_app::Result;
use landfall_app::access::Role;
use landfall_app::use_cases::audit::list_audit;
use landfall_app::use_cases::tokens::list_tokens;
use landfall_app::use_cases::users::list_users;
use landfall_web::{
    Action, Block, Field, Form, Input, Line, Page, Section, Span, Tab, Then, Tone, spans,
};

use crate::page_request::PageRequest;
use crate::text::{self, code, muted, prose, state};

const ROLES: &str =
    "One on each line: viewer, operator, operator:OWNER, publisher, publisher:OWNER or admin";

pub fn login(address: &Uri) -> Page {
    let mut query = form_urlencoded::parse(address.query().unwrap_or_default().as_bytes());
    let next = query.find(|(key, next)| key == "next" && is_local(next));
    let form = Form::post("/api/v1/login", "Log in")
        .with(Field::new("user", "User", Input::UserName).required())
        .with(Field::new("password", "Password", Input::Password).required())
        .then(Then::Go(next.map_or("/".to_owned(), |(_, next)| next.into_owned())));
    let advice = prose(
        "No login yet? In the project's folder on the server, run `landfall users add NAME \
         --role admin`",
    );
    let section = Section::new("login", "Log in")
        .with(form.block())
        .with(Block::Text(Span::Below(advice).into()));
    Page { title: "Log in".to_owned(), ..Page::default() }.with(section)
}

/// Rejects `//host` and `/\host`, even with tabs inside, which browsers treat as another site.
fn is_local(next: &str) -> bool {
    next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\{}".contains(&byte))
}

fn page(request: &PageRequest, title: &str) -> Page {
    let all =
        [("Tokens", "/access/tokens"), ("Users", "/access/users"), ("Audit log", "/access/audit")];
    let subtitle =
        format!("You are {}: {}.", request.identity.name, request.identity.roles.join(", "));
    let siblings = if request.has(&Role::Admin) { request.siblings(&all) } else { Vec::new() };
    Page { siblings, subtitle: subtitle.into(), ..Page::new(Tab::Access, title) }
}

pub async fn tokens(request: PageRequest) -> Result<Page> {
    let (tokens, pager) = request.paged(list_tokens(&request, request.paging()).await?);
    let rows = tokens.into_iter().map(|token| {
        let revoke = Form::delete(path!("/api/v1/tokens/{}", token.id), "Revoke")
            .dangerous()
            .explain("Clients that use this token stop working at once.")
            .in_dialog("Revoke", format!("Revoke {}", token.name));
        [
            Line::from(token.name).below(token.id),
            state(&token.state).into(),
            token.user.map_or(muted("a service"), Line::from),
            token.roles.join(", ").into(),
            token.expires_at.map_or(muted("never"), |at| request.clock.format_text(&at)),
            token.last_used_at.map_or(muted("never"), |at| request.clock.format_text(&at)),
            (token.state == "active").then_some(revoke).into(),
        ]
    });
    let advice = "No tokens yet. Create one for a script, for Prometheus or for the command line.";
    let headings = ["Token", "State", "Acts for", "Roles", "Expires", "Last used", ""];
    let table = Block::table_or(headings, rows, advice);
    let create = Form::post("/api/v1/tokens", "Make the token")
        .explain("It acts for you, and never has more roles than you do.")
        .with(Field::text("name", "What it is for").hint("Such as prometheus").required())
        .with(Field::text("expires_in", "Expires in").value("90d").hint("Such as 30d, or never"))
        .with(Field::new("roles", "Roles", Input::Lines).value("viewer").hint(ROLES).required())
        .then(Then::Reveal)
        .in_dialog("New token", "New token");
    let actions =
        spans![create.primary(), password(&request, &request.identity.name, "Change my password")];
    Ok(Page { actions, ..page(&request, "Tokens") }
        .with(Section::new("tokens", "API tokens").with(table).with(pager)))
}

fn password(request: &PageRequest, user: &str, button: &'static str) -> Action {
    let current = Field::new("current_password", "Current password", Input::Password).required();
    let then =
        if user == request.identity.name { Then::Go("/login".to_owned()) } else { Then::Refresh };
    Form::new("PUT", path!("/api/v1/users/{}/password", user), "Change the password")
        .explain("It ends the user's sessions. Their tokens stay.")
        .with((!request.has(&Role::Admin)).then_some(current))
        .with(new_password())
        .then(then)
        .in_dialog(button, format!("A new password for {user}"))
}

fn new_password() -> Field {
    Field::new("password", "New password", Input::NewPassword)
        .hint("At least 10 characters")
        .required()
}

pub async fn users(request: PageRequest) -> Result<Page> {
    let paging = request.paging();
    let (users, pager) = request.paged(checked!(request, "users", list_users(paging)).await?);
    let roles =
        |held: &str| Field::new("roles", "Roles", Input::Lines).value(held).hint(ROLES).required();
    let rows = users.into_iter().map(|user| {
        let change = Form::new("PUT", path!("/api/v1/users/{}/roles", user.name), "Save")
            .with(roles(&user.roles.join("\n")));
        let remove = Form::delete(path!("/api/v1/users/{}", user.name), "Remove").dangerous();
        let actions = spans![
            change.in_dialog("Roles", format!("The roles of {}", user.name)),
            password(&request, &user.name, "Password"),
            remove
                .explain("Their sessions and tokens end too.")
                .in_dialog("Remove", format!("Remove {}", user.name)),
        ];
        [
            user.name.into(),
            user.roles.join(", ").into(),
            request.clock.format_text(&user.created_at),
            user.created_by.into(),
            actions,
        ]
    });
    let headings = ["User", "Roles", "Added", "By", ""];
    let table = Block::table_or(headings, rows, "No users yet.");
    let add = Form::post("/api/v1/users", "Add the user")
        .with(Field::text("name", "Name").required())
        .with(new_password())
        .with(roles("viewer"))
        .in_dialog("New user", "New user");
    Ok(Page { actions: add.primary().into(), ..page(&request, "Users") }
        .with(Section::new("users", "By name").with(table).with(pager)))
}

pub async fn audit(request: PageRequest) -> Result<Page> {
    let (query, paging) = (request.filter(&["actor", "refused"])?, request.paging());
    let (entries, pager) =
        request.paged(checked!(request, "audit", list_audit(query, paging)).await?);
    let rows = entries.into_iter().map(|entry| {
        let outcome = match entry.status {
            Some(..400) if entry.is_preview => Tone::Idle.badge("Preview"),
            Some(..400) => Tone::Good.badge("Done"),
            Some(status) => Tone::Bad.badge(format!("Refused, {status}")),
            None => Tone::Idle.badge("Unknown"),
        };
        let origin = match entry.token {
            Some(token) => format!("token {token}, from {}", entry.address),
            None => entry.address,
        };
        let request_body = entry.request.filter(|body| body != "{}").map(code);
        [
            Line::from(text::capitalize(&entry.action.replace('_', " "))).below(entry.path),
            entry.actor.map_or(muted("unknown"), Line::from).below(origin),
            request.clock.format_text(&entry.at),
            outcome.into(),
            Line::joined([Line::from(entry.detail), request_body.into()], " "),
        ]
    });
    let outcomes = [("", "Any"), ("false", "Done"), ("true", "Refused")];
    let filter = [Field::text("actor", "Who"), Field::choice("refused", "Outcome", outcomes)];
    let headings = ["What", "Who", "When", "Outcome", "Detail"];
    let table = Block::table_or(headings, rows, "No entry matches. Change the filter.");
    Ok(page(&request, "Audit log")
        .with(Section::filter(filter.map(|field| request.filled(field))))
        .with(Section::new("audit", "Changes and refusals, newest first").with(table).with(pager)))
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
