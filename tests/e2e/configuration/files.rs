use std::os::unix::fs::MetadataExt;

use usher_testkit::{Signal, pids, wait};

use super::{answers, fleet, web};

#[test]
fn every_kind_of_command_finds_its_files_and_no_viewer_sees_them() {
    let fleet = fleet();
    let files = "{conf.d/a: {template: a.j2, mode: '0640'}, b: {from: b}, empty: {text: ''}}";
    fleet.write(".env", "SECRET=hunter2\n");
    fleet.write("a.j2", "{{ vars.name }} {{ env.SECRET }} {{ env.USHER_STEP }}\n");
    fleet.write("b", "{{ as it is }}\r\n");
    let plan = format!(
        "name: shop
vars: {{name: x}}
x-step: &step {{files: {files}, env_file: .env}}
jobs:
  job: {{<<: *step, prepare: cp $USHER_FILES/b prepared, run: cp -rp $USHER_FILES job}}
resources:
  thing: {{<<: *step, create: cp $USHER_FILES/conf.d/a created, delete: cp $USHER_FILES/conf.d/a deleted}}
services:
  web:
    <<: *step
    run: [server]
    port: auto
    ready: {{run: test -e $USHER_FILES/b, timeout: 30s}}
    pre_stop: {{run: echo $USHER_FILES >folder}}
"
    );
    fleet.try_apply(&plan, &["--var", "name=<a> {{ b }} $c"]).expect_code(0);
    let rendered = |step| format!("<a> {{{{ b }}}} $c hunter2 {step}\n");
    assert_eq!([fleet.read("job/conf.d/a"), fleet.read("created")], ["job", "thing"].map(rendered));
    assert_eq!([fleet.read("job/b"), fleet.read("prepared")], ["{{ as it is }}\r\n"; 2]);
    let mode = |name| fleet.path(name).metadata().unwrap().mode() & 0o777;
    assert_eq!([mode("job/conf.d/a"), mode("job/b"), mode("job/empty")], [0o640, 0o600, 0o600]);

    let show = "cat $USHER_FILES/conf.d/a; echo $USHER_FILES >one-off";
    assert_eq!(fleet.ok(&["run", "shop/web", "--", "sh", "-c", show]).stdout, rendered("web"));
    for args in
        [&["status", "shop"][..], &["events", "shop"], &["describe", "shop"], &["runs", "shop"]]
    {
        let text = fleet.ok(&[&["--json"], args].concat()).text();
        assert!(!text.contains("hunter2") && !text.contains("as it is"), "{text}");
    }

    fleet.ok(&["remove", "shop"]);
    assert_eq!(fleet.read("deleted"), rendered("thing"));
    for folder in ["folder", "one-off"].map(|it| fleet.read(it)) {
        let folder = std::path::Path::new(folder.trim());
        assert!(folder.is_absolute(), "{folder:?}");
        wait::until("the files are deleted", || !folder.parent().unwrap().exists());
    }
}

#[test]
fn an_edited_env_file_is_shown_and_rolled_at_once_and_a_restart_needs_no_coordinator() {
    let fleet = fleet();
    let plan = format!("name: shop\nservices:\n{}    env_file: .env\n", web(1));
    fleet.write("app.j2", "{{ env.WORD }}");
    fleet.write(".env", "WORD=hunter1");
    fleet.apply(&plan);
    fleet.apply(&plan).expect_text("unchanged");

    fleet.write(".env", "WORD=hunter2");
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("web rolls").expect_text("env_file");
    let status = fleet.ok(&["status", "shop"]).expect_text("env_file has been edited");
    assert!(!status.text().contains("hunter"));
    fleet.write(".env", "WORD=hunter1");
    fleet.apply(&plan).expect_text("unchanged");
    fleet.write(".env", "WORD=hunter3");
    fleet.apply(&plan);
    let [(pid, word)] = <[_; 1]>::try_from(answers(&fleet)).unwrap();
    assert_eq!(word, "hunter3");
    fleet.apply(&plan).expect_text("unchanged");

    // The new instance cannot render its template, and says where, while the old one serves on.
    fleet.write(".env", "OTHER=hunter4");
    fleet.try_apply(&plan, &[]).expect_code(1).expect_text("line 1: `env.WORD` is not set");
    assert_eq!(answers(&fleet), [(pid, word)]);

    fleet.write(".env", "WORD=hunter5");
    fleet.coordinator(0).kill();
    pids::signal(pid, Signal::KILL);
    wait::until("it has been restarted", || fleet.read("seen").contains("hunter5"));
}
