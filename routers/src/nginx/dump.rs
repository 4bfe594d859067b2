//! What nginx's configuration means for a drain, from the output of `nginx -T`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Bounds the nesting of blocks and of `include`s.
const DEPTH: usize = 32;

const PASSES: [&str; 5] = ["proxy_pass", "grpc_pass", "fastcgi_pass", "scgi_pass", "uwsgi_pass"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Config {
    /// After this long an old worker closes the connections that it still has.
    pub shutdown_timeout: Option<Duration>,
    /// A reload closes the keep-alive connections of the upstream's clients with no notice.
    pub closes_idle: bool,
    /// The targets of the `error_log`s that take errors. With no `error_log` at all, `stderr`.
    pub error_logs: BTreeSet<String>,
}

struct Directive {
    words: Vec<String>,
    block: Vec<Directive>,
}

/// The files of a dump, the main one first.
struct Files<'a>(Vec<(&'a Path, &'a str)>);

impl Config {
    /// `globals` is what nginx was given with `-g`. `None` unless the configuration has an `upstream`
    /// that includes a file for which `is_ours` holds, and a timeout that makes sense.
    pub fn parse(dump: &str, globals: &str, is_ours: impl Fn(&Path) -> bool) -> Option<Self> {
        let dump = format!("\n{dump}");
        let files = dump.split("\n# configuration file ").skip(1);
        let files = files.filter_map(|file| file.split_once(":\n"));
        let files = Files(files.map(|(path, text)| (Path::new(path), text)).collect());
        let main = format!("{globals}\n{}", files.0.first()?.1);
        let main = files.block(&mut tokens(&main).into_iter(), 0)?;

        let all = flatten(&main);
        let named = |name: &'static str| all.iter().filter(move |it| it.word(0) == name);
        let includes_ours =
            |it: &Directive| it.word(0) == "include" && is_ours(Path::new(it.word(1)));
        let upstreams = named("upstream").filter(|it| it.block.iter().any(includes_ours));
        let upstreams: Vec<&str> = upstreams.map(|it| it.word(1)).collect();
        let shutdown_timeout = match named("worker_shutdown_timeout").next() {
            Some(it) => Some(duration(it.word(1))?).filter(|timeout| !timeout.is_zero()),
            None => None,
        };
        let logs =
            named("error_log").filter(|it| !["crit", "alert", "emerg"].contains(&it.word(2)));
        let mut error_logs: BTreeSet<String> = logs.map(|it| it.word(1).to_owned()).collect();
        if !main.iter().any(|it| it.word(0) == "error_log") {
            error_logs.insert("stderr".into());
        }
        let closes_idle =
            named("http").any(|http| closes_idle(&http.block, &upstreams, true, false));
        (!upstreams.is_empty()).then_some(Self { shutdown_timeout, closes_idle, error_logs })
    }
}

impl Directive {
    fn word(&self, index: usize) -> &str {
        self.words.get(index).map_or("", String::as_str)
    }
}

impl Files<'_> {
    /// Reads up to the end of a block. An `include` becomes one with the full path of each file that
    /// it matches, followed by that file's directives. `None` if it nests too deep.
    fn block(
        &self,
        input: &mut impl Iterator<Item = Token>,
        depth: usize,
    ) -> Option<Vec<Directive>> {
        if depth == DEPTH {
            return None;
        }
        let (mut directives, mut words) = (Vec::new(), Vec::<String>::new());
        while let Some(token) = input.next() {
            let block = match token {
                Token::Word(word) => {
                    words.push(word);
                    continue;
                }
                Token::Close => break,
                Token::Open => self.block(input, depth + 1)?,
                Token::End => Vec::new(),
            };
            let directive = Directive { words: std::mem::take(&mut words), block };
            if directive.word(0) != "include" {
                directives.push(directive);
                continue;
            }
            let wanted = self.0[0].0.with_file_name("").join(directive.word(1));
            let pattern = glob::Pattern::new(&wanted.to_string_lossy()).unwrap_or_default();
            let options =
                glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
            for (path, text) in &self.0 {
                if *path == wanted || pattern.matches_path_with(path, options) {
                    let words = vec!["include".into(), path.to_string_lossy().into()];
                    directives.push(Directive { words, block: Vec::new() });
                    directives.extend(self.block(&mut tokens(text).into_iter(), depth + 1)?);
                }
            }
        }
        Some(directives)
    }
}

