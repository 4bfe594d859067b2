//! The Rust client of usher.
//!
//! A [`Client`] finds the leader among the coordinators. Through it a program can follow a service's
//! [`Endpoints`], call the service over a [`Balanced`] channel, hold a [`lease`], or [`route`] for a
//! load balancer of its own.
//!
//! ```no_run
//! use futures_util::TryStreamExt;
//! use usher_client::{Client, Config};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let web = Client::new(Config::from_env()?)?.endpoints("shop/web".parse()?);
//!
//! // For any generated tonic client. No instance is stopped while it has a call in flight there.
//! let channel = web.channel().await?;
//!
//! let mut watch = web.watch();
//! while let Some(endpoints) = watch.try_next().await? {
//!     println!("{} instances serve", endpoints.len());
//! }
//! # Ok(())
//! # }
//! ```

pub mod blob;
mod connection;
mod endpoints;
pub mod lease;
pub mod route;

pub use usher_model::ids::{RouterId, StepId};
pub use usher_model::route::Endpoint;

pub use self::connection::{
    Address, BadAddress, Channel, Client, Config, ConfigError, Error, Link, Patience, Redial,
    default_data_dir, parse_switch,
};
pub use self::endpoints::{Balanced, Endpoints};

/// This machine's name, with only the characters that an id may have.
pub fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-")
}
