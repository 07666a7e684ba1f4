//! Names that no run here shows stay too. See docs/compatibility.md.

use std::fs;

const PROMISED: &str = include_str!("../../tests/compatibility/names.txt");

/// All the files that match, without their tests.
fn text_of(pattern: &str) -> String {
    let paths = glob::glob(&format!("{}/../{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let paths = paths.map(Result::unwrap).filter(|path| !path.ends_with("tests.rs"));
    let texts = paths.map(|path| fs::read_to_string(path).unwrap());
    texts.map(|text| text.split("\nmod tests {").next().unwrap().to_owned()).collect()
}

fn names_without(is_there: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let names = PROMISED.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    names.filter(|name| !is_there(name)).collect()
}

#[test]
fn the_source_has_each() {
    let source = text_of("crates/*/src/**/*.rs");
    let has = |name: &str| source.contains(&format!("\"{name}\""));
    assert_eq!(names_without(|name| has(name) || has(&format!("ctxperf_{name}"))), [""; 0]);
}

#[test]
fn the_manual_has_each() {
    let manual = text_of("docs/*.md");
    assert_eq!(names_without(|name| manual.contains(&format!("`{name}`"))), [""; 0]);
}
