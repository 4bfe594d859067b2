//! `usher ui`.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use usher_proto::v1::GetLeaderRequest;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;
use crate::signals::Stops;
use crate::ui::{Caller, Route, Server};

/// Serve a live, read-only page about the fleet to a browser on this machine
///
/// It prints a link with a token, without which the page shows nothing. The page shows what your own
/// credentials may see.
#[derive(clap::Args)]
pub struct Args {
    /// The page to open: a link that someone shared, or its path, such as /plans/shop
    #[arg(value_name = "LINK", default_value = "/")]
    page: Route,

    /// Where to listen, on loopback; port 0 is any that is free
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address: SocketAddr =
        text.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:7490")?;
    let tunnel = || format!("ssh -L {0}:127.0.0.1:{0} HOST", address.port());
    match address.ip().is_loopback() {
        true => Ok(address),
        false => {
            Err(format!("the page is served on loopback only; from elsewhere, use `{}`", tunnel()))
        }
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (client, mut stops) = (globals.client()?, Stops::listen()?);
    let unusable = |error| Error::Input(format!("cannot use --listen {}: {error}", args.listen));
    let listener = TcpListener::bind(args.listen).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let serve = async {
        match call!(client, get_leader, GetLeaderRequest {}) {
            // That is when someone on call most wants the page, and it says so itself.
            Ok(_) | Err(usher_client::Error::NoLeader(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let server = Server::new(client.clone(), Caller::new(client.config())?)?;
        let link = format!("http://{address}{}#token={}", args.page, server.token());
        output::either(globals.json, &serde_json::json!({ "link": link }), |_| {
            format!("{link}\n")
        })?;
        output::note("Open that link, and keep it to yourself. Ctrl-C stops the page.");
        match server.serve(listener).await {}
    };
    tokio::select! {
        result = serve => result,
        () = stops.next() => Ok(()),
    }
}
