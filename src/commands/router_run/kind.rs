//! Each kind of router as a subcommand, whose flags are its keys in a plan.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use usher_model::keys::{Absent, Key, Section, Shape};
use usher_model::spec::Balancer;

use crate::error::Error;

/// The router that an agent describes in $USHER_ROUTER.
const PLACED: &str = "placed";
/// One errand with that router's settings, for its successor.
const ERRAND: &str = "errand";

pub struct Kind {
    name: String,
    flags: ArgMatches,
}

fn kinds() -> impl Iterator<Item = (&'static Key, &'static Section)> {
    Balancer::KINDS.iter().filter_map(|kind| match kind.shape {
        Shape::Section(section) => Some((kind, section)),
        _ => None,
    })
}

fn flag(key: &Key) -> Option<Arg> {
    let (long, help) = (usher_plan::flag_name(key), key.help());
    let flag = Arg::new(key.name)
        .value_name(key.placeholder?)
        .required(matches!(key.absent, Absent::Refused))
        .aliases((long != key.name).then_some(key.name))
        .long(long);
    Some(match key.shape {
        Shape::List(_) => flag
            .help(format!("{help} Join them with commas; with no value, there are none"))
            .action(ArgAction::Append)
            .value_delimiter(',')
            .num_args(0..=1),
        _ => flag.help(help.trim_end_matches('.').to_owned()),
    })
}

impl Kind {
    pub fn is_errand(&self) -> bool {
        self.name == ERRAND
    }

    /// `None` for a placed router.
    pub fn balancer(&self) -> Result<Option<Balancer>, Error> {
        let Some((_, section)) = kinds().find(|(kind, _)| kind.name == self.name) else {
            return Ok(None);
        };
        let given = |key: &Key| {
            let values = key.placeholder.and_then(|_| self.flags.get_many::<String>(key.name))?;
            Some(values.cloned().collect())
        };
        usher_plan::balancer_from_flags(&self.name, section, given).map(Some).map_err(Error::Input)
    }
}

impl clap::Subcommand for Kind {
    fn augment_subcommands(command: Command) -> Command {
        let subcommands = kinds().map(|(kind, section)| {
            let about = kind.doc.trim().trim_end_matches('.');
            Command::new(kind.name).about(about).args(section.keys().filter_map(flag))
        });
        command
            .subcommands(subcommands)
            .subcommands([PLACED, ERRAND].map(|it| Command::new(it).hide(true)))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        [PLACED, ERRAND].contains(&name) || kinds().any(|(kind, _)| kind.name == name)
    }
}

impl clap::FromArgMatches for Kind {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (name, flags) =
            matches.subcommand().ok_or_else(|| clap::Error::new(ErrorKind::MissingSubcommand))?;
        Ok(Self { name: name.to_owned(), flags: flags.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|kind| *self = kind)
    }
}

#[cfg(test)]
mod tests {
    use clap::{FromArgMatches, Subcommand};

    use super::*;

    fn from_flags(words: &[&str]) -> Result<Balancer, String> {
        let command = Kind::augment_subcommands(Command::new("run").no_binary_name(true));
        let matches = command.try_get_matches_from(words).map_err(|it| it.to_string())?;
        let balancer = Kind::from_arg_matches(&matches).unwrap().balancer();
        balancer.map(Option::unwrap).map_err(|it| it.to_string())
    }

    fn from_keys(keys: &str) -> Balancer {
        let plan = format!("name: a\nrouters: {{r: {{service: b/web, {keys}}}}}");
        let plan = usher_plan::check("plan", plan.as_bytes(), &Default::default()).unwrap().plan;
        plan.steps.values().next().unwrap().router().unwrap().balancer.clone()
    }

    #[test]
    fn flags_mean_what_their_keys_do() {
        for (flags, keys) in [
            ("http --listen localhost:80", "http: {listen: 'localhost:80'}"),
            (
                "http --listen [::]:80 --trusted-proxies",
                "http: {listen: '[::]:80', trusted_proxies: []}",
            ),
            (
                "http --listen [::]:80 --trusted_proxies 10.0.0.0/8,::1",
                "http: {listen: '[::]:80', trusted_proxies: [10.0.0.0/8, '::1']}",
            ),
            (
                "haproxy --socket s --backend b --master_socket m --server-file none",
                "haproxy: {socket: s, backend: b, master_socket: m, server_file: none}",
            ),
            ("tcp --listen [::1]:5432", "tcp: {listen: '[::1]:5432'}"),
            ("tcp --listen [::1]:5432 --idle 3s", "tcp: {listen: '[::1]:5432', idle: 3s}"),
            ("nginx --upstream-file u --pid-file p", "nginx: {upstream_file: u, pid_file: p}"),
            ("exec --add null --remove ${{x}}", "exec: {add: 'null', remove: '$${{x}}'}"),
            ("kubernetes --service-port 81", "kubernetes: {service_port: 81}"),
        ] {
            assert_eq!(from_flags(&flags.split(' ').collect::<Vec<_>>()), Ok(from_keys(keys)));
        }
    }

    #[test]
    fn flags_are_checked_as_their_keys_are() {
        for (flags, words) in [
            (&["http", "--listen=:81"][..], "0.0.0.0:81"),
            (&["http"], "--listen"),
            (&["tcp", "--listen=[::1]:1", "--idle=0s"], "--idle"),
            (&["nginx", "--upstream-file=~/web.conf", "--pid-file=p"], "`--upstream-file` must be"),
            (&["exec", "--add=a", "--remove= "], "`--remove` names no program"),
            (&["exec", "--add=a", "--remove=b", "--shared=false"], "--shared"),
            (&["kubernetes", "--name=Web"], "lower-case"),
            (&["kubernetes", "--service-port=0"], "from 1 to 65535"),
        ] {
            let error = from_flags(flags).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
