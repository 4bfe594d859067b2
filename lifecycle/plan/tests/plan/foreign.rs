//! `needs` that name another plan's step.

use super::*;

#[test]
fn a_step_of_the_plan_itself_may_be_written_with_the_plans_name() {
    let plan = accepted(web("needs: [shop/db, platform/cache]") + "  db: {run: ./db}\n");
    let web = step(&plan, "web");
    let needs: Vec<String> = web.all_needs(&plan.name).map(|it| it.to_string()).collect();
    assert_eq!((needs, web.needs.len()), (vec!["shop/db".into(), "platform/cache".into()], 1));
}

#[test]
fn mistakes_are_refused_where_they_are() {
    let own = web("needs: [a-b, »a/b]") + "  a-b: {run: ./db}\n";
    for (text, problem, hint) in [
        (web("needs: »shop/db"), Problem::UnknownStep, "add that step"),
        (web("needs: »a/b/c"), Problem::BadValue, "ASCII letters"),
        (web("needs: »/db"), Problem::BadValue, "ASCII letters"),
        (web("needs: »a/b, a/c"), Problem::UnknownStep, "as a list"),
        (web("uses: »platform/db"), Problem::UnknownStep, "only `needs`"),
        (web("needs: [a/b-c, »a-b/c]"), Problem::Conflict, "rename"),
        (own, Problem::Conflict, "rename"),
        (
            web("needs: a/b\nprepare: [./fetch, »'${USHER_A_B_ADDRS}']"),
            Problem::UnknownVariable,
            "before addresses",
        ),
    ] {
        assert_refused(&text, problem, hint);
    }
}

#[test]
fn its_addresses_are_known_and_it_is_drawn_and_compared() {
    let plan =
        accepted(web("needs: platform/db\ndiagnose: [./ping, '${USHER_PLATFORM_DB_ADDRS}']"));
    assert!(usher_plan::graph::dot(&plan).contains("\"platform/db\" -> \"web\";"));
    let mermaid = usher_plan::graph::mermaid(&plan);
    assert!(mermaid.contains("other0>\"platform/db\"]") && mermaid.contains("other0 --> step0"));
    let diff = usher_plan::diff(Some(&accepted(web("needs: base/db"))), &plan).to_string();
    assert!(diff.contains("needs: [base/db] -> [platform/db]"), "{diff}");
}
