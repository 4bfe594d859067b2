//! Settings of HTTP probes and of the built-in proxy, as users write them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::textual::as_text;

/// One status code, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statuses {
    pub first: u16,
    pub last: u16,
}

impl Statuses {
    pub const SUCCESS: Self = Self { first: 200, last: 299 };

    pub fn contains(self, status: u16) -> bool {
        (self.first..=self.last).contains(&status)
    }
}

impl FromStr for Statuses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (first, last) = match (text.strip_suffix("xx"), text.split_once('-')) {
            (Some(class), _) => (format!("{class}00"), format!("{class}99")),
            (None, Some((first, last))) => (first.to_owned(), last.to_owned()),
            (None, None) => (text.clone(), text.clone()),
        };
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 200..), Ok(last @ ..=599)) if first <= last => Ok(Self { first, last }),
            _ => Err("write a code from 200 to 599, or a range such as 200-399 or 2xx"),
        }
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last } = self;
        if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }
    }
}

as_text!(Statuses);

/// One IP address, or a network of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    /// An IPv4 peer of an IPv6 socket counts by its IPv4 address.
    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "write an IP address, or a network such as 10.0.0.0/8")
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

as_text!(Network);

/// Refuses a header that a probe could not send as it is written.
pub fn check_header(name: &str, value: &str) -> Result<(), &'static str> {
    let token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    let in_host = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let framing = ["connection", "content-length", "transfer-encoding", "upgrade"];
    if name.is_empty() || !name.chars().all(token) {
        Err("a header's name has ASCII letters, digits and `-`, and no space or colon")
    } else if framing.contains(&name.to_ascii_lowercase().as_str()) {
        Err("the probe sets this header itself")
    } else if value.contains(|c: char| c.is_control() && c != '\t') {
        Err("a header's value is one line, with no control characters")
    } else if name.eq_ignore_ascii_case("host") && (value.is_empty() || !value.chars().all(in_host))
    {
        Err("Host is a name in ASCII or an address, perhaps with a port: no scheme and no path")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_are_a_code_a_range_or_a_class() {
        let read = |text: &str| text.parse::<Statuses>().map(|it| it.to_string()).ok();
        assert_eq!(read("301").as_deref(), Some("301"));
        assert_eq!(read("200 - 399").as_deref(), Some("200-399"));
        assert_eq!(read("2XX").as_deref(), Some("200-299"));
        for bad in ["", "101", "600", "399-200", "20xx", "ok"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_network_holds_its_ipv4_peers_on_either_kind_of_socket() {
        let network: Network = "10.0.0.0/8".parse().unwrap();
        let holds = |address: &str| network.contains(address.parse().unwrap());
        assert_eq!(["10.1.2.3", "::ffff:10.1.2.3", "11.0.0.1"].map(holds), [true, true, false]);
    }
}
