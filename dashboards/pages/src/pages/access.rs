//! Tokens, users and the audit log.

use landfall_app::Result;
use landfall_app::access::Role;
use landfall_app::use_cases::audit::list_audit;
use landfall_app::use_cases::tokens::list_tokens;
use landfall_app::use_cases::users::{list_groups, list_users};
use landfall_web::{
    Action, Block, Field, Form, Input, Line, Page, Section, Tab, Then, Tone, message, spans,
};

use crate::page_request::PageRequest;
use crate::text::{self, code, muted, prose, state};

fn roles_hint() -> &'static str {
    t!("One on each line: viewer, operator, operator:OWNER, publisher, publisher:OWNER or admin")
}

fn page(request: &PageRequest, title: &str) -> Page {
    let all = [
        (t!("Tokens"), "/access/tokens"),
        (t!("Users"), "/access/users"),
        (t!("Audit log"), "/access/audit"),
    ];
    let subtitle = t!(
        "You are {name}: {roles}.",
        name = request.identity.name,
        roles = request.identity.roles.join(", ")
    );
    let siblings = if request.has(&Role::Admin) { request.siblings(&all) } else { Vec::new() };
    Page { siblings, subtitle: subtitle.into(), ..Page::new(Tab::Access, title) }
}

pub async fn tokens(request: PageRequest) -> Result<Page> {
    let (tokens, pager) = request.paged(list_tokens(&request, request.paging()).await?);
    let rows = tokens.into_iter().map(|token| {
        let revoke = Form::delete(path!("/api/v1/tokens/{}", token.id), t!("Revoke"))
            .dangerous()
            .explain(t!("Clients that use this token stop working at once."))
            .in_dialog(t!("Revoke"), t!("Revoke {name}", name = token.name));
        [
            Line::from(token.name).below(token.id),
            state(&token.state).into(),
            token.user.map_or(muted(t!("a service")), Line::from),
            roles_cell(&token.roles, &token.unknown_owners),
            token.expires_at.map_or(muted(t!("expiry|never")), |at| request.clock.format_text(&at)),
            token
                .last_used_at
                .map_or(muted(t!("last use|never")), |at| request.clock.format_text(&at)),
            matches!(&*token.state, "active" | "suspended").then_some(revoke).into(),
        ]
    });
    let advice =
        t!("No tokens yet. Create one for a script, for Prometheus or for the command line.");
    let headings =
        [t!("Token"), t!("State"), t!("Acts for"), t!("Roles"), t!("Expires"), t!("Last used"), ""];
    let table = Block::table_or(headings, rows, advice);
    let create = Form::post("/api/v1/tokens", t!("Make the token"))
        .explain(t!("It acts for you, and never has more roles than you do."))
        .with(Field::text("name", t!("What it is for")).hint(t!("Such as prometheus")).required())
        .with(
            Field::text("expires_in", t!("Expires in"))
                .value("90d")
                .hint(t!("Such as 30d, or never")),
        )
        .with(
            Field::new("roles", t!("Roles"), Input::Lines)
                .value("viewer")
                .hint(roles_hint())
                .required(),
        )
        .then(Then::Reveal)
        .in_dialog(t!("New token"), t!("New token"));
    let change = password(&request, &request.identity.name, t!("Change my password"));
    let actions = spans![create.primary(), request.identity.provider.is_none().then_some(change)];
    Ok(Page { actions, ..page(&request, t!("Tokens")) }
        .with(Section::new("tokens", t!("API tokens")).with(table).with(pager)))
}

fn roles_cell(roles: &[String], unknown_owners: &[String]) -> Line {
    unknown_owners.iter().fold(roles.join(", ").into(), |line: Line, owner| {
        line.below(Tone::Warning.badge(t!("No such owner: {owner}", owner)))
    })
}

fn origin(provider: Option<&str>) -> Line {
    provider.map_or(t!("Local").to_owned(), str::to_uppercase).into()
}

fn password(request: &PageRequest, user: &str, button: &'static str) -> Action {
    let current =
        Field::new("current_password", t!("Current password"), Input::Password).required();
    let then =
        if user == request.identity.name { Then::Go("/login".to_owned()) } else { Then::Refresh };
    Form::new("PUT", path!("/api/v1/users/{}/password", user), t!("Change the password"))
        .explain(t!("It ends the user's sessions. Their tokens stay."))
        .with((!request.has(&Role::Admin)).then_some(current))
        .with(new_password())
        .then(then)
        .in_dialog(button, t!("A new password for {user}", user))
}

fn new_password() -> Field {
    Field::new("password", t!("New password"), Input::NewPassword)
        .hint(t!("At least 10 characters"))
        .required()
}

