//! Runs the commands of docs/tutorial.md, and compares what they print with what it shows.

use std::path::Path;
use std::process::Command;

use landfall_testing::eventually;

use crate::sandbox::{Ran, Sandbox};
use crate::service::process::Server;

#[tokio::test]
async fn the_tutorial_leads_to_a_forecast_and_an_alert() {
    let sandbox = Sandbox::with(&[]);
    let programs = Path::new(env!("CARGO_BIN_EXE_landfall")).parent().unwrap();
    let shell = |script: &str| {
        let mut command = Command::new("bash");
        let folder = if script.contains("landfall init") { "" } else { "shop" };
        command.args(["-ec", script]).current_dir(sandbox.path(folder));
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command
    };
    let fenced = include_str!("../../docs/tutorial.md").split("```").skip(1).step_by(2);
    let mut blocks = fenced.map(|block| block.split_once('\n').unwrap()).peekable();
    let (mut server, mut compared) = (None, 0);
    while let Some((_, script)) = blocks.next() {
        if script == "landfall serve\n" {
            let started = Server::spawn(shell("exec landfall serve --listen 127.0.0.1:0"));
            server.insert(started).wait_for_log("listening on").await;
        } else if let Some((_, shown)) = blocks.next_if(|(language, _)| *language == "text") {
            let prints =
                async || has_lines(&Ran::of(&mut shell(script)).stdout, shown).then_some(());
            eventually(&format!("`{script}` to print\n{shown}"), prints).await;
            compared += 1;
        } else {
            let ran = Ran::of(&mut shell(script));
            assert_eq!(ran.status, 0, "{script}{}", ran.stderr);
        }
    }
    assert!(server.is_some() && compared >= 5);
}

#[test]
fn the_chinese_tutorial_has_the_same_commands_and_output() {
    let fenced = |page: &'static str| Vec::from_iter(page.split("```").skip(1).step_by(2));
    let chinese = fenced(include_str!("../../docs/tutorial.zh.md"));
    assert_eq!(chinese, fenced(include_str!("../../docs/tutorial.md")));
}

/// Whether each line shown has its words on one printed line. Times, dates and ids may differ.
fn has_lines(printed: &str, shown: &str) -> bool {
    let is_fixed =
        |word: &&str| *word != "Jan" && !word.contains(|letter: char| letter.is_numeric());
    shown.lines().all(|wanted| {
        let words = || wanted.split_whitespace().filter(is_fixed);
        printed.lines().any(|line| words().all(|word| line.contains(word)))
    })
}
