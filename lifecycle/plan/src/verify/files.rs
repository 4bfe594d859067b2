//! The paths in `$USHER_FILES` that a step's commands name, against its `files`.

use usher_model::spec::Step;

use crate::diagnostic::Problem;
use crate::read::places::StepPlaces;
use crate::report::{Finding, Report, quote};

pub(super) fn check(step: &Step, places: &StepPlaces, report: &Report) {
    let names: Vec<String> = step.files.keys().map(ToString::to_string).collect();
    for snippet in places.snippets.iter().filter(|_| !names.is_empty()) {
        let paths = ["$USHER_FILES/", "${USHER_FILES}/"].into_iter();
        let mut paths =
            paths.flat_map(|folder| snippet.text.split(folder).skip(1)).map(plain_start);
        // What follows may be a pattern or a variable, so the start of a name is enough.
        let is_known = |path: &&str| names.iter().any(|name| name.starts_with(path));
        if let Some(path) = paths.find(|path| !path.starts_with('.') && !is_known(path)) {
            let help = report.suggest(path, names.iter().map(String::as_str));
            let message = format!("{} is not among this step's `files`", quote(path));
            let finding = Finding::warning(Problem::BadValue, message).at(snippet.span);
            report.add(finding.help(help.unwrap_or("nothing else is in that folder".to_owned())));
        }
    }
}

fn plain_start(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c)).next().unwrap_or_default()
}
