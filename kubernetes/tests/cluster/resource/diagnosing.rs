//! The evidence of a failure.

use serde_json::json;
use usher_model::agent::Verb::Apply;
use usher_testkit::{Process, port, tool, wait};

use super::*;

/// Answers every request for a container's log.
const KUBELET: &str = r#"
import http.server, ssl, sys
class Logs(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"connecting with hunter2 and made-elsewhere\nno such table: orders\n")
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Logs)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
"#;

#[test]
fn the_diagnosis_has_status_events_and_logs_but_no_secret_s_data() {
    let (step, port) = (Step::new("evidence"), port());
    let mut python = tool("python3");
    python.current_dir(step.cluster.path("")).args(["-c", KUBELET, &port.to_string()]);
    let kubelet = Process::spawn("kubelet", &mut python);
    kubelet.wait_for_log("listening");
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    });
    step.cluster
        .create("/api/v1/nodes", &json!({"metadata": {"name": "evidence"}, "status": status}));
    step.cluster.create_namespace("evidence");
    let foreign = json!({"metadata": {"name": "foreign"}, "stringData": {"key": "made-elsewhere"}});
    step.cluster.create(&step.path("v1", "secrets"), &foreign);

    let migration = job("migrate")
        .replace("restartPolicy:", "nodeName: evidence, restartPolicy:")
        .replace("image: first", "image: first, envFrom: [{secretRef: {name: foreign}}]");
    let widget = "{apiVersion: evidence.test/v1, kind: Widget, metadata: {name: w}, status: {phase: Restoring}}";
    step.write(&[&migration, SECRET, widget, &widget_definition("evidence.test")]);
    let mut apply = step.start(Apply);
    wait::until("the Widget is there", || step.has("evidence.test/v1", "widgets/w"));
    step.end_pod("migrate", "Failed");
    apply.fails("BackoffLimitExceeded");
    let events = step.path("v1", "events?fieldSelector=reason=SuccessfulCreate");
    wait::until("the Job has an event", || !step.cluster.list(&events).is_empty());

    let diagnosis = step.diagnose();
    for text in [
        "Job migrate: it failed",
        "event: Normal SuccessfulCreate",
        "the test says Failed",
        "connecting with [secret] and [secret]",
        "no such table: orders",
        "Restoring",
        "Secret s: ready",
    ] {
        assert!(diagnosis.contains(text), "no {text:?} in\n{diagnosis}");
    }
    assert!(!diagnosis.contains("hunter2") && !diagnosis.contains("aHVudGVyMg"));
}

#[test]
fn a_status_that_quotes_a_secret_reaches_no_reason_and_no_error() {
    let step = Step::new("quoted");
    let widget = "{apiVersion: quoted.test/v1, kind: Widget, metadata: {name: w}}";
    step.write(&[SECRET, widget, &with_status(&widget_definition("quoted.test"))]);
    let mut apply = step.start(Apply);
    apply.says("given it a status");
    let say = |kind: &str| {
        let condition =
            json!({"type": kind, "status": "True", "message": "cannot log in with hunter2"});
        step.set_status("quoted.test/v1", "widgets/w", json!({"conditions": [condition]}));
    };
    say("Reconciling");
    apply.says("cannot log in with [secret]");
    say("Stalled");
    apply.fails("cannot log in with [secret]");
    assert!(!apply.log().contains("hunter2") && !step.diagnose().contains("hunter2"));
}
