//! A host that reads from a script, for tests and for the fuzzer.

#![allow(missing_docs, clippy::unwrap_used)]

use std::io::{self, Cursor, Read, Write};
use std::sync::mpsc;
use std::time::UNIX_EPOCH;

use attest::{Sealer, Tier};
use host_link::{Batch, Decoder, Fatal, Frame, LinkId, ToEnclave, ToHost};
use relay_core::Relay;
use relay_core::testing::{at, config, keys, stored_keys};

use crate::clock::{Clock, micros};
use crate::mail::{Doorbell, mailbox};
use crate::port::Port;
use crate::worker::Worker;
use crate::{Settings, vault};

/// Gives its script a little at a time, then ends.
struct Scripted {
    script: Cursor<Vec<u8>>,
    written: Decoder,
    heard: mpsc::Sender<ToHost>,
}

impl Scripted {
    fn link(script: Vec<u8>, heard: &mpsc::Sender<ToHost>) -> Box<dyn crate::Link> {
        Box::new(Self {
            script: Cursor::new(script),
            written: Decoder::default(),
            heard: heard.clone(),
        })
    }
}

impl Read for Scripted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.script.read(&mut buffer[..97])
    }
}

impl Write for Scripted {
    /// Whatever it was sent, the enclave has to write good frames.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let before = bytes.len();
        self.written.read_from(&mut bytes)?;
        while let Some(frame) = self.written.next_frame().unwrap() {
            if let Frame::Message(message) = frame {
                self.heard.send(message).unwrap();
            }
        }
        Ok(before - bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn options(extra: &[(&str, &str)]) -> Vec<(String, String)> {
    let authority = format!(
        "orport=5000 v3ident={0} 127.0.0.1:7000 {0}",
        "AB".repeat(20)
    );
    let usual = [
        ("TestingTorNetwork", "1"),
        ("ORPort", "127.0.0.1:9001"),
        ("DirAuthority", &authority),
    ];
    usual
        .iter()
        .chain(extra)
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

/// The key files of a relay that has run before with the usual options.
pub(crate) fn key_files() -> [Option<Vec<u8>>; 2] {
    let ((identity, working), sealer) = (stored_keys(0), Sealer::unprotected());
    let context = vault::context(&identity, &Settings::parse(&options(&[])).unwrap());
    let working = [&[0; 32], &working.to_bytes().unwrap()[..]].concat();
    [
        sealer
            .seal(
                Tier::Signer,
                vault::IDENTITY,
                &[],
                &identity.to_bytes().unwrap(),
            )
            .ok(),
        sealer
            .seal(Tier::Measurement, vault::WORKING, &context, &working)
            .ok(),
    ]
}

fn time() -> ToEnclave {
    ToEnclave::Time {
        monotonic: 0,
        unix: micros(at(0).wall().duration_since(UNIX_EPOCH).unwrap()),
    }
}

/// Runs a whole node to the end of its control link's script, and gives all that it said.
pub(crate) fn run_node(
    options: Vec<(String, String)>,
    files: [Option<Vec<u8>>; 2],
    rest: &[u8],
) -> Vec<ToHost> {
    let mut opening = Batch::default();
    opening.message(&time());
    opening.message(&ToEnclave::Settings(options));
    files
        .into_iter()
        .for_each(|file| opening.message(&ToEnclave::Keys(file)));
    let (sender, heard) = mpsc::channel();
    let scripts = [[opening.as_bytes(), rest].concat(), Vec::new(), Vec::new()];
    let links = scripts.map(|script| Scripted::link(script, &sender));
    drop(sender);
    std::thread::spawn(|| crate::run(Sealer::unprotected(), None, links))
        .join()
        .unwrap();
    heard.into_iter().collect()
}

/// Any bytes on the relay's link, on the control link, or as settings. The enclave may stop, but
/// only by blaming the host.
pub fn fuzz_link(bytes: &[u8]) {
    match bytes.split_first() {
        Some((0xff, script)) => {
            let said = run_node(options(&[]), key_files(), script);
            assert!(
                !said
                    .iter()
                    .any(|message| matches!(message, ToHost::Fatal(Fatal::Panic(_))))
            );
        }
        Some((0xfe, script)) => {
            let option = |line: &[u8]| {
                let (name, value) = line.split_first()?;
                let names = crate::option_names()
                    .chain([crate::FAMILY_KEY])
                    .collect::<Vec<_>>();
                let name = names[usize::from(*name) % names.len()];
                Some((name.to_owned(), String::from_utf8_lossy(value).into()))
            };
            let mut all = options(&[]);
            all.extend(script.split(|&byte| byte == b'\n').filter_map(option));
            if let Ok(settings) = Settings::parse(&all) {
                settings.config(None).check().unwrap();
            }
        }
        Some((_, script)) => {
            let ((sender, _heard), (jobs, _queue)) = (mpsc::channel(), mpsc::channel());
            let doorbell = Doorbell::new(Scripted::link(Vec::new(), &sender));
            let relay = Relay::new(config(0), keys(0), at(0)).unwrap();
            let (letters, control) = (
                mailbox(LinkId::Relay, &doorbell).1,
                mailbox(LinkId::Control, &doorbell).0,
            );
            let worker = Worker::new(relay, letters, control, jobs);
            let Err(fatal) = worker.run(&mut Port::new(
                Scripted::link(script.into(), &sender),
                Clock::default(),
            ));
            assert!(matches!(fatal, Fatal::Host(_)));
        }
        None => {}
    }
}
