//! The sections of a configuration, and which of its frontends lose requests at a reload. `fuzz/`
//! compiles this file too.

const SECTIONS: [&str; 18] = [
    "acme",
    "backend",
    "cache",
    "crt-store",
    "defaults",
    "fcgi-app",
    "frontend",
    "global",
    "http-errors",
    "listen",
    "log-forward",
    "mailers",
    "peers",
    "program",
    "resolvers",
    "ring",
    "traces",
    "userlist",
];

/// Without this option an old worker closes its idle connections at once, under any request that a
/// client is just sending.
const OPTION: &str = "idle-close-on-response";

pub(super) struct Layout(Vec<Part>);

/// A section, in words and without comments.
pub(super) struct Part {
    head: Vec<String>,
    /// Where its second line begins in the text.
    body: usize,
    lines: Vec<Vec<String>>,
}

impl Layout {
    pub fn parse(text: &[u8]) -> Self {
        let (mut parts, mut end) = (Vec::<Part>::new(), 0);
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            end += line.len();
            let line = String::from_utf8_lossy(line);
            let words = line.split('#').next().unwrap_or_default().split_whitespace();
            let words: Vec<String> =
                words.map(|word| word.trim_matches(['"', '\'']).into()).collect();
            match (words.first(), parts.last_mut()) {
                (Some(first), _) if SECTIONS.contains(&first.as_str()) => {
                    parts.push(Part { head: words, body: end, lines: Vec::new() });
                }
                (Some(_), Some(part)) => part.lines.push(words),
                _ => {}
            }
        }
        Self(parts)
    }

    pub fn global(&self) -> impl Iterator<Item = &[String]> {
        self.0.iter().filter(|part| part.head[0] == "global").flat_map(Part::lines)
    }

    /// The lines of a backend, and of the `defaults` that it inherits.
    pub fn backend(&self, name: &str) -> Vec<&[String]> {
        let own = (0..self.0.len()).filter(|&index| self.0[index].is_backend(name));
        own.flat_map(|index| self.lineage(index)).flat_map(Part::lines).collect()
    }

    /// The lines of the `defaults` that a backend inherits, with those that prevail last.
    pub fn inherited(&self, name: &str) -> Vec<&[String]> {
        let own = (0..self.0.len()).filter(|&index| self.0[index].is_backend(name));
        let defaults = own.flat_map(|index| self.lineage(index).into_iter().skip(1).rev());
        defaults.flat_map(Part::lines).collect()
    }

    /// The HTTP frontends that may lead to `backend`, and neither set nor clear the option.
    pub fn hasty_frontends(&self, backend: &str) -> Vec<&Part> {
        let is_hasty = |&index: &usize| {
            let lineage = self.lineage(index);
            let modes = lineage.iter().map(|part| part.values("mode").collect::<Vec<_>>());
            // There are several under `.if`, and HAProxy warns of the option in `mode tcp`.
            let is_http = (modes.into_iter().find(|modes| !modes.is_empty()))
                .is_some_and(|modes| modes.iter().all(|mode| *mode == "http"));
            let mut words = lineage.iter().flat_map(|part| part.lines()).flatten();
            is_http && !words.any(|word| word == OPTION)
        };
        let leading = (0..self.0.len()).filter(|&index| self.0[index].leads_to(backend));
        leading.filter(is_hasty).map(|index| &self.0[index]).collect()
    }

    /// A proxy's section, then the `defaults` that it inherits, nearest first.
    fn lineage(&self, mut index: usize) -> Vec<&Part> {
        let mut lineage = Vec::new();
        loop {
            let part = &self.0[index];
            lineage.push(part);
            let from = part.head.iter().skip_while(|word| *word != "from").nth(1);
            let is_parent = |other: &Part| {
                other.head[0] == "defaults"
                    && from.map_or(part.head[0] != "defaults", |from| other.name() == from)
            };
            match self.0[..index].iter().rposition(is_parent) {
                Some(parent) => index = parent,
                None => return lineage,
            }
        }
    }
}

impl Part {
    pub fn name(&self) -> &str {
        self.head.get(1).map_or("", String::as_str)
    }

    fn lines(&self) -> impl Iterator<Item = &[String]> {
        self.lines.iter().map(Vec::as_slice)
    }

    fn values(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.lines().filter(move |line| line[0] == keyword).filter_map(|line| Some(&**line.get(1)?))
    }

    fn is_backend(&self, name: &str) -> bool {
        matches!(&*self.head[0], "backend" | "listen") && self.name() == name
    }

    fn leads_to(&self, backend: &str) -> bool {
        let mut named = self.values("default_backend").chain(self.values("use_backend"));
        matches!(&*self.head[0], "frontend" | "listen")
            && self.values("bind").next().is_some()
            && (self.is_backend(backend)
                || named.any(|to| to == backend || to.contains(['%', '$'])))
    }
}

/// Gives the option to each of the [hasty frontends](Layout::hasty_frontends) in `text`.
pub(super) fn spare_idle_clients(text: &[u8], backend: &str) -> Vec<u8> {
    let line = format!("    option {OPTION}  # usher-added: a reload loses requests without it\n");
    let mut new = text.to_vec();
    for frontend in Layout::parse(text).hasty_frontends(backend).iter().rev() {
        new.splice(frontend.body..frontend.body, line.bytes());
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_frontends_of_the_backend_that_have_not_chosen_get_the_option() {
        let text = "defaults web\n mode http\ndefaults raw\n mode tcp
            frontend tcp\n bind :1\n default_backend web
            frontend named from web\n bind :2\n use_backend web if x
            defaults\n mode http
            frontend other\n bind :3\n default_backend api
            frontend mapped\n bind :4\n use_backend %[path,map(x)]
            frontend declined\n bind :5\n no option idle-close-on-response\n default_backend web
            listen web\n bind :6
            defaults\n mode http\n option idle-close-on-response
            frontend inherits\n bind :7\n default_backend web";
        let layout = Layout::parse(text.as_bytes());
        let hasty: Vec<_> = layout.hasty_frontends("web").into_iter().map(Part::name).collect();
        assert_eq!(hasty, ["named", "mapped", "web"]);

        let new = spare_idle_clients(text.as_bytes(), "web");
        assert!(Layout::parse(&new).hasty_frontends("web").is_empty());
        let new = String::from_utf8(new).unwrap();
        assert!(new.lines().filter(|line| !line.contains("usher-")).eq(text.lines()));
    }
}
