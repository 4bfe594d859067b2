//! Finds and reads the files and folders that a step lists.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use usher_manifests::{OBJECTS, Object};

use super::{FILE_BYTES, SourceError, decode, kustomize};

/// Also ends a circle of symbolic links.
const FOLDER_DEPTH: usize = 16;
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(PartialEq, Eq, Hash)]
enum Found {
    File(PathBuf),
    /// A folder that has one. Its files are patches and parts, and mean something else by themselves.
    Kustomization(PathBuf),
}

pub(super) fn read(
    dir: &Path,
    paths: &[String],
    objects: &mut Vec<Object>,
) -> Result<(), SourceError> {
    let mut found = Vec::new();
    for path in paths {
        let (path, from) = (dir.join(path), found.len());
        find(&path, 0, &mut found)?;
        if found[from..].iter().filter(|it| matches!(it, Found::Kustomization(_))).count() > 1 {
            let problem = "it holds several kustomizations, perhaps a base and its overlays; \
                           list the folders of those to apply";
            return Err(SourceError::Folder { path, problem: problem.to_owned() });
        }
    }
    if found.is_empty() {
        return Err(SourceError::NoFiles(paths.join(", ")));
    }
    let (mut seen, mut unreadable) = (HashSet::new(), Ok(()));
    // A file may be named before its folder, to put it first.
    for entry in found.iter().filter(|entry| seen.insert(*entry)) {
        let outcome = match entry {
            Found::File(path) => parse(path, objects),
            Found::Kustomization(folder) => kustomize(folder, objects),
        };
        // One file that is only on the node does not hide a mistake in the next.
        match outcome {
            Err(error) if error.is_absence() => unreadable = unreadable.and(Err(error)),
            outcome => outcome?,
        }
    }
    unreadable
}

fn find(path: &Path, depth: usize, found: &mut Vec<Found>) -> Result<(), SourceError> {
    let refuse = |problem: String| Err(SourceError::Folder { path: path.to_owned(), problem });
    if found.len() > OBJECTS {
        return refuse(format!("one step takes at most {OBJECTS} files; split them among several"));
    }
    if !path.is_dir() {
        let manifest = path.extension().is_some_and(|it| {
            ["yaml", "yml", "json"].iter().any(|ours| it.eq_ignore_ascii_case(ours))
        });
        let is_kustomization =
            KUSTOMIZATIONS.iter().any(|name| path.ends_with(name)) && path.is_file();
        match path.parent().filter(|_| is_kustomization) {
            Some(folder) => found.push(Found::Kustomization(folder.to_owned())),
            None => found.extend((manifest || depth == 0).then(|| Found::File(path.to_owned()))),
        }
        return Ok(());
    }
    if KUSTOMIZATIONS.iter().any(|name| path.join(name).is_file()) {
        found.push(Found::Kustomization(path.to_owned()));
        return Ok(());
    }
    if path.join("Chart.yaml").is_file() {
        return refuse("this is a Helm chart; give it as `helm: {chart: ...}`".to_owned());
    }
    if depth == FOLDER_DEPTH {
        return refuse("folders are nested too deeply; look for a link that leads back".to_owned());
    }
    let entries: io::Result<Vec<_>> = fs::read_dir(path).and_then(Iterator::collect);
    let entries =
        entries.map_err(|error| SourceError::Unreadable { path: path.to_owned(), error })?;
    let mut names: Vec<_> = entries.iter().map(fs::DirEntry::file_name).collect();
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    names.iter().try_for_each(|name| find(&path.join(name), depth + 1, found))
}

fn parse(path: &Path, objects: &mut Vec<Object>) -> Result<(), SourceError> {
    let (file, mut bytes) = (path.display().to_string(), Vec::new());
    fs::File::open(path)
        .and_then(|open| open.take(2 * FILE_BYTES as u64 + 3).read_to_end(&mut bytes))
        .map_err(|error| SourceError::Unreadable { path: path.to_owned(), error })?;
    Ok(usher_manifests::parse(&file, &decode(&file, &bytes)?, objects)?)
}
