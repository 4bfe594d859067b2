//! The manual: its links, and its tutorial run from the page.

use std::fs;
use std::path::{Path, PathBuf};

use usher_testkit::Signal;

use crate::harness::{Fleet, Output};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The Markdown files in a folder and below it, by their paths from the root.
fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(Path::new(ROOT).join(folder)).unwrap() {
        let entry = entry.unwrap();
        let path = folder.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
    pages
}

/// What GitHub calls a heading in a link.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (manual, examples) = (pages_in(Path::new("docs")), pages_in(Path::new("examples")));
    assert!(manual.contains(&PathBuf::from("docs/guide/tutorial.md")), "{manual:?}");
    assert!(examples.contains(&PathBuf::from("examples/shop/README.md")), "{examples:?}");
    let readme = prose(&Path::new(ROOT).join("README.md"));
    for page in &manual {
        let link = format!("]({})", page.display());
        assert!(readme.contains(&link), "the README has no {link}");
    }

    let others = ["README.md", "CHANGELOG.md"].map(PathBuf::from);
    for page in manual.iter().chain(&examples).chain(&others) {
        let page = Path::new(ROOT).join(page);
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_section = |line: &str| line.starts_with('#') && anchor(line) == section;
            assert!(
                target.exists() && (section.is_empty() || prose(&target).lines().any(is_section)),
                "{}: {link} leads nowhere",
                page.display()
            );
        }
    }
}

#[test]
fn every_file_that_the_architecture_names_exists() {
    let text = prose(&Path::new(ROOT).join("docs/architecture.md"));
    let paths: Vec<_> = text.split('`').skip(1).step_by(2).filter(|it| it.contains('/')).collect();
    assert!(paths.contains(&"routers/src/frame.rs"), "{paths:?}");
    for path in paths {
        assert!(Path::new(ROOT).join(path).exists(), "there is no {path}");
    }
}

#[test]
fn the_tutorial_does_what_it_says() {
    let fleet = Fleet::empty();
    let front = usher_testkit::address().to_string();
    let page = include_str!("../../docs/guide/tutorial.md").replace("127.0.0.1:8080", &front);

    let (mut up, mut said, mut loads) = (None, String::new(), Vec::new());
    for block in page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()) {
        if block.starts_with("usher up") {
            let process = fleet.spawn(&block.split_whitespace().skip(1).collect::<Vec<_>>());
            process.wait_for_log("shop is up");
            up = Some(process);
        } else {
            let stated = block.split_once("# exit status ");
            let code = stated.map_or(0, |(_, code)| code.trim().parse().unwrap());
            let output = Output::of(fleet.program("bash").args(["-ec", block]));
            said += &output.expect_code(code).text();
            loads.extend(block.contains("sh load ").then(|| fleet.read("codes")));
        }
    }

    let mut rest = said.as_str();
    let second = "\nWelcome to shop 2";
    for text in [
        "deadlock",
        "Welcome to shop 1",
        "clean",
        second,
        "is withdrawn",
        "| Oops to shop 4",
        second,
    ] {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in turn in {said}")).1;
    }
    let tally = |codes: &String| {
        [codes.lines().count(), codes.matches("200").count(), codes.matches("500").count()]
    };
    let loads: Vec<_> = loads.iter().map(tally).collect();
    let [[sent, good, _], [then_sent, then_good, bad]] = loads[..] else { panic!("{loads:?}") };
    assert!(sent >= 2000 && good == sent, "{loads:?}");
    assert!(
        then_sent >= 2000 && then_good + bad == then_sent && (1..then_good).contains(&bad),
        "{loads:?}"
    );
    let up = up.unwrap();
    up.signal(Signal::INT);
    assert!(up.wait().success());
}
