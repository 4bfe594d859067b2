//! The arguments that name a plan file, for every command that takes one.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use usher_kubernetes::source::{self, Source, SourceError};
use usher_model::blob;
use usher_model::spec::{Manifests, Step};
use usher_plan::{Beside, Checked, Diagnostics, Fetched, File, Release, Vars, limits};

use crate::error::Error;
use crate::output;

/// The room in a blob that is left for the order of its objects, which is inferred later.
const ORDER_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct PlanFile {
    /// The plan, as YAML or JSON; - for standard input
    #[arg(value_name = "PLAN")]
    pub path: PathBuf,

    /// Set a variable, overriding the plan's `vars`
    #[arg(long = "var", value_name = "K=V", value_parser = usher_plan::parse_var)]
    vars: Vec<(String, String)>,
}

/// A plan that passed its checks.
pub struct Loaded {
    pub checked: Checked,
    pub release: Release,
}

impl PlanFile {
    /// The last value given for a name wins.
    pub fn vars(&self) -> Vars {
        self.vars.iter().cloned().collect()
    }

    pub fn check(&self) -> Result<Loaded, Diagnostics> {
        self.check_as(usher_plan::read(&self.path)?, &self.vars())
    }

    /// With the file read already, and these variables in place of the flags'.
    pub fn check_as(&self, file: File, vars: &Vars) -> Result<Loaded, Diagnostics> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let (checked, release) = usher_plan::check_with_manifests(
            &file.name,
            file.text.as_bytes(),
            vars,
            Some(Beside { read: &|path| read_beside(&folder.join(path)), try_templates: true }),
            |step, manifests| fetch(folder, step, manifests),
        )?;
        Ok(Loaded { checked, release })
    }

    /// [`Self::check`], with errors and warnings printed on standard error.
    pub fn load(&self) -> Result<Loaded, Error> {
        reported(self.check())
    }
}

/// Prints errors and warnings on standard error.
pub fn reported(loaded: Result<Loaded, Diagnostics>) -> Result<Loaded, Error> {
    let diagnostics = loaded.as_ref().map_or_else(|errors| errors, |it| &it.checked.warnings);
    if !diagnostics.is_empty() {
        output::note(diagnostics.render(console::colors_enabled_stderr()));
    }
    loaded.map_err(|_| Error::Exit(2))
}

fn read_beside(path: &Path) -> Result<Vec<u8>, String> {
    let read = || {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error: io::Error| error.to_string())
}

/// Gets a step's manifests from the plan's folder.
fn fetch(folder: &Path, step: &Step, manifests: &Manifests) -> Fetched {
    let dir = folder.join(step.context.dir.as_deref().unwrap_or_default());
    match source::read(&dir, manifests) {
        Ok(Source { bundle, .. }) if bundle.encode().len() > blob::LIMIT - ORDER_BYTES => {
            Fetched::Failed(format!(
                "compressed, these manifests are near or over the limit of {} MiB for one step; split them among several",
                blob::LIMIT >> 20
            ))
        }
        Ok(Source { bundle, remarks }) => Fetched::Objects(bundle, remarks),
        Err(error) if error.is_absence() => Fetched::Elsewhere(error.to_string()),
        Err(SourceError::Invalid(invalid)) => Fetched::Invalid(invalid),
        Err(error) => Fetched::Failed(error.to_string()),
    }
}
