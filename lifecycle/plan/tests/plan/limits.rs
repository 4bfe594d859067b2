//! Large plans are checked, and those past a limit are refused before they are written out.

use usher_plan::{Problem, limits};

use crate::{accepted, check, refused, web};

fn jobs(count: usize, keys: impl Fn(usize) -> String) -> String {
    let steps: String = (0..count).map(|n| format!("  s{n}: {{run: a, {}}}\n", keys(n))).collect();
    format!("name: a\njobs:\n{steps}")
}

#[test]
fn a_chain_of_ten_thousand_steps_is_accepted() {
    let plan =
        accepted(jobs(
            10_000,
            |n| if n == 0 { String::new() } else { format!("needs: s{}", n - 1) },
        ));
    assert_eq!(plan.steps.len(), 10_000);
}

#[test]
fn a_cycle_of_ten_thousand_steps_is_told_in_a_few_lines() {
    let error = refused(jobs(10_000, |n| format!("needs: s{}", (n + 1) % 10_000)));
    assert_eq!(error.problem, Problem::Deadlock);
    assert!(error.to_string().lines().count() < 40, "{error}");
}

#[test]
fn a_flood_of_errors_on_one_long_line_fits_a_grpc_status() {
    let steps: Vec<String> = (0..1000).map(|n| format!("s{n}: {{run: a, needs: t{n}}}")).collect();
    let errors = check(format!("{{name: a, jobs: {{{}}}}}", steps.join(", "))).unwrap_err();
    assert_eq!(errors.iter().count(), limits::DIAGNOSTICS);
    assert!(errors.to_string().len() < 4200);
}

#[test]
fn each_limit_is_enforced() {
    let tenfold = |level: usize| {
        format!("x-{0}: &l{0} [{1}]\n", level + 1, format!("*l{level}, ").repeat(10))
    };
    let nested = |level: usize| format!("x-{0}: &l{0} [*l{level}]\n", level + 1);
    let doubled = |level: usize| format!("  v{}: ${{{{v{level}}}}}${{{{v{level}}}}}\n", level + 1);
    let chained = |level: usize| format!("  v{}: ${{{{v{level}}}}}\n", level + 1);
    let levels = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    for text in [
        "#".repeat(limits::BYTES + 1),
        format!("x-a: {}", "[".repeat(100_000)),
        format!("x-a:\n  {}a", "- ".repeat(100)),
        format!("x-0: &l0 a\n{}", levels(100, &nested)),
        format!("x-0: &l0 a\n{}", levels(30, &tenfold)),
        format!("x-0: &l0 {}\n{}", "a".repeat(10_000), levels(4, &tenfold)),
        format!("x-0: &l0 a\nx-1: [{}]", "*l0,".repeat(limits::ALIASES + 1)),
        format!(
            "vars:\n  v0: {}\n{}{}",
            "a".repeat(100),
            levels(60, &doubled),
            web("version: ${{ v60 }}")
        ),
        format!("vars:\n  v0: a\n{}{}", levels(100, &chained), web("version: ${{ v100 }}")),
        web(&format!("version: {}", "a".repeat(limits::VALUE_BYTES + 1))),
        format!("name: a\njobs:\n{}", levels(limits::STEPS + 1, &|n| format!("  s{n}:\n"))),
    ] {
        assert_eq!(refused(&text).problem, Problem::Limit, "{}", &text[..100]);
    }
}
