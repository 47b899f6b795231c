//! Checks the README and docs/: commands parse, YAML is valid, and links resolve.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser as _;
use clap::error::ErrorKind;
use landfall_project::{Project, Severity, project_schema, workflow_schema};

use crate::Arguments;

/// Errors that an excerpt may have only because the rest of its project is omitted.
const IGNORED_ERRORS: [&str; 8] = [
    "no task writes",
    "no connection named",
    "no pool named",
    "no task named",
    "no workflow named",
    "no receiver",
    "no calendar named",
    "no file",
];

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension() == Some("md".as_ref()));
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    paths.chain([root.join("README.md")]).map(read).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn parse(line: &str) -> Option<Result<Arguments, clap::Error>> {
    let line = line.split(" # ").next()?.trim_end();
    let spaced = format!(" {line}").replace("$(", " ");
    let (_, rest) = spaced.split_once(" landfall ").filter(|(before, _)| !before.contains("--"))?;
    let words = shlex::split(rest.trim_end_matches(')')).unwrap_or_else(|| panic!("{line}"));
    let own = words.into_iter().take_while(|word| !["|", ">", "&", "&&"].contains(&word.as_str()));
    Some(Arguments::try_parse_from(["landfall".to_owned()].into_iter().chain(own)))
}

#[test]
fn every_command_parses() {
    let (mut count, mut problems) = (0, Vec::new());
    for (path, page) in pages() {
        let scripts = blocks(&page, "sh").collect::<String>().replace("\\\n", "");
        let prompted = page.lines().filter_map(|line| line.trim_start().strip_prefix("$ "));
        let whole = scripts.lines().chain(prompted).map(|line| (line, true));
        // Commands in prose may omit arguments or use placeholders.
        let prose = prose(&page).replace('\n', " ");
        let named =
            prose.split('`').skip(1).step_by(2).filter(|code| code.starts_with("landfall "));
        let named = named.map(|line| (line.split('[').next().unwrap(), false));
        for (line, is_whole) in whole.chain(named) {
            let Some(parsed) = parse(line) else { continue };
            count += 1;
            let Err(error) = parsed else { continue };
            let is_wrong = match error.kind() {
                ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => false,
                ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand => true,
                // The variable may stand in for an option.
                ErrorKind::MissingRequiredArgument if scripts.contains("export LANDFALL_") => false,
                _ => is_whole,
            };
            problems.extend(is_wrong.then(|| format!("{}: {line}\n{error}", path.display())));
        }
    }
    assert!(count > 100 && problems.is_empty(), "{count} commands\n{}", problems.join("\n"));
}

/// Returns the path and text of the file that an excerpt belongs in, judging by its first key.
fn file_of(excerpt: &str) -> (&'static str, String) {
    let first = excerpt.lines().find(|line| !line.starts_with('#')).unwrap_or("tasks");
    let key = first.split(':').next().unwrap();
    let under = |keys: &str| {
        format!(
            "{keys}\n{}",
            excerpt.lines().map(|line| format!("      {line}\n")).collect::<String>()
        )
    };
    let has = |schema: serde_json::Value| schema["properties"].get(key).is_some();
    match () {
        () if key == "    workflows" => ("landfall.yaml", format!("sources:\n  it:\n{excerpt}")),
        () if key == "http" => ("landfall.yaml", under("owners:\n  trade:")),
        () if has(workflow_schema()) && !excerpt.starts_with("# landfall.yaml") => {
            let tasks =
                if excerpt.contains("tasks:") { "" } else { "tasks: {one: {shell: 'true'}}" };
            ("workflows/orders.yaml", format!("{excerpt}{tasks}"))
        }
        () if has(project_schema()) => ("landfall.yaml", excerpt.to_owned()),
        () => ("workflows/orders.yaml", under("tasks:")),
    }
}

#[test]
fn every_piece_of_yaml_is_valid() {
    let (mut count, mut problems) = (0, Vec::new());
    for (path, page) in pages() {
        // The file of `--sso` is no part of a project.
        for excerpt in blocks(&page, "yaml").filter(|text| !text.contains("/sso.yaml\n")) {
            let (folder, (file, text)) = (tempfile::tempdir().unwrap(), file_of(excerpt));
            fs::create_dir(folder.path().join("workflows")).unwrap();
            fs::write(folder.path().join("landfall.yaml"), "").unwrap();
            fs::write(folder.path().join(file), text).unwrap();
            count += 1;
            let found = Project::load(folder.path()).err().into_iter().flat_map(|all| all.0);
            let errors = found.filter(|diagnostic| diagnostic.severity == Severity::Error);
            let own = errors.filter(|diagnostic| {
                !IGNORED_ERRORS.iter().any(|text| diagnostic.message.contains(text))
            });
            problems.extend(
                own.map(|diagnostic| format!("{}:\n{excerpt}{diagnostic}", path.display())),
            );
        }
    }
    assert!(count > 20 && problems.is_empty(), "{count} excerpts\n{}", problems.join("\n\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |character: char| character.is_alphanumeric() || " -_".contains(character);
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(|character| !kept(character), "")
            .replace(' ', "-")
    };
    let mut problems = Vec::new();
    for (path, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading =
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || has_heading) {
                problems.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
