//! What a template sees: `vars`, `env`, `addrs` and `peers`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use usher_model::spec::Inputs;
use usher_model::variables;

use crate::Cause;

/// The last name that was looked up in vain. The engine's error does not say which it was.
#[derive(Clone, Debug, Default)]
pub(crate) struct Misses(Arc<Mutex<Option<(Cause, String)>>>);

impl Misses {
    pub fn last(&self) -> Option<(Cause, String)> {
        self.0.lock().ok()?.clone()
    }

    fn note(&self, cause: Cause, name: &str) -> Option<Value> {
        *self.0.lock().ok()? = Some((cause, name.to_owned()));
        None
    }
}

/// Addresses whose variable is not set, as during `prepare`, are left undefined.
pub(crate) fn of(inputs: &Inputs, env: BTreeMap<String, String>, misses: &Misses) -> Value {
    let list = |text: &str, has_port: bool| -> Value {
        let sockets = text.split(',').filter(|_| !text.is_empty());
        let address =
            |socket| Value::from_object(Address { socket, has_port, misses: misses.clone() });
        sockets.map(|it| it.parse().map_or(Value::UNDEFINED, address)).collect()
    };
    let addrs = inputs.addrs.iter();
    let addrs = addrs.filter_map(|(name, variable)| Some((name, list(env.get(variable)?, true))));
    // With several named ports and no main one, a peer is only a host.
    let main = variables::peers("");
    let peers = env.range(main.clone()..).next().filter(|(name, _)| name.starts_with(&main));
    let peers = peers.map_or(Value::UNDEFINED, |(name, text)| list(text, *name == main));
    Value::from_pairs([
        ("vars", Value::from_pairs(&inputs.vars)),
        ("addrs", Value::from_pairs(addrs)),
        ("peers", peers),
        ("env", Value::from_object(Env { env, misses: misses.clone() })),
    ])
}

struct Env {
    env: BTreeMap<String, String>,
    misses: Misses,
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.env.keys().fmt(f)
    }
}

impl Object for Env {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        self.env.get(name).map(Value::from).or_else(|| self.misses.note(Cause::Unset, name))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.env.keys().map(Value::from).collect())
    }
}

/// Prints as `host:port`.
#[derive(Debug)]
struct Address {
    socket: SocketAddr,
    has_port: bool,
    misses: Misses,
}

impl Object for Address {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "host" => Some(self.socket.ip().to_string().into()),
            "port" if self.has_port => Some(self.socket.port().into()),
            other => self.misses.note(Cause::Text, other),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_port { write!(f, "{}", self.socket) } else { write!(f, "{}", self.socket.ip()) }
    }
}
