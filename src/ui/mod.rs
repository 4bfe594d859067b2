//! The live page. A browser gets a frame with no data in it, whose script then asks for the present
//! page's content a few times a second and patches the differences in.
//!
//! It asks, and holds no stream, because a browser opens only six connections to one server.

mod caller;
mod logs;
mod pages;
mod route;
mod server;
mod source;

pub use self::caller::Caller;
pub use self::route::Route;
pub use self::server::Server;
