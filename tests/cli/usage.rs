//! What every command has in common.

use crate::sandbox::Sandbox;

#[test]
fn bad_usage_exits_with_2_and_prints_only_to_standard_error() {
    let ran = Sandbox::with(&[]).run(&["no-such-command"]);
    assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
    assert!(ran.stderr.contains("no-such-command"), "{}", ran.stderr);
}

#[test]
fn the_version_is_the_packages() {
    let version = Sandbox::with(&[]).output(&["--version"]);
    assert_eq!(version.trim(), concat!("landfall ", env!("CARGO_PKG_VERSION")));
}
