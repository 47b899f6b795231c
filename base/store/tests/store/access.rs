//! Users, tokens, failed logins and the audit log.

use landfall_model::time::Moment;
use landfall_store::*;

use crate::fixture::Fixture;

on_both!(
    a_name_has_one_user,
    a_new_password_ends_sessions_and_removal_ends_tokens,
    failed_logins_are_found_by_name_or_address,
    an_audit_entry_is_closed_once_and_found_by_its_fields,
    retention_leaves_what_is_live_or_recent,
);

fn user(name: &str) -> User {
    let roles = vec!["operator:trade".into()];
    User::local(name.into(), "first".into(), roles, Moment(1), "local".into())
}

fn token(id: &str, kind: TokenKind, user: Option<&str>) -> Token {
    Token {
        id: id.into(),
        digest: digest(id.as_bytes()),
        kind,
        name: "deploy".into(),
        user_name: user.map(Into::into),
        roles: vec!["viewer".into()],
        created_at: Moment(1),
        created_by: "local".into(),
        expires_at: None,
        revoked_at: None,
        last_used_at: None,
    }
}

fn entry(at: i64, actor: Option<&str>) -> AuditEntry {
    AuditEntry {
        id: AuditKey::default(),
        at: Moment(at),
        actor: actor.map(Into::into),
        token: None,
        address: "127.0.0.1".into(),
        action: "pause_workflow".into(),
        path: "/api/v1/workflows/orders/pause".into(),
        request: None,
        status: None,
        detail: None,
    }
}

async fn a_name_has_one_user(Fixture { store, folder: _kept, .. }: Fixture) {
    assert!(store.add_user(&user("bo")).await.unwrap());
    assert!(store.add_user(&user("al")).await.unwrap());
    assert!(!store.add_user(&User { roles: vec![], ..user("al") }).await.unwrap());
    assert_eq!(store.users(None, 1).await.unwrap(), [user("al")]);
    assert_eq!(store.users(Some("al"), 9).await.unwrap(), [user("bo")]);
    let change = async |name, roles: Option<&[String]>| {
        store.set_roles_or_remove(name, roles).await.unwrap()
    };
    assert_eq!(change("al", Some(&["admin".into()])).await, UserChange::Applied);
    assert_eq!(change("cy", Some(&[])).await, UserChange::NoSuchUser);
    assert_eq!(store.user("al").await.unwrap().unwrap().roles, ["admin"]);
}

async fn a_new_password_ends_sessions_and_removal_ends_tokens(fixture: Fixture) {
    let store = &fixture.store;
    store.add_user(&user("al")).await.unwrap();
    let own = token("a", TokenKind::Api, Some("al"));
    let service = token("b", TokenKind::Api, None);
    for token in [&own, &service, &token("c", TokenKind::Session, Some("al"))] {
        store.add_token(token).await.unwrap();
    }
    assert_eq!(store.tokens(Some("al"), None, 9).await.unwrap(), std::slice::from_ref(&own));
    assert!(store.set_password("al", "second").await.unwrap());
    assert_eq!(store.token("c").await.unwrap(), None);
    assert_eq!(store.token_with_digest(&own.digest).await.unwrap(), Some(own));
    let change = async |name, roles: Option<&[String]>| {
        store.set_roles_or_remove(name, roles).await.unwrap()
    };
    assert_eq!(change("al", Some(&["admin".into()])).await, UserChange::Applied);
    assert_eq!(change("al", None).await, UserChange::LastAdmin);
    store.add_user(&user("bo")).await.unwrap();
    assert_eq!(change("bo", Some(&["admin".into()])).await, UserChange::Applied);
    assert_eq!(change("al", None).await, UserChange::Applied);
    assert_eq!(store.tokens(None, None, 9).await.unwrap(), [service]);
    store.record_token_use("b", Moment(4)).await.unwrap();
    store.revoke_token("b", Moment(5)).await.unwrap();
    store.revoke_token("b", Moment(6)).await.unwrap();
    let revoked = store.token("b").await.unwrap().unwrap();
    assert_eq!((revoked.last_used_at, revoked.revoked_at), (Some(Moment(4)), Some(Moment(5))));
}

async fn failed_logins_are_found_by_name_or_address(fixture: Fixture) {
    let store = &fixture.store;
    for (name, address, at) in [("al", "x", 1), ("al", "y", 2), ("bo", "x", 3), ("bo", "y", 4)] {
        let (name_digest, address) = (name.into(), address.into());
        let failure = LoginFailure { name_digest, address, at: Moment(at) };
        store.add_login_failure(&failure).await.unwrap();
    }
    let times = async |since| -> Vec<i64> {
        let found = store.login_failures("al", "x", Moment(since)).await.unwrap();
        found.iter().map(|failure| failure.at.0).collect()
    };
    assert_eq!((times(0).await, times(1).await), (vec![3, 2, 1], vec![3, 2]));
    store.clear_login_failures("al", Some("y")).await.unwrap();
    assert_eq!(times(0).await, [3, 1]);
    store.clear_login_failures("bo", None).await.unwrap();
    assert_eq!(times(0).await, [1]);
}

async fn an_audit_entry_is_closed_once_and_found_by_its_fields(fixture: Fixture) {
    let store = &fixture.store;
    let first = store.add_audit_entry(&entry(1, Some("al"))).await.unwrap();
    let second = store.add_audit_entry(&entry(2, None)).await.unwrap();
    store.close_audit_entry(first, 403, Some("not an operator")).await.unwrap();
    store.close_audit_entry(first, 200, None).await.unwrap();
    let found = async |filter, before| -> Vec<AuditKey> {
        let entries = store.audit_entries(&filter, before, 9).await.unwrap();
        entries.iter().map(|entry| entry.id).collect()
    };
    let all = AuditFilter::default;
    assert_eq!(found(all(), None).await, [second, first]);
    assert_eq!(found(all(), Some(second)).await, [first]);
    assert_eq!(found(AuditFilter { refused: Some(true), ..all() }, None).await, [first]);
    assert_eq!(found(AuditFilter { refused: Some(false), ..all() }, None).await, [second]);
    assert_eq!(found(AuditFilter { actor: Some("al".into()), ..all() }, None).await, [first]);
    assert_eq!(found(AuditFilter { since: Some(Moment(2)), ..all() }, None).await, [second]);
    assert_eq!(found(AuditFilter { action: Some("login".into()), ..all() }, None).await, []);
}

async fn retention_leaves_what_is_live_or_recent(fixture: Fixture) {
    let store = &fixture.store;
    let tokens = [
        ("live", TokenKind::Api, None, true),
        ("lately expired", TokenKind::Api, Some(15), true),
        ("long expired", TokenKind::Api, Some(5), false),
        ("ended session", TokenKind::Session, Some(15), false),
        ("live session", TokenKind::Session, Some(25), true),
    ];
    for (id, kind, expiry, _) in tokens {
        let token = Token { expires_at: expiry.map(Moment), ..token(id, kind, None) };
        store.add_token(&token).await.unwrap();
    }
    store.add_audit_entry(&entry(5, None)).await.unwrap();
    let id = store.add_audit_entry(&entry(15, None)).await.unwrap();
    store.prune_access(Moment(10), Moment(20)).await.unwrap();
    for (id, _, _, stays) in tokens {
        assert_eq!(store.token(id).await.unwrap().is_some(), stays, "{id}");
    }
    let left = store.audit_entries(&AuditFilter::default(), None, 9).await.unwrap();
    assert_eq!(left, [AuditEntry { id, ..entry(15, None) }]);
}
