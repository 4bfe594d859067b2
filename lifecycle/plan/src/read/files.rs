//! `files` and `reload`.

use std::collections::BTreeMap;

use usher_model::ids::{PlanName, StepId};
use usher_model::keys::Shape;
use usher_model::spec::{Command, File, FileName, Files, Inputs, OnChange, Reload, Signal, Step};
use usher_model::variables;
use usher_template::{Fault, Names};

use super::fields::Fields;
use super::places::{Purpose, StepPlaces};
use super::value::Value;
use crate::contents::Template;
use crate::diagnostic::Problem;
use crate::report::{Finding, either, quote};
use crate::variables::Consumer;
use crate::{language, limits};

const DEFAULT_MODE: u32 = 0o600;

/// `step` has all but its files.
pub(super) fn files(
    list: Value<'_>,
    plan: &PlanName,
    step: &Step,
    places: &mut StepPlaces,
) -> Files {
    let (all, mut files) = (list.named("{app.ini: {template: app.ini.j2}}"), Files::new());
    if let Some(excess) = all.get(limits::STEP_FILES) {
        let message = format!("the step is over the limit of {} files", limits::STEP_FILES);
        excess.refuse::<()>(Problem::Limit, message, "fetch or unpack the others in `prepare`");
        return files;
    }
    for value in &all {
        let refuse = |message: String, help: &str| {
            let finding = Finding::error(Problem::BadValue, message).at(value.key_span).help(help);
            value.reader.report.add(finding);
        };
        let inside = format!("{}/", value.key);
        match value.key.parse::<FileName>() {
            Err(help) => refuse(format!("{} is not a file's name", quote(value.key)), help),
            Ok(_) if let Some(other) = all.iter().find(|it| it.key.starts_with(&inside)) => {
                let message = format!(
                    "{} is a file, and the folder of {}",
                    quote(value.key),
                    quote(other.key)
                );
                refuse(message, "rename one of them");
            }
            Ok(name) => files.extend(file(*value, &name, plan, step, places).map(|it| (name, it))),
        }
    }
    files
}

fn file(
    value: Value<'_>,
    name: &FileName,
    plan: &PlanName,
    step: &Step,
    places: &mut StepPlaces,
) -> Option<File> {
    let fields = value.fields(&language::FILE)?;
    let mode = fields.read("mode", mode).unwrap_or(DEFAULT_MODE);
    let on_change = on_change(fields, step);
    let source = fields.one_of(&["from", "template", "text"]).or_else(|| {
        fields.lacks("`from`, `template` or `text`", "write it like `{template: app.ini.j2}`")
    })?;
    let library = &value.reader.library;
    let unusable = |what: String, why: String| {
        let help = "a path is relative to the plan's folder; `prepare` can fetch what is large";
        source.refuse::<()>(Problem::Unreadable, format!("cannot use {what}: {why}"), help);
    };
    let (content, template) = match source.key {
        "text" => {
            let kept = library.keep(source.text()?.into_bytes().into());
            (kept.map_err(|why| unusable("this text".to_owned(), why)).ok()?, None)
        }
        "from" => {
            let path = source.path()?;
            (library.copy(&path).map_err(|why| unusable(quote(&path), why)).ok()?, None)
        }
        _ => {
            let path = source.path()?;
            let template =
                library.template(&path).map_err(|why| unusable(quote(&path), why)).ok()?;
            let inputs = inputs(source, &template, plan, step)?;
            places.templates.insert(name.clone(), (template.clone(), source.span()));
            (template.content, Some(inputs))
        }
    };
    Some(File { content, mode, on_change, template })
}

fn mode(value: Value<'_>) -> Option<u32> {
    let text = value.text()?;
    let digits = text.trim().trim_start_matches("0o");
    let mode = u32::from_str_radix(digits, 8).ok().filter(|mode| (0o400..=0o777).contains(mode));
    mode.or_else(|| {
        value.must_be("octal permissions that let its owner read it", "write it like `\"0640\"`")
    })
}

fn on_change(fields: Fields<'_>, step: &Step) -> OnChange {
    let default = if step.reload().is_some() { OnChange::Reload } else { OnChange::Restart };
    let written = fields.read("on_change", |value| {
        match value.word(language::ON_CHANGE, [OnChange::Reload, OnChange::Restart])? {
            OnChange::Reload if default != OnChange::Reload => value.refuse(
                Problem::Conflict,
                "`on_change: reload` needs a service with a `reload`",
                "add one, such as `reload: {signal: HUP}`, or remove this key",
            ),
            how @ (OnChange::Reload | OnChange::Restart) => Some(how),
        }
    });
    written.unwrap_or(default)
}

pub(crate) fn template_fault(template: &Template, fault: &Fault, is_certain: bool) -> Finding {
    let detail = fault.detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    let message = format!("{}{detail}", fault.summary);
    let finding = match is_certain {
        true => Finding::error(Problem::Template, format!("this template fails: {message}")),
        false => Finding::warning(
            Problem::Template,
            format!("with made-up addresses and variables, this template fails: {message}"),
        ),
    };
    template.blame(finding, fault.line)
}

