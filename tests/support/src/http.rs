//! A blocking HTTP/1.1 client that never retries and never reconnects behind the caller's back, as
//! libraries do. That would hide the very losses that the tests look for.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::wait::BOUND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether the server said that this is the connection's last response.
    pub fn closes(&self) -> bool {
        self.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"))
    }
}

/// One `GET` on a new connection.
pub fn get(address: SocketAddr, path: &str) -> io::Result<Response> {
    Connection::open(address)?.request("GET", path, "")
}

/// One `POST` on a new connection.
pub fn post(address: SocketAddr, path: &str) -> io::Result<Response> {
    Connection::open(address)?.request("POST", path, "order")
}

/// A keep-alive connection.
#[derive(Debug)]
pub struct Connection {
    address: SocketAddr,
    stream: BufReader<TcpStream>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, BOUND)?;
        stream.set_read_timeout(Some(BOUND))?;
        stream.set_nodelay(true)?;
        Ok(Self { address, stream: BufReader::new(stream) })
    }

    pub fn request(&mut self, method: &str, path: &str, body: &str) -> io::Result<Response> {
        self.send(method, path, body)?;
        self.receive()
    }

    /// Sends a request and leaves it in flight until [`Self::receive`].
    pub fn send(&mut self, method: &str, path: &str, body: &str) -> io::Result<()> {
        let (host, length) = (self.address, body.len());
        let head = format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}");
        self.write(&format!("{head}\r\n\r\n{body}"))
    }

    /// Sends a request that the caller has spelt out.
    pub fn write(&mut self, request: &str) -> io::Result<()> {
        self.stream.get_mut().write_all(request.as_bytes())
    }

    pub fn receive(&mut self) -> io::Result<Response> {
        let first = self.line()?;
        let status = first.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| malformed(&first))?;
        let mut response = Response { status, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            response.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        response.body = String::from_utf8_lossy(&self.body(&response)?).into_owned();
        Ok(response)
    }

    fn body(&mut self, head: &Response) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if let Some(length) = head.header("content-length") {
            self.append(length, 10, &mut body)?;
        } else if head.header("transfer-encoding").is_some() {
            loop {
                let length = self.line()?;
                let length = self.append(&length, 16, &mut body)?;
                self.line()?;
                if length == 0 {
                    break;
                }
            }
        } else if !matches!(head.status, 101 | 204 | 304) {
            self.stream.read_to_end(&mut body)?;
        }
        Ok(body)
    }

    fn append(&mut self, length: &str, radix: u32, body: &mut Vec<u8>) -> io::Result<usize> {
        let length = usize::from_str_radix(length, radix).map_err(|_| malformed(length))?;
        let start = body.len();
        body.resize(start + length, 0);
        self.stream.read_exact(&mut body[start..])?;
        Ok(length)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        if self.stream.read_line(&mut line)? == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        Ok(line.trim_end().to_owned())
    }
}

fn malformed(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("not HTTP: {text:?}"))
}
