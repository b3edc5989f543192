//! The enclave's logic with no enclave, for tests and the fuzzer.

#![allow(clippy::expect_used, missing_docs)]

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};

use attest::{Sealer, TestPlatform};
use tls_link::{
    Action, Answer, Blob, ClientAuth, Command, HOST, Identity, News, Reply, Request, Server,
    Settings, VERSION, frame,
};

use crate::{Heap, Shared, Worker, certificates};

pub const NOW: u64 = 1_800_000_000;

/// A worker with one key.
pub struct Bench {
    worker: Worker,
    site: &'static Site,
}

struct Site {
    sealed: Vec<u8>,
    public_key: Vec<u8>,
    certificate: Vec<u8>,
}

#[derive(Debug)]
pub struct Outcome {
    pub records: Vec<u8>,
    pub plaintext: Vec<u8>,
    pub news: News,
}

/// A client's number, and its number for a session.
pub type End = (u32, u32);

static UNCOUNTED: AtomicUsize = AtomicUsize::new(0);

fn shared(used: &'static AtomicUsize) -> Arc<Shared> {
    let shared = Shared::new(Sealer::unprotected(), Heap { used, size: 800 });
    shared.expect("there are random numbers").into()
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let shared = shared(&UNCOUNTED);
    let made = shared.keys.generate().expect("a key");
    let key = shared.keys.get(&made.public_key).expect("that key");
    let data = certificates::report_data(&key).expect("it was made here");
    let report = attest::test_report([7; 32], data, false);
    let quote = TestPlatform::new(std::time::SystemTime::now()).quote(&report);
    let quote = quote.expect("a quote");
    let certified = certificates::certify(&key, &["site.test"], Some(quote.as_bytes()), NOW);
    Site {
        sealed: made.sealed.expect("a new key is sealed"),
        public_key: made.public_key,
        certificate: certified.expect("a certificate").certificate,
    }
});

impl Bench {
    /// `used` counts a heap of 800 bytes.
    pub fn new(used: &'static AtomicUsize) -> Self {
        let mut bench = Self {
            worker: Worker::new(shared(used)),
            site: &SITE,
        };
        bench.command(&Command::Time(NOW));
        bench.command(&Command::Load(Blob(&SITE.sealed)));
        bench
    }

    pub fn settings(&self, suite: u16) -> Settings<'static> {
        Settings {
            suites: vec![suite],
            groups: vec![29],
            protocols: vec![Blob(b"h2")],
            identity: Some(Identity {
                public_key: Blob(&self.site.public_key),
                chain: vec![Blob(&self.site.certificate)],
                status: Blob(&[]),
            }),
        }
    }

    /// The encoded reply, if there is one.
    pub fn raw(&mut self, client: u32, message: &[u8]) -> Vec<u8> {
        let mut replies = Vec::new();
        self.worker.take(client, message, &mut replies, &mut |_| {});
        let reply = frame::first_tagged(&replies).expect("a reply fits a frame");
        reply.map(|reply| reply.message.into()).unwrap_or_default()
    }

    pub fn command(&mut self, command: &Command) -> Option<Result<Answer, String>> {
        let mut framed = Vec::new();
        frame::put(&mut framed, None, command);
        frame::decode(&self.raw(HOST, &framed[4..]))
    }

    pub fn call(&mut self, end: End, action: Action) -> Outcome {
        self.call_changed(end, action, &mut |_| {})
    }

    fn call_changed(&mut self, end: End, action: Action, change: Change) -> Outcome {
        let request = Request {
            version: VERSION,
            finished: Vec::new(),
            session: end.1,
            action,
        };
        let mut framed = Vec::new();
        frame::put(&mut framed, None, &request);
        change(&mut framed[4..]);
        let reply = self.raw(end.0, &framed[4..]);
        let reply: Reply = frame::decode(&reply).expect("each request has a reply");
        Outcome {
            records: reply.records.0.into(),
            plaintext: reply.plaintext.0.into(),
            news: reply.news,
        }
    }

    /// Runs a handshake between two sessions, and gives each outcome. The server's are the odd ones.
    pub fn shake(
        &mut self,
        ends: [End; 2],
        suite: u16,
        server: &Server,
        change: Change,
    ) -> Vec<Outcome> {
        let settings = self.settings(suite);
        let connect = Action::Connect {
            settings: settings.clone(),
            name: Some("site.test"),
            lineage: [ends[0].0 as u8; 32],
        };
        let mut outcomes = vec![self.call_changed(ends[0], connect, change)];
        for turn in 1..8 {
            let records = Blob(&outcomes[turn - 1].records);
            let action = match turn {
                _ if records.0.is_empty() => break,
                1 => Action::Accept(settings.clone(), server.clone(), records),
                _ => Action::Receive(records),
            };
            outcomes.push(self.call_changed(ends[turn % 2], action, change));
        }
        outcomes
    }

    /// What arrives at the second end of this, sent from the first.
    pub fn carry(&mut self, [from, to]: [End; 2], plaintext: &[u8]) -> Outcome {
        let sent = self.call(from, Action::Send(Blob(plaintext)));
        self.call(to, Action::Receive(Blob(&sent.records)))
    }
}

/// May alter a request before it is sent.
pub type Change<'a> = &'a mut dyn FnMut(&mut [u8]);

/// Takes the bytes as a stream of frames, as one request, as a command, or as changes to the
/// requests of a true handshake. None of it may harm a bystander's connection.
pub fn fuzz(bytes: &[u8]) {
    let Some((&mode, bytes)) = bytes.split_first() else {
        return;
    };
    let suite = [0x1301, 0xc02b][usize::from(mode >> 2 & 1)];
    let (bystander, suspect) = ([(1, 0), (2, 0)], [(3, 0), (3, 1)]);
    let mut bench = Bench::new(&UNCOUNTED);
    bench.shake(bystander, suite, &Server::default(), &mut |_| {});
    match mode & 3 {
        0 => {
            let link = std::io::Cursor::new(bytes.to_vec());
            Worker::new(shared(&UNCOUNTED)).serve(Sink(link), &mut |_| {});
        }
        1 => {
            bench.shake(suspect, suite, &Server::default(), &mut |_| {});
            bench.raw(3, bytes);
        }
        2 => drop(bench.raw(HOST, bytes)),
        _ => {
            let server = Server {
                client_auth: [ClientAuth::None, ClientAuth::Required][usize::from(mode >> 3 & 1)],
                ..Server::default()
            };
            let mut turn = 0;
            let mut change = |request: &mut [u8]| {
                for &[when, high, low, mask] in bytes.as_chunks().0 {
                    let at = usize::from(u16::from_be_bytes([high, low])) % request.len();
                    request[at] ^= if when % 12 == turn { mask } else { 0 };
                }
                turn += 1;
            };
            // The second resumes the first.
            for _ in 0..2 {
                bench.shake(suspect, suite, &server, &mut change);
            }
        }
    }
    assert_eq!(bench.carry(bystander, b"unharmed").plaintext, b"unharmed");
}

/// A link whose replies go nowhere.
struct Sink<R>(R);

impl<R: std::io::Read> std::io::Read for Sink<R> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(out)
    }
}

impl<R> std::io::Write for Sink<R> {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