fn flatten(block: &[Directive]) -> Vec<&Directive> {
    block.iter().flat_map(|it| [it].into_iter().chain(flatten(&it.block))).collect()
}

/// `keeps` and `spares` are the inherited `keepalive_timeout` and `keepalive_min_timeout`: whether each
/// is above zero.
fn closes_idle(block: &[Directive], upstreams: &[&str], keeps: bool, spares: bool) -> bool {
    let is_set = |name| {
        let directive = block.iter().find(|it| it.word(0) == name)?;
        Some(duration(directive.word(1)) != Some(Duration::ZERO))
    };
    let keeps = is_set("keepalive_timeout").unwrap_or(keeps);
    let spares = is_set("keepalive_min_timeout").unwrap_or(spares);
    let passes = |it: &Directive| {
        let target = it.word(1).split_once("://").map_or(it.word(1), |(_, rest)| rest);
        let host = target.split('/').next().unwrap_or_default();
        PASSES.contains(&it.word(0)) && (host.contains('$') || upstreams.contains(&host))
    };
    block.iter().any(|it| {
        (keeps && !spares && passes(it)) || closes_idle(&it.block, upstreams, keeps, spares)
    })
}

/// A bare number is in seconds.
fn duration(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(text).ok())
}

enum Token {
    Word(String),
    Open,
    Close,
    End,
}

fn tokens(text: &str) -> Vec<Token> {
    let (mut tokens, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(first) = chars.next() {
        match first {
            '#' => while chars.next_if(|&c| c != '\n').is_some() {},
            '{' => tokens.push(Token::Open),
            '}' => tokens.push(Token::Close),
            ';' => tokens.push(Token::End),
            _ if first.is_whitespace() => {}
            '"' | '\'' => {
                let mut word = String::new();
                while let Some(c) = chars.next().filter(|&c| c != first) {
                    word.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                tokens.push(Token::Word(word));
            }
            _ => {
                let mut word = String::from(first);
                let goes_on = |word: &str, c: char| match c {
                    _ if word.ends_with('\\') => true,
                    '{' => word.ends_with('$'),
                    _ => c != ';' && !c.is_whitespace(),
                };
                while let Some(c) = chars.next_if(|&c| goes_on(&word, c)) {
                    word.push(c);
                }
                tokens.push(Token::Word(word));
            }
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(main: &str, http: &str, server: &str) -> Option<Config> {
        let dump = format!(
            "# configuration file /n/nginx.conf:\n{main}\nhttp {{ {http} include sites/*; }}\n
# configuration file /n/sites/shop:
upstream web {{ keepalive_timeout 0; include /n/web.conf; }} # }}
server {{ location / {{ return 200 '}} ;'; }} location /api {{ proxy_pass http://api; }} }}
server {{ set $a ${{b}}c; location / {{ proxy_pass http://web/; }} {server} }}\n
# configuration file /n/web.conf:\nserver 10.0.0.1:80;\n"
        );
        Config::parse(&dump, "daemon off;", |path| path == Path::new("/n/web.conf"))
    }

    #[test]
    fn a_file_that_includes_itself_is_not_understood() {
        assert_eq!(parse("", "", "include sites/*; include sites/*;"), None);
    }

    #[test]
    fn keep_alive_is_judged_where_requests_go_to_the_upstream() {
        for (http, server, closes) in [
            ("", "", true),
            ("keepalive_timeout 0;", "", false),
            ("keepalive_timeout 65;", "keepalive_timeout 0s;", false),
            ("keepalive_timeout 0;", "keepalive_timeout 65;", true),
            ("keepalive_min_timeout 5s;", "", false),
            ("# keepalive_timeout 0;\n", "", true),
        ] {
            assert_eq!(parse("", http, server).unwrap().closes_idle, closes, "{http} {server}");
        }
    }

    #[test]
    fn the_shutdown_timeout_and_the_logs_that_take_errors_are_found() {
        let config =
            parse("worker_shutdown_timeout 90; error_log a crit;", "error_log b;", "").unwrap();
        assert_eq!(config.shutdown_timeout, Some(Duration::from_secs(90)));
        assert_eq!(config.error_logs, ["b".to_owned()].into());
        assert_eq!(parse("worker_shutdown_timeout 0;", "", "").unwrap().shutdown_timeout, None);
        assert_eq!(Config::parse("# configuration file /a:\nhttp {}\n", "", |_| true), None);
    }
}
