//! Turns what the machine wants run into command lines and environments.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;
use usher_model::agent::{Program, Verb, Writing};
use usher_model::ids::{RouterId, StepId, UnitId};
use usher_model::spec::{Command, Context, Router, Succession};
use usher_model::variables;
use usher_node::Scope;
use usher_process::{FilesDir, Launch, StateDir};
use usher_proto::field::{parse, required};
use usher_proto::v1::CommandOpen;

use super::files;

/// What usher's own roles inherit from the agent, beyond what every command does.
const PASSED_ON: [&str; 4] = ["OTEL_", "USHER_LOG", "KUBECONFIG", "KUBERNETES_SERVICE_"];

#[derive(Clone, Default)]
pub(crate) struct Commands {
    /// What a step's `dir` is relative to, if not the agent's own folder.
    pub dir: Option<PathBuf>,
    /// By which a router finds the coordinator.
    pub connection: Vec<(&'static str, OsString)>,
    /// Where a built-in proxy keeps its last set.
    pub routers: PathBuf,
    /// Holds the state folders of pinned instances.
    pub states: PathBuf,
    /// Holds a folder for each unit that has files.
    pub files: PathBuf,
    /// The outermost folder above those two which is usher's own.
    pub top: PathBuf,
    /// Tells this agent from those of any fleet, for as long as it keeps its folder.
    pub agent: String,
}

impl Commands {
    pub fn context(&self, scope: &Scope) -> Context {
        let mut context = scope.context.clone();
        if let Some(base) = &self.dir {
            let dir = context.dir.map_or(base.clone(), |dir| base.join(dir));
            context.dir = Some(dir.to_string_lossy().into_owned());
        }
        if let Some(StateDir { path, .. }) = self.state(scope, false) {
            context.env.insert(variables::STATE_DIR.into(), path.to_string_lossy().into_owned());
        }
        context
    }

    pub fn state(&self, scope: &Scope, take_over: bool) -> Option<StateDir> {
        let path = self.states.join(scope.state.as_ref()?);
        Some(StateDir { path, top: self.top.clone(), take_over })
    }

    pub fn command(&self, command: &Command, scope: &Scope) -> Launch {
        let launch = Launch::new(command, &self.context(scope)).keeping(self.state(scope, false));
        in_scope(launch, scope)
    }

    /// Call it before any list of addresses is cut, since templates get them whole.
    pub fn files(&self, unit: &UnitId, scope: &Scope) -> Option<FilesDir> {
        let (files, writing) = scope.files.clone()?;
        let mut cut = scope.variables.clone();
        let for_templates = variables::cut_addresses(&mut cut).into_iter().collect();
        let (root, top) = (files::root(&self.files, unit), self.top.clone());
        Some(FilesDir { root, top, files, writing, for_templates })
    }

    /// With the folder of its files, which is deleted when it is dropped.
    pub fn one_off(&self, open: CommandOpen) -> Result<(Launch, Option<TempDir>), Box<dyn Error>> {
        let step: StepId = parse("step", &open.step)?;
        let scope = Scope {
            context: required("context", open.context)?,
            variables: open.variables,
            state: open.ordinal.map(|ordinal| format!("{step}/{ordinal}")),
            ..Scope::default()
        };
        let launch = Launch::verbatim(open.words, &self.context(&scope));
        let launch = in_scope(launch.keeping(self.state(&scope, false)), &scope);
        let files = usher_proto::files(open.files)?;
        if files.is_empty() {
            return Ok((launch, None));
        }
        std::fs::create_dir_all(&self.files)?;
        let folder = tempfile::Builder::new().prefix("run-").tempdir_in(&self.files)?;
        let (root, top) = (folder.path().to_owned(), self.top.clone());
        FilesDir::make(&root)?;
        open.contents.iter().try_for_each(|bytes| files::save(&root, bytes))?;
        let dir =
            FilesDir { root, top, files, writing: Writing::All, for_templates: open.stand_ins };
        Ok((launch.with_files(Some(dir)), Some(folder)))
    }

    pub fn program(&self, program: &Program, scope: &Scope) -> Launch {
        match program {
            Program::Command(command) => self.command(command, scope),
            Program::Router { id, router } => self.router(id, router, scope.clone()),
            Program::Kubernetes { verb, manifests } => {
                let verb = match verb {
                    Verb::Apply => "apply",
                    Verb::Delete => "delete",
                    Verb::Diagnose => "diagnose",
                    Verb::Prune => "prune",
                    Verb::Watch => "watch",
                };
                self.own_role(&["kubernetes", verb], scope)
                    .env("USHER_MANIFESTS", json!(manifests))
                    .env("USHER_AGENT", &self.agent)
            }
        }
    }

    fn router(&self, id: &RouterId, router: &Router, mut scope: Scope) -> Launch {
        let succession = scope.variables.remove(Succession::VARIABLE);
        let Succession { former, port_from } =
            succession.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let complain = |loss: &str, error: &std::io::Error| {
            tracing::warn!("cannot write in {}: {error}; {id} {loss}", self.routers.display());
        };
        let key = router.balancer.listens().and_then(|_| {
            self.key(id).inspect_err(|it| complain("cannot change its user", it)).ok()
        });
        let deputy = former.and_then(|former| {
            let deputy = self.deputy(id, &former, &scope);
            deputy.inspect_err(|it| complain("will not empty its former balancer", it)).ok()?
        });
        let placed = json!({
            "unit": scope.variables.get("USHER_INSTANCE"),
            "folder": self.routers.to_string_lossy(),
            "other_user": scope.context.user.is_some(),
            "key": key,
            "port_from": port_from,
            "deputy": deputy,
        });
        self.own_role(&["router", "run", "placed"], &scope)
            .envs(self.connection.iter().map(|(name, value)| (name, value.to_string_lossy())))
            .env("USHER_ROUTER", json!({"id": id, "router": router, "placed": placed}))
    }

    pub(super) fn own_role(&self, args: &[&str], scope: &Scope) -> Launch {
        let mut context = self.context(scope);
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            // Each role has a service name of its own.
            if PASSED_ON.iter().any(|it| name.starts_with(it)) && name != "OTEL_SERVICE_NAME" {
                context
                    .env
                    .entry(name.into_owned())
                    .or_insert(value.to_string_lossy().into_owned());
            }
        }
        // The path reads better in `ps`, but leads nowhere once the binary has been replaced.
        let named = std::env::current_exe().ok().filter(|path| path.exists());
        let binary = named.unwrap_or_else(|| "/proc/self/exe".into());
        let words = [binary.into_os_string()].into_iter().chain(args.iter().map(OsString::from));
        in_scope(Launch::verbatim(words, &context), scope)
    }
}

pub(super) fn in_scope(launch: Launch, scope: &Scope) -> Launch {
    launch.envs(&scope.variables).ports(&scope.ports)
}
