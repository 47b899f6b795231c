//! Checks that the Chinese catalogue keeps up with the English in the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn translations(file: &str) -> BTreeMap<String, String> {
    serde_json::from_str(&fs::read_to_string(Path::new(ROOT).join(file)).unwrap()).unwrap()
}

/// The files with these extensions, without comments, unit tests or line breaks within strings.
fn source(folders: &[&str], extensions: &[&str]) -> String {
    let files = folders.iter().flat_map(|folder| ignore::Walk::new(Path::new(ROOT).join(folder)));
    let files = files.map(|entry| entry.unwrap().into_path());
    let files =
        files.filter(|path| extensions.iter().any(|end| path.extension() == Some(end.as_ref())));
    let files =
        files.filter(|path| !path.strip_prefix(ROOT).unwrap().iter().any(|part| part == "tests"));
    let left_out = Regex::new(r"(?m)^\s*//.*$|\\\n\s*|(?s)\nmod tests \{.*").unwrap();
    files
        .map(|path| left_out.replace_all(&fs::read_to_string(path).unwrap(), "").into_owned())
        .collect()
}

fn assert_translates_exactly(file: &str, source: &str) {
    let call = Regex::new(r#"\b(t!|t_line!|count!|t)\(\s*("(?:[^"\\]|\\.)*")"#).unwrap();
    let used = BTreeSet::from_iter(call.captures_iter(source).map(|found| {
        let text: String = serde_json::from_str(&found[2]).unwrap();
        if &found[1] == "count!" { format!("{{count}} {text}") } else { text }
    }));
    let all = translations(file);
    let missing = Vec::from_iter(used.iter().filter(|english| !all.contains_key(*english)));
    let unused = Vec::from_iter(all.keys().filter(|english| !used.contains(*english)));
    assert!(
        missing.is_empty() && unused.is_empty(),
        "{file} lacks {missing:#?}\nand has {unused:#?}"
    );
    for (english, chinese) in &all {
        assert_eq!(placeholders(english), placeholders(chinese), "{english}");
    }
}

fn placeholders(text: &str) -> BTreeSet<&str> {
    let all = text.split('{').skip(1).filter_map(|part| part.split(['}', ':']).next());
    all.collect()
}

#[test]
fn every_text_of_the_pages_is_translated() {
    let source = source(&["dashboards/pages", "dashboards/web"], &["rs", "html"]);
    assert_translates_exactly("dashboards/web/locales/zh/pages.json", &source);
}

#[test]
fn every_text_of_the_scripts_is_translated() {
    let source = source(&["dashboards/web/assets"], &["js"]);
    assert_translates_exactly("dashboards/web/locales/zh/scripts.json", &source);
}

/// A reworded message would no longer match its pattern, and would be shown in English.
#[test]
fn the_words_of_every_pattern_are_still_in_the_source() {
    let source = source(&["base", "tasks", "scheduler", "predictor", "server", "src"], &["rs"]);
    let separator = Regex::new(r"\{\w+\}|[`;]").unwrap();
    let mut gone = Vec::new();
    for (english, chinese) in translations("alerting/locales/zh/messages.json") {
        assert!(placeholders(&chinese).is_subset(&placeholders(&english)), "{english}");
        let mut phrases = separator.split(&english).map(str::trim);
        gone.extend(phrases.find(|phrase| !source.contains(phrase)).map(str::to_owned));
    }
    assert!(gone.is_empty(), "{gone:#?}");
}
