//! Any bytes as a plan file.

#![no_main]

use usher_model::spec::Plan;
use usher_plan::{Checked, Diagnostics, Severity, Vars, graph, limits};

const FILE: &str = "plan.yaml";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match usher_plan::check(FILE, bytes, &Vars::new()) {
        Ok(Checked { plan, warnings, .. }) => {
            check_diagnostics(&warnings, Severity::Warning, bytes);
            check_plan(&plan);
        }
        Err(errors) => {
            assert!(!errors.is_empty(), "refused with no reason");
            check_diagnostics(&errors, Severity::Error, bytes);
        }
    }
});

/// Each can be shown, is safe for a terminal, and points into the file.
fn check_diagnostics(diagnostics: &Diagnostics, severity: Severity, bytes: &[u8]) {
    // One more may say that there were too many.
    assert!(diagnostics.iter().count() <= limits::DIAGNOSTICS + 1);
    let text = usher_plan::decode(FILE, bytes).ok();
    for diagnostic in diagnostics {
        assert_eq!(diagnostic.severity, severity);
        let shown = diagnostic.render(false);
        assert!(!shown.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{shown:?}");
        let Some(text) = &text else { continue };
        for label in &diagnostic.labels {
            let line = text.split('\n').nth(label.line - 1).expect("a line of the file");
            assert!((1..=line.chars().count() + 1).contains(&label.column), "{shown}");
        }
    }
}

/// What the coordinator takes for granted of a plan that was accepted.
fn check_plan(plan: &Plan) {
    let stored = serde_json::to_vec(plan).expect("it can be stored");
    let loaded: Plan = serde_json::from_slice(&stored).expect("it can be loaded");
    assert_eq!(loaded, *plan);
    assert!(usher_plan::diff(Some(&loaded), plan).is_empty());
    assert_eq!(usher_plan::diff(None, plan).steps.len(), plan.steps.len());

    assert!(usher_plan::deadlocks(plan).is_empty());
    let (ranks, gates) = (plan.ranks(), plan.gates());
    for (name, step) in &plan.steps {
        for earlier in gates[..step.stage].iter().flatten().chain(&step.needs) {
            assert!(ranks[earlier] < ranks[name], "{name} does not rank above {earlier}");
        }
    }
    for drawing in [graph::mermaid(plan), graph::dot(plan)] {
        assert!(plan.steps.keys().all(|name| drawing.contains(name.as_str())), "{drawing}");
    }
}
