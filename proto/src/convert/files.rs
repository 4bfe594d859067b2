//! A step's files, and reloads.

use std::collections::BTreeMap;
use std::fmt;

use usher_model::agent::Reloaded;
use usher_model::spec::{File, Files, Inputs, OnChange, Reload};

use super::convert;
use super::status::remark;
use super::work::signal;
use crate::field::{Invalid, duration, optional, or_empty, parse, parse_optional, wire_duration};
use crate::v1;

pub fn wire_files(files: Files) -> BTreeMap<String, v1::StepFile> {
    files.into_iter().map(|(name, file)| (name.into(), file.into())).collect()
}

pub fn files(wire: BTreeMap<String, v1::StepFile>) -> Result<Files, Invalid> {
    wire.into_iter().map(|(name, file)| Ok((parse("files", &name)?, file.try_into()?))).collect()
}

convert!(
    File,
    v1::StepFile,
    |File { content, mode, on_change, template }| Self {
        content: or_empty(content),
        mode,
        reloads: on_change == OnChange::Reload,
        template: template.map(|Inputs { vars, addrs }| v1::TemplateInputs { vars, addrs }),
    },
    |wire| Self {
        content: parse_optional("content", &wire.content)?,
        mode: wire.mode & 0o777,
        on_change: if wire.reloads { OnChange::Reload } else { OnChange::Restart },
        template: wire.template.map(|v1::TemplateInputs { vars, addrs }| Inputs { vars, addrs }),
    },
);

/// Leaves out the values of `vars`, so that no log can hold them.
impl fmt::Debug for v1::TemplateInputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TemplateInputs").field("vars", &self.vars.keys()).finish_non_exhaustive()
    }
}

convert!(
    Reload,
    v1::ReloadPolicy,
    |reload| Self {
        signal: reload.signal.map(|signal| signal.0),
        run: reload.run.map(Into::into),
        check: reload.check.map(Into::into),
        settle: wire_duration(reload.settle),
        timeout: wire_duration(reload.timeout),
    },
    |wire| Self {
        signal: wire.signal.map(signal).transpose()?,
        run: optional(wire.run)?,
        check: optional(wire.check)?,
        settle: duration("settle", wire.settle)?,
        timeout: duration("timeout", wire.timeout)?,
    },
);

convert!(
    Reloaded,
    v1::Reloaded,
    |Reloaded { number, failure, evidence, refused }| Self {
        number,
        refused,
        failure,
        evidence: evidence.map(Into::into)
    },
    |wire| Self {
        number: wire.number,
        failure: wire.failure.as_deref().map(remark),
        evidence: optional(wire.evidence)?,
        refused: wire.refused,
    },
);
