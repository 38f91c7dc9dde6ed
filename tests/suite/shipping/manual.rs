//! The manual's policies load, and its links lead somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex_lite::Regex;
use weir::compat::{FormatSettings, Policy};

use super::{ROOT, documents, read, schema};

/// The path of every page of the manual.
fn pages() -> Vec<PathBuf> {
    let root = Path::new(ROOT);
    let folders = ["", "docs/guides", "docs/reference"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let paths = files.map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn every_policy_in_the_manual_loads_and_fits_the_schema() {
    let mut loaded = 0;
    for path in pages() {
        let page = read(&path);
        for (_, yaml) in blocks(&page).filter(|&(language, _)| language == "yaml") {
            let first = documents(yaml).remove(0);
            if !first.as_object().is_some_and(|it| it.keys().any(|it| schema::is_a_policy_key(it)))
            {
                continue;
            }
            // An excerpt may leave out the domain, and nothing else that it needs.
            let domain = if first.get("domain").is_some() { "" } else { "domain: api" };
            let policy = format!("{domain}\n{}", itertools::join(dedented(yaml), "\n"));
            Policy::parse(&path, &policy, &FormatSettings::default())
                .unwrap_or_else(|problems| panic!("{problems}\nin this block:\n{policy}"));
            for native in documents(&policy).iter().filter(|it| it.get("descriptors").is_none()) {
                schema::validate(native).unwrap_or_else(|said| panic!("{path:?}: {said}"));
            }
            loaded += 1;
        }
    }
    assert!(loaded >= 3, "only {loaded} policies were found");
}

/// A block in a list is indented.
fn dedented(block: &str) -> impl Iterator<Item = &str> {
    let indent = &block[..block.len() - block.trim_start_matches(' ').len()];
    block.lines().map(move |line| line.strip_prefix(indent).unwrap_or(line))
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let mut checked = 0;
    for path in pages() {
        for found in link.captures_iter(&read(&path)) {
            let file = &found[1];
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?} links to {file}");
            if let Some(anchor) = found.get(2).map(|anchor| anchor.as_str()) {
                let has_heading = anchors(&read(&target)).any(|heading| heading == anchor);
                assert!(has_heading, "{path:?} links to {file}#{anchor}");
            }
            checked += 1;
        }
    }
    assert!(checked >= 100, "only {checked} links were found");
}

/// The anchor that GitHub gives each heading of a page.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    page.lines().filter(|line| line.starts_with('#')).map(|line| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    })
}
