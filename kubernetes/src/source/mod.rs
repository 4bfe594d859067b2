//! Gets a step's objects: from files, or from the user's own `helm` or `kubectl`.

mod files;
mod helm;
mod inputs;
mod tool;

use std::io;
use std::path::{Path, PathBuf};

use usher_manifests::{Bundle, Invalid, Object, Place, Remark};
use usher_model::spec::{Manifests, Render};

const FILE_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read the manifests at {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("there is no manifest in {0}; a folder's manifests end in .yaml, .yml or .json")]
    NoFiles(String),
    /// Applying none would prune everything.
    #[error("there is no object in {0}")]
    Empty(String),
    #[error("{}: {problem}", .path.display())]
    Folder { path: PathBuf, problem: String },
    #[error("cannot render {what}: {problem}")]
    Render { what: String, problem: String },
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl SourceError {
    /// Whether another machine may have the files that this one lacks.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::NoFiles(_))
    }
}

/// A step's objects, not yet ordered, and what to warn of in their making.
pub struct Source {
    pub bundle: Bundle,
    pub remarks: Vec<Remark>,
}

/// Relative paths start at `dir`. It blocks.
pub fn read(dir: &Path, manifests: &Manifests) -> Result<Source, SourceError> {
    let (mut objects, mut remarks) = (Vec::new(), Vec::new());
    let namespace = manifests.namespace.clone();
    let what = match &manifests.render {
        None => {
            files::read(dir, &manifests.paths, &mut objects)?;
            manifests.paths.join(", ")
        }
        Some(Render::Kustomize(folder)) => {
            kustomize(&dir.join(folder), &mut objects)?;
            folder.clone()
        }
        Some(Render::Helm(chart)) => {
            objects = helm::render(dir, chart, namespace.as_deref())?;
            let again = helm::render(dir, chart, namespace.as_deref())?;
            remarks =
                usher_manifests::mark_generated(&mut objects, &again, crate::certificate::read);
            chart.chart.clone()
        }
    };
    if objects.is_empty() {
        return Err(SourceError::Empty(what));
    }
    Ok(Source { bundle: Bundle::new(objects, namespace), remarks })
}

/// [`read`], and ordered with no regard to other steps.
pub fn bundle(dir: &Path, manifests: &Manifests) -> Result<Bundle, SourceError> {
    Ok(read(dir, manifests)?.bundle.ordered())
}

fn kustomize(folder: &Path, objects: &mut Vec<Object>) -> Result<(), SourceError> {
    let name = folder.display().to_string();
    let mut command = std::process::Command::new("kubectl");
    // kubectl would take a relative path for an option, or for the address of a repository.
    command.arg("kustomize").arg(Path::new(".").join(folder));
    let file = rendered(&name);
    let text =
        decode(&file, &tool::output(command, &name, || inputs::Inputs::of_kustomization(folder))?)?;
    Ok(usher_manifests::parse(&file, &text, objects)?)
}

/// The name of a tool's output. Its lines are not those of the files that it was made from.
fn rendered(name: &str) -> String {
    format!("{name} (rendered)")
}

/// Unlike the diagnostics of a plan, the error quotes no line: that may be a Secret's.
fn decode(file: &str, bytes: &[u8]) -> Result<String, Invalid> {
    usher_plan::decode_up_to(FILE_BYTES, file, bytes).map_err(|errors| {
        let error = errors.iter().next();
        let line = error.and_then(|it| it.labels.first()).map_or(1, |label| label.line);
        let words = error.iter().flat_map(|it| [Some(&it.message), it.help.as_ref()]).flatten();
        let problem = words.cloned().collect::<Vec<_>>().join("; ");
        Invalid { place: Place { file: file.into(), line }, problem }
    })
}
