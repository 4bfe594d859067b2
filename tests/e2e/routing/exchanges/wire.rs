//! HTTP/1 by hand: a reader of messages, and a backend that does as it is told.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use usher_testkit::wait;

/// What a proxy may add, drop or change without changing the message.
const INCIDENTAL: [&str; 7] = [
    "connection",
    "content-length",
    "date",
    "keep-alive",
    "te",
    "transfer-encoding",
    "x-forwarded-",
];

/// A message, less what belongs to one hop. Bytes are read as Latin-1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The method and target, or the status.
    pub start: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub trailers: Vec<(String, String)>,
}

pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(wait::BOUND)).unwrap();
        stream.set_write_timeout(Some(wait::BOUND)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        self.write_bytes(&text.chars().map(|c| c as u8).collect::<Vec<_>>())
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    pub fn half_close(&self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    /// An error means that the answer was missing, or visibly incomplete.
    pub fn response(&mut self, to_head: bool) -> io::Result<Message> {
        let status = self.line()?.split(' ').nth(1).unwrap_or_default().to_owned();
        let headers = self.fields()?;
        let bodiless = to_head || status.starts_with('1') || status == "204" || status == "304";
        self.rest(Message { start: status, headers, ..Message::default() }, !bodiless, true)
    }

    fn request(&mut self, with_body: bool) -> io::Result<Message> {
        let start = self.line()?.rsplit_once(' ').unwrap_or_default().0.to_owned();
        let headers = self.fields()?;
        self.rest(Message { start, headers, ..Message::default() }, with_body, false)
    }

    fn rest(&mut self, mut message: Message, with_body: bool, to_end: bool) -> io::Result<Message> {
        let header = |name| message.headers.iter().find(|(found, _)| found == name).map(|it| &it.1);
        let mut body = Vec::new();
        match (header("transfer-encoding"), header("content-length")) {
            _ if !with_body => {}
            (Some(_), _) => {
                loop {
                    let size =
                        self.line()?.split(';').next().map(|hex| usize::from_str_radix(hex, 16));
                    let size @ 1.. = size.unwrap().map_err(io::Error::other)? else { break };
                    body.extend(self.exactly(size)?);
                    self.line()?;
                }
                message.trailers = self.fields()?;
            }
            (None, Some(length)) => {
                body = self.exactly(length.parse().map_err(io::Error::other)?)?
            }
            (None, None) if to_end => drop(self.0.read_to_end(&mut body)?),
            (None, None) => {}
        }
        message.body = latin1(&body);
        let incidental = |name: &str| {
            INCIDENTAL.iter().any(|it| name == *it || (it.ends_with('-') && name.starts_with(it)))
        };
        message.headers.retain(|(name, _)| !incidental(name));
        message.headers.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(message)
    }

    fn exactly(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        Ok(latin1(line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?))
    }

    fn fields(&mut self) -> io::Result<Vec<(String, String)>> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            let words: Vec<_> = value.split(' ').filter(|word| !word.is_empty()).collect();
            fields.push((name.to_lowercase(), words.join(" ")));
        }
        Ok(fields)
    }
}

fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// What the backend does with each request.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub answer: String,
    /// It answers without reading the body.
    pub early: bool,
    pub then_close: bool,
}

pub struct Backend {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    script: Mutex<Script>,
    seen: Mutex<Vec<Message>>,
    stopped: AtomicBool,
}

impl Backend {
    pub fn start(address: SocketAddr) -> Self {
        let (listener, state) = (TcpListener::bind(address).unwrap(), Arc::<State>::default());
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            let open = |_: &TcpStream| !shared.stopped.load(Ordering::SeqCst);
            for stream in listener.incoming().flatten().take_while(open) {
                let state = Arc::clone(&shared);
                thread::spawn(move || state.serve(Wire::new(stream)));
            }
        });
        Self { address, state }
    }

    pub fn follow(&self, script: &Script) {
        *self.state.script.lock().unwrap() = script.clone();
    }

    /// The requests since the last call.
    pub fn seen(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.seen.lock().unwrap())
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        TcpStream::connect(self.address).ok();
    }
}

impl State {
    fn serve(&self, mut wire: Wire) -> io::Result<()> {
        while !wire.0.fill_buf()?.is_empty() {
            let script = self.script.lock().unwrap().clone();
            let request = wire.request(!script.early)?;
            self.seen.lock().unwrap().push(request);
            wire.write(&script.answer)?;
            if script.then_close {
                break;
            }
        }
        Ok(())
    }
}
