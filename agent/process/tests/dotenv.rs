//! `env_file`, against python-dotenv. `$DOTENV_PYTHON` names a Python with another version of it.

use std::collections::BTreeMap;
use std::process::Command;

use fastrand::Rng;
use usher_process::dotenv::{self, BadLine, Fault};

type Vars = BTreeMap<String, String>;

const ORACLE: &str = "
import dotenv, json, logging, sys
logging.disable()
files = [dotenv.dotenv_values(f'{n}.env', encoding='utf-8') for n in range(int(sys.argv[1]))]
print(json.dumps([{k: v for k, v in f.items() if v is not None and k[0] != ';'} for f in files]))
";

fn python_dotenv(files: &[String]) -> Vec<Vars> {
    let dir = tempfile::tempdir().unwrap();
    for (number, text) in files.iter().enumerate() {
        std::fs::write(dir.path().join(format!("{number}.env")), text).unwrap();
    }
    let python = std::env::var("DOTENV_PYTHON").unwrap_or("/usr/bin/python3".into());
    let mut command = Command::new(python);
    command.args(["-c", ORACLE, &files.len().to_string()]).current_dir(dir.path());
    let output = command.env_clear().env("HOME", "/root").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Vars, BadLine> {
    let inherited = [("HOME".into(), "/root".into())].into();
    let from_the_plan = [("PORT".into(), "20000".into())].into();
    let vars = dotenv::parse(bytes.as_ref(), &inherited, &from_the_plan)?.into_iter();
    Ok(vars
        .map(|(name, value)| (name.into_string().unwrap(), value.into_string().unwrap()))
        .collect())
}

/// Each file, with what python-dotenv makes of it. Older versions take the comment of `A= # note` for
/// its value and `\\"` for an escaped quote, so they are not asked about those.
fn generated(file: impl Fn(&mut Rng) -> String) -> Vec<(String, Vars)> {
    let is_old = !python_dotenv(&["A= # note".into()])[0]["A"].is_empty();
    let disputed = |text: &String| {
        let comment = |after: &str| {
            !after.starts_with('#')
                && after.trim_start_matches([' ', '\t', '\u{a0}', '\x1f']).starts_with('#')
        };
        text.contains(r#"\\""#) || text.contains(r"\\'") || text.split('=').skip(1).any(comment)
    };
    let files = (0..).map(|seed| file(&mut Rng::with_seed(seed)));
    let files: Vec<_> = files.filter(|text| !is_old || !disputed(text)).take(2000).collect();
    let meanings = python_dotenv(&files);
    files.into_iter().zip(meanings).collect()
}

fn some(random: &mut Rng, most: usize, pieces: &[&str]) -> String {
    (0..random.usize(..=most)).map(|_| *random.choice(pieces).unwrap()).collect()
}

fn ordinary(random: &mut Rng) -> String {
    const TEXT: [&str; 17] = [
        "a",
        "007",
        "é",
        " ",
        "\t",
        "x=y",
        "a#b",
        " # c",
        "$A",
        "$$ ",
        ";",
        "${A}",
        "${HOME}",
        "${NONE:-d e}",
        "${A:-}",
        r"\n",
        r"\d",
    ];
    let mut lines = vec!["A=first".to_owned()];
    for _ in 0..random.usize(1..6) {
        let value = match random.usize(..4) {
            0 => format!(
                "\"{}\"",
                some(random, 6, &[&TEXT[..], &["'", "\\\"", r"\\", r"\t", "\n"]].concat())
            ),
            1 => {
                format!("'{}'", some(random, 6, &[&TEXT[..], &["\"", r"\'", r"\\", "\n"]].concat()))
            }
            _ => some(random, 4, &[&TEXT[..], &["it's", "{\"a\": 1}"]].concat()),
        };
        let start = some(random, 1, &["export ", "  ", "\texport\t"]);
        let name = random.choice(["A", "B", "db.url", "lower_case", "exported", "'C'"]).unwrap();
        let equals = random.choice(["=", "=", " = ", "= "]).unwrap();
        let end = some(random, 1, &[" ", " # it's \"so\"", "\t#"]);
        lines.push(format!("{start}{name}{equals}{value}{end}"));
        lines.push(some(random, 1, &["# B=\"", "; a note", ";B=1", "  ", "BARE", "export BARE"]));
    }
    lines.join("\n").replace('\n', random.choice(["\n", "\n", "\r\n", "\r"]).unwrap())
}

#[test]
fn an_ordinary_file_means_what_it_does_to_python_dotenv() {
    for (text, meaning) in generated(ordinary) {
        assert_eq!(parse(&text), Ok(meaning), "{text:?}");
    }
}

#[test]
fn any_other_file_means_the_same_too_or_is_refused() {
    const DEBRIS: [&str; 22] = [
        "A", "B", "\nA=", "\nB=", "=", " ", "\n", "\r", "#", "'", "\"", "\\", "n", "$", "${",
        "${A", "}", ":", ":-", "export ", "\u{a0}", "\x1f",
    ];
    let mut accepted = 0;
    for (text, meaning) in generated(|random| format!("A=1\nB={}", some(random, 10, &DEBRIS))) {
        if let Ok(vars) = parse(&text) {
            assert_eq!(vars, meaning, "{text:?}");
            accepted += 1;
        }
    }
    assert!((1000..1900).contains(&accepted), "{accepted}");
}

#[test]
fn a_line_has_the_value_that_its_writer_meant() {
    for (text, value) in [
        ("A= # note", ""),
        (r#"A="C:\\" # ""#, r"C:\"),
        ("A=${:-$}{B}", "${B}"),
        ("PORT=80\nA=:${PORT}", ":20000"),
        ("HOME=${HOME}/x\nA=${HOME}", "/root/x"),
        ("\u{feff}A=é", "é"),
    ] {
        assert_eq!(parse(text).unwrap()["A"], value, "{text:?}");
    }
    let windows: Vec<u8> = "\u{feff}A=é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(windows).unwrap()["A"], "é");
}

#[test]
fn a_refusal_names_its_line_and_no_value() {
    let doubling = format!("B=hunter2\n{}", "B=${B}${B}\n".repeat(64));
    for (text, line, fault) in [
        (&b"A='\n'\r\nB=hunter2${TYPO}"[..], 3, Fault::Unknown(Some("TYPO".into()))),
        (b"A='x${hunter2}'", 1, Fault::Unknown(None)),
        (b"A=1\nhunter2", 2, Fault::NoAssignment),
        (b"A: hunter2", 1, Fault::NoAssignment),
        (b"\nA=\"hunter2\nB=1", 2, Fault::OpenQuote),
        (b"A='it's hunter2'", 1, Fault::AfterQuote),
        (b"A=hunter2\nexport A", 2, Fault::Unset),
        (b"\nA=hunter2\xe9", 2, Fault::Encoding("UTF-8")),
        (b"A\0=\0", 1, Fault::Nul),
        (doubling.as_bytes(), 20, Fault::TooLarge),
    ] {
        let refusal = parse(text).unwrap_err();
        assert!(!refusal.to_string().contains("hunter2"));
        assert_eq!(refusal, BadLine { line, fault });
    }
}
