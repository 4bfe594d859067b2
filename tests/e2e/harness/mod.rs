//! A fleet in a temporary folder, driven through the command line as an operator would.
//!
//! ```ignore
//! let fleet = Fleet::start(); // or Fleet::on(Store::Etcd), or Fleet::builder()
//! let agent = fleet.agent("a");
//! let front = usher_testkit::address();
//! fleet.apply(&format!(
//!     "{}routers:\n  front: {{service: web, http: {{listen: '{front}'}}}}",
//!     shop(3),
//! ));
//!
//! let load = Load::start(front);
//! let slow = fleet.hold(front, "slow"); // in flight until it is released
//! let restart = fleet.spawn(&["restart", "shop/web"]);
//! fleet.wait_until_withdrawn("shop/web", slow.by.address);
//! assert!(slow.by.is_running());
//! slow.release().expect("the slow request was lost");
//! assert!(restart.wait().success());
//! load.stop().assert_no_loss();
//!
//! assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 3]);
//! fleet.run(&["restart", "shop/nothing"]).expect_code(2).expect_text("nothing");
//! ```
//!
//! Everything runs in the fleet's folder with a clean environment, and with `usher` and `server`
//! (`examples/server.rs`) on its `PATH`. Dropping the fleet kills every process that it caused,
//! shims and services included. A failing test prints all their logs.

mod builder;
mod fleet;
mod operator;
mod output;
mod server;

pub use builder::{Builder, Store};
pub use fleet::{Fleet, usher};
pub use output::Output;
pub use server::{Held, Instance, shop};
