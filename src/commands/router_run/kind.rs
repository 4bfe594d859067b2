//! Each kind of router's flags, which are its keys in a plan.

use std::net::SocketAddr;

use usher_model::spec::{Balancer, Command, Network};

use crate::error::Error;

#[derive(Clone, clap::Subcommand)]
pub enum Kind {
    /// The built-in proxy: HTTP/1.1, h2c and WebSockets
    Http {
        /// Where to take requests
        #[arg(long, value_name = "IP:PORT")]
        listen: SocketAddr,
        /// The peers whose X-Forwarded-* and Forwarded are kept, as addresses or networks joined by
        /// commas; with no value, none [default: 127.0.0.1,::1]
        #[arg(long, alias = "trusted_proxies", value_name = "NETWORKS", value_delimiter = ',', num_args = 0..=1)]
        trusted_proxies: Option<Vec<Network>>,
    },

    /// Keep the servers of an HAProxy backend, through its runtime socket
    Haproxy {
        /// A stats socket with `level admin`
        #[arg(long, value_name = "PATH")]
        socket: String,
        /// The backend to add servers to
        #[arg(long, value_name = "NAME")]
        backend: String,
        /// The master's socket (haproxy -W -S), to see requests in old workers after a reload
        #[arg(long, alias = "master_socket", value_name = "PATH")]
        master_socket: Option<String>,
        /// Options for each server, such as "check maxconn 100"
        #[arg(long, alias = "server_options", value_name = "TEXT")]
        server_options: Option<String>,
        /// Required: the configuration file with the backend's section, in which the servers are kept
        /// for a reload; `none` accepts 503s after each reload
        #[arg(long, alias = "server_file", value_name = "PATH")]
        server_file: Option<String>,
    },

    /// Keep the servers of an nginx upstream, and reload nginx
    Nginx {
        /// The file of servers that nginx includes
        #[arg(long, alias = "upstream_file", value_name = "PATH")]
        upstream_file: String,
        /// The pid file of nginx's master process
        #[arg(long, alias = "pid_file", value_name = "PATH")]
        pid_file: String,
        /// Added to each server line; max_fails=0 is too, unless this sets it
        #[arg(long, alias = "server_options", value_name = "TEXT", default_value = "max_fails=0", value_parser = Balancer::nginx_options)]
        server_options: String,
    },

    /// Drive any load balancer with shell commands, which get $USHER_ENDPOINT
    Exec {
        /// Adds the endpoint
        #[arg(long, value_name = "COMMAND")]
        add: String,
        /// Stops new requests to the endpoint
        #[arg(long, value_name = "COMMAND")]
        remove: String,
        /// Exits 0 once nothing is in flight to the endpoint; without it, drains are assumed
        #[arg(long, value_name = "COMMAND")]
        drained: Option<String>,
        /// Prints the endpoints that get new requests, one a line, so that drift is repaired
        #[arg(long, value_name = "COMMAND")]
        list: Option<String>,
    },

    /// Publish the service in Kubernetes, as a Service without a selector
    Kubernetes {
        /// The Service's namespace [default: the context's]
        #[arg(long, value_name = "NAME")]
        namespace: Option<String>,
        /// The Service's name [default: the service's own]
        #[arg(long, value_name = "NAME")]
        name: Option<String>,
        /// The port on which pods reach the Service [default: the one that it has, else 80]
        #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
        service_port: Option<u16>,
        /// A kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
        #[arg(long, value_name = "PATH")]
        kubeconfig: Option<String>,
        /// A context in the kubeconfig [default: its current one]
        #[arg(long, value_name = "NAME")]
        context: Option<String>,
    },

    /// The router that an agent describes in $USHER_ROUTER
    #[command(hide = true)]
    Placed,
}

impl Kind {
    /// `None` for a placed router.
    pub fn balancer(self) -> Result<Option<Balancer>, Error> {
        Ok(Some(match self {
            Self::Http { listen, trusted_proxies } => Balancer::Http {
                listen,
                trusted_proxies: trusted_proxies.unwrap_or_else(Network::localhost),
            },
            Self::Haproxy { socket, backend, master_socket, server_options, server_file } => {
                let server_file = server_file.ok_or_else(|| {
                    Error::input(
                        "HAProxy would answer 503 after each reload: give --server-file the configuration \
                         file that holds the backend, or accept that with --server-file none",
                    )
                })?;
                let server_file = Some(server_file).filter(|file| file != "none");
                Balancer::Haproxy { socket, backend, master_socket, server_options, server_file }
            }
            Self::Nginx { upstream_file, pid_file, server_options } => {
                Balancer::Nginx { upstream_file, pid_file, server_options }
            }
            Self::Exec { add, remove, drained, list } => Balancer::Exec {
                add: Command::Shell(add),
                remove: Command::Shell(remove),
                drained: drained.map(Command::Shell),
                list: list.map(Command::Shell),
            },
            Self::Kubernetes { namespace, name, service_port, kubeconfig, context } => {
                Balancer::Kubernetes { namespace, name, service_port, kubeconfig, context }
            }
            Self::Placed => return Ok(None),
        }))
    }
}