pub async fn users(request: PageRequest) -> Result<Page> {
    let paging = request.paging();
    let (users, pager) = request.paged(checked!(request, "users", list_users(paging)).await?);
    let roles = |held: &str| {
        Field::new("roles", t!("Roles"), Input::Lines).value(held).hint(roles_hint()).required()
    };
    let rows = users.into_iter().map(|user| {
        let change = Form::new("PUT", path!("/api/v1/users/{}/roles", user.name), t!("Save"))
            .with(roles(&user.roles.join("\n")));
        let remove = Form::delete(path!("/api/v1/users/{}", user.name), t!("Remove")).dangerous();
        let is_local = user.provider.is_none();
        let consequence = match is_local {
            true => t!("Their sessions and tokens end too."),
            false => t!("Their sessions and tokens end, but they can log in again while they are in a group that has a role."),
        };
        let lapse = user.is_suspended.then(|| Tone::Warning.badge(t!("Suspended")));
        let actions = spans![
            is_local.then(|| change.in_dialog(t!("Roles"), t!("The roles of {name}", name = user.name))),
            is_local.then(|| password(&request, &user.name, t!("Password"))),
            remove
                .explain(consequence)
                .in_dialog(t!("Remove"), t!("Remove {name}", name = user.name))
        ];
        [
            user.name.into(),
            Line::joined([origin(user.provider.as_deref()), lapse.into()], " "),
            roles_cell(&user.roles, &user.unknown_owners),
            request.clock.format_text(&user.created_at),
            user.created_by.into(),
            actions,
        ]
    });
    let headings = [t!("User"), t!("Comes from"), t!("Roles"), t!("Added"), t!("By"), ""];
    let table = Block::table_or(headings, rows, t!("No users yet."));
    let groups = checked!(request, "groups", list_groups()).await?.items;
    let groups = (!groups.is_empty()).then(|| {
        let rows = groups.into_iter().map(|group| {
            let roles = roles_cell(&group.roles, &group.unknown_owners);
            [group.name.into(), origin(Some(&group.provider)), roles]
        });
        Section::new("groups", t!("Groups that have roles"))
            .note(prose(t!("They are set in the file of `landfall serve --sso`.")))
            .with(Block::table([t!("Group"), t!("Comes from"), t!("Roles")], rows))
    });
    let add = Form::post("/api/v1/users", t!("Add the user"))
        .with(Field::text("name", t!("Name")).required())
        .with(new_password())
        .with(roles("viewer"))
        .in_dialog(t!("New user"), t!("New user"));
    Ok(Page { actions: add.primary().into(), ..page(&request, t!("Users")) }
        .with(Section::new("users", t!("By name")).with(table).with(pager))
        .with(groups))
}

pub async fn audit(request: PageRequest) -> Result<Page> {
    let (query, paging) = (request.filter(&["search", "actor", "refused"])?, request.paging());
    let (entries, pager) =
        request.paged(checked!(request, "audit", list_audit(query, paging)).await?);
    let rows = entries.into_iter().map(|entry| {
        let outcome = match entry.status {
            Some(..400) if entry.is_preview => Tone::Idle.badge(t!("Preview")),
            Some(..400) => Tone::Good.badge(t!("Done")),
            Some(status) => Tone::Bad.badge(t!("Refused, {status}", status)),
            None => Tone::Idle.badge(t!("Unknown")),
        };
        let origin = match entry.token {
            Some(token) => t!("token {token}, from {address}", token, address = entry.address),
            None => entry.address,
        };
        let request_body = entry.request.filter(|body| body != "{}").map(code);
        [
            Line::from(text::name(&entry.action)).below(entry.path),
            entry.actor.map_or(muted(t!("unknown")), Line::from).below(origin),
            request.clock.format_text(&entry.at),
            outcome.into(),
            Line::joined(
                [Line::from(entry.detail.as_deref().map(message)), request_body.into()],
                " ",
            ),
        ]
    });
    let outcomes = [("", t!("Any")), ("false", t!("Done")), ("true", t!("Refused"))];
    let filter = [
        Field::text("search", t!("Who or what")),
        Field::choice("refused", t!("Outcome"), outcomes),
    ];
    let actor = request.filled_if_set(Field::text("actor", t!("Only this user")));
    let headings = [t!("What"), t!("Who"), t!("When"), t!("Outcome"), t!("Detail")];
    let table = Block::table_or(headings, rows, t!("No entry matches. Change the filter."));
    Ok(page(&request, t!("Audit log"))
        .with(Section::filter(filter.map(|field| request.filled(field)).into_iter().chain(actor)))
        .with(
            Section::new("audit", t!("Changes and refusals, newest first")).with(table).with(pager),
        ))
}
