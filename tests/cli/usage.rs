//! What every command has in common.

use std::process::Command;

use crate::sandbox::{Ran, Sandbox};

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

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("script", sandbox.output(&["completions", "bash"]));
    let complete = |words: &str| {
        let script = format!(
            r#"source ./script; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _landfall landfall "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Ran::of(Command::new("bash").args(["-c", &script]).current_dir(sandbox.path(""))).stdout
    };
    assert_eq!(complete("landfall fore"), "forecast\n");
    assert_eq!(complete("landfall forecast --hor"), "--horizon\n");
}
