//! Charts, by `helm template`. That talks to no cluster.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use usher_manifests::{Invalid, Object, Place};
use usher_model::spec::Helm;

use super::inputs::Inputs;
use super::{SourceError, decode, rendered, tool};

pub(super) fn render(
    dir: &Path,
    helm: &Helm,
    namespace: Option<&str>,
) -> Result<Vec<Object>, SourceError> {
    let mut command = Command::new("helm");
    command.args(["template", "--include-crds"]);
    // Or the result would depend on the kubeconfig of whoever applies the plan.
    command.arg(format!("--namespace={}", namespace.unwrap_or("default")));
    for file in &helm.values {
        // Helm reads this option as a line of CSV.
        let path = dir.join(file).display().to_string();
        command.arg(format!("--values=\"{}\"", path.replace('"', "\"\"")));
    }
    command.args(helm.set.iter().map(|(key, value)| format!("--set={key}={}", escape(value))));
    let local = Path::new(".").join(dir).join(&helm.chart);
    let is_local = local.exists() || helm.chart.starts_with(['.', '/']);
    command.arg("--").arg(&helm.release).arg(if is_local {
        &local
    } else {
        Path::new(&helm.chart)
    });

    let file = rendered(&helm.chart);
    let text = decode(&file, &tool::output(command, &helm.chart, || Inputs::of_chart(dir, helm))?)?;
    // What Helm has pulled from a registry, it announces before the first document.
    let text = match text.starts_with("Pulled: ") {
        true => text.find("\n---").map_or("", |at| &text[at..]),
        false => &text,
    };
    let templates = Templates::of(text);
    let mut objects = Vec::new();
    usher_manifests::parse(&file, text, &mut objects)
        .map_err(|error| Invalid { place: templates.locate(&error.place), ..error })?;
    for object in &mut objects {
        object.place = templates.locate(&object.place);
    }
    Ok(objects)
}

/// To `--set` a comma begins the next setting, except in a list: `{a,b}`.
fn escape(value: &str) -> String {
    match value.starts_with('{') && value.ends_with('}') && !value.contains(['"', ':']) {
        true => value.to_owned(),
        false => value.replace('\\', "\\\\").replace(',', "\\,").replace('{', "\\{"),
    }
}

/// The lines of the output at which Helm names the template of what follows.
struct Templates(Vec<(usize, Arc<str>)>);

impl Templates {
    fn of(text: &str) -> Self {
        let named = |(line, number): (&str, usize)| {
            Some((number, rendered(line.strip_prefix("# Source: ")?).into()))
        };
        Self(text.lines().zip(1..).filter_map(named).collect())
    }

    fn locate(&self, place: &Place) -> Place {
        match self.0[..self.0.partition_point(|(line, _)| *line < place.line)].last() {
            Some((line, file)) => Place { file: Arc::clone(file), line: place.line - line },
            None => place.clone(),
        }
    }
}