fn inputs(source: Value<'_>, template: &Template, plan: &PlanName, step: &Step) -> Option<Inputs> {
    let (report, variables) = (source.reader.report, &source.reader.variables);
    let Names { vars, addrs, peers, unknown, env: _ } = match &template.names {
        Ok(names) => names,
        Err(fault) => return report.refuse(template_fault(template, fault, true)),
    };
    let refuse = |line: usize, message: String, help: String| {
        let finding = template.blame(Finding::error(Problem::Template, message), line);
        report.add(finding.label(source.span(), "for this step").help(help));
    };
    for (name, line) in unknown {
        let help = match variables.declared().any(|it| it == name) {
            true => format!("write `vars.{name}`"),
            false => {
                "it sees `vars`, `env`, `addrs` and `peers`. A name with a `-` is written like \
                      `addrs[\"my-db\"]`, and `{% raw %}` keeps braces as they are"
                    .to_owned()
            }
        };
        refuse(*line, format!("a template has no {}", quote(name)), help);
    }
    let has_peers =
        step.is_pinned() && step.service().is_some_and(|it| it.fixed_ports().count() > 0);
    if let Some(line) = peers.filter(|_| !has_peers) {
        let help = "only a service with `on_node_loss: wait` and a fixed port has them".to_owned();
        refuse(line, "this step has no `peers`".to_owned(), help);
    }

    let mut inputs = Inputs::default();
    for (name, line) in
        vars.keys.iter().filter(|(it, _)| !variables.declared().any(|own| own == *it))
    {
        let help = report.suggest(name, variables.declared());
        let help = help.unwrap_or_else(|| "add it to the plan's `vars`".to_owned());
        refuse(*line, format!("the plan's `vars` have no {}", quote(name)), help);
    }
    for name in variables.declared().filter(|name| vars.whole || vars.keys.contains_key(*name)) {
        let value =
            variables.fill(&format!("${{{{ {name} }}}}"), source.span(), Consumer::Other)?;
        inputs.vars.insert(name.to_owned(), value.text);
    }

    let needs = names_of_needs(plan, step);
    for (name, line) in &addrs.keys {
        let need = needs
            .get(name)
            .cloned()
            .or_else(|| step.all_needs(plan).find(|it| it.to_string() == *name));
        match need {
            Some(need) => {
                _ = inputs.addrs.insert(name.clone(), variables::addresses_for(plan, &need))
            }
            None if needs.is_empty() => {
                refuse(
                    *line,
                    format!("`addrs` has no {}", quote(name)),
                    "list it under `needs`".into(),
                );
            }
            None => {
                let help = format!(
                    "list it under `needs`, or use {}",
                    either(needs.keys().map(String::as_str))
                );
                refuse(*line, format!("`addrs` has no {}", quote(name)), help);
            }
        }
    }
    let all = needs.iter().filter(|_| addrs.whole);
    inputs
        .addrs
        .extend(all.map(|(name, need)| (name.clone(), variables::addresses_for(plan, need))));
    Some(inputs)
}

/// Another plan's step goes by its own name, unless a second need has that too.
fn names_of_needs(plan: &PlanName, step: &Step) -> BTreeMap<String, StepId> {
    let name = |need: StepId| {
        let namesakes = step.foreign_needs.iter().filter(|it| it.step == need.step).count();
        let is_clear = need.plan == *plan || (namesakes == 1 && !step.needs.contains(&need.step));
        (if is_clear { need.step.to_string() } else { need.to_string() }, need)
    };
    step.all_needs(plan).map(name).collect()
}

pub(super) fn reload(value: Value<'_>) -> Option<Reload> {
    let fields = value.fields(&Reload::SECTION)?;
    if fields.one_of(&["signal", "run"]).is_none() {
        return fields.lacks("`signal` or `run`", "write it like `reload: {signal: HUP}`");
    }
    let before = value.reader.snippets.borrow().len();
    let reload: Reload = value.typed(value.shaped(Shape::Section(&Reload::SECTION))?)?;
    let mut snippets = value.reader.snippets.borrow_mut();
    snippets[before..].iter_mut().for_each(|snippet| snippet.purpose = Purpose::Question);
    if [Some(Signal::KILL), Signal::from_name("STOP")].contains(&reload.signal) {
        return fields.get("signal")?.must_be("a signal that a program can catch", "most take HUP");
    }
    Some(reload)
}

/// These programs reject bad files and serve on with their old ones, so a reload would seem to work.
/// Each has a flag that makes the same command line only test them.
const TESTS: [(&str, &str); 3] = [("haproxy", "-c"), ("nginx", "-t"), ("openresty", "-t")];

fn test_flag(program: &str) -> Option<&'static str> {
    let known = TESTS.iter().find(|(name, _)| program.rsplit('/').next() == Some(name));
    known.map(|(_, flag)| *flag)
}

/// The `reload.check` of a service that gives none.
pub(super) fn usual_check(run: &Command) -> Option<Command> {
    Some(match run {
        Command::Exec(words) => {
            let is_env =
                |word: &&String| word.rsplit('/').next() == Some("env") || word.contains('=');
            let (start, rest) =
                words.split_at_checked(words.iter().take_while(is_env).count() + 1)?;
            Command::Exec([start, &[test_flag(start.last()?)?.to_owned()], rest].concat())
        }
        Command::Shell(script) => {
            let script = script.trim_start();
            let script = script.strip_prefix("exec ").unwrap_or(script).trim_start();
            let (program, rest) =
                script.split_at(script.find(char::is_whitespace).unwrap_or(script.len()));
            // With `exec`, no later command of the script runs.
            Command::Shell(format!("exec {program} {}{rest}", test_flag(program)?))
        }
    })
}

/// The first word of the command that names such a program.
pub(super) fn silent_rejecter(run: &Command) -> Option<&str> {
    let texts = match run {
        Command::Exec(words) => words.as_slice(),
        Command::Shell(script) => std::slice::from_ref(script),
    };
    let mut words = texts.iter().flat_map(|text| text.split([' ', '\t', '\n', ';', '&']));
    words.find(|word| test_flag(word).is_some())
}
