//! A host that reads from a script, for tests and for the fuzzer.

#![allow(missing_docs, clippy::unwrap_used)]

use std::collections::{HashMap, VecDeque};
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::UNIX_EPOCH;

use attest::{RecoveryKey, Sealer, Tier};
use host_link::{Batch, Decoder, Fatal, Frame, KeyFile, LinkId, ToEnclave, ToHost};
use relay_core::testing::{at, config, keys, stored_keys};
use relay_core::{Job, Relay};

use crate::clock::{Clock, micros};
use crate::letters::ToWorker;
use crate::mail::{Address, Doorbell, mailbox};
use crate::port::Port;
use crate::voting_keys::VotingKeys;
use crate::worker::{Shared, Worker};
use crate::{IdentityRecord, Settings, identity, vault};

pub(crate) type Files = HashMap<KeyFile, Vec<u8>>;

/// Keeps the key files, and otherwise gives its script a little at a time, then ends.
struct Scripted {
    files: Files,
    /// These go ahead of the script.
    answers: VecDeque<u8>,
    script: Cursor<Vec<u8>>,
    written: Decoder,
    heard: mpsc::Sender<ToHost>,
}

impl Scripted {
    fn new(script: Vec<u8>, heard: &mpsc::Sender<ToHost>) -> Box<Self> {
        let (files, answers, written) = Default::default();
        Box::new(Self {
            files,
            answers,
            script: Cursor::new(script),
            written,
            heard: heard.clone(),
        })
    }

    fn answer(&mut self, message: &ToEnclave) {
        let mut batch = Batch::default();
        batch.message(message);
        self.answers.extend(batch.as_bytes());
    }
}

impl Read for Scripted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.answers.is_empty() {
            true => self.script.read(&mut buffer[..97]),
            false => self.answers.read(buffer),
        }
    }
}

impl Write for Scripted {
    /// Whatever it was sent, the enclave has to write good frames.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let before = bytes.len();
        self.written.read_from(&mut bytes)?;
        while let Some(frame) = self.written.next_frame().unwrap() {
            if let Frame::Message(message) = frame {
                match &message {
                    ToHost::LoadKeys(file) => {
                        self.answer(&ToEnclave::Keys(self.files.get(file).cloned()))
                    }
                    ToHost::SaveKeys(file, _) => self.answer(&ToEnclave::Saved(*file)),
                    _ => {}
                }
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
pub(crate) fn key_files() -> Files {
    let ((identity, working), sealer) = (stored_keys(0), Sealer::unprotected());
    let context = vault::context(&identity, &Settings::parse(&options(&[])).unwrap());
    let working = [&[0; 32], &working.to_bytes().unwrap()[..]].concat();
    let [seed, record] = [None, Some(identity)].map(|identity| {
        IdentityRecord {
            recovery: recovery_key().public(),
            identity,
        }
        .to_bytes()
        .unwrap()
    });
    let files = [
        (
            KeyFile::Identity,
            sealer
                .seal(Tier::Signer, identity::NAME, &[], &record)
                .unwrap(),
        ),
        (
            KeyFile::Working,
            sealer
                .seal(Tier::Measurement, vault::WORKING, &context, &working)
                .unwrap(),
        ),
        (
            KeyFile::Recovery,
            recovery_key().public().copy(&record).unwrap(),
        ),
        (KeyFile::Seed, seed.to_vec()),
    ];
    files.into()
}

pub(crate) fn recovery_key() -> RecoveryKey {
    RecoveryKey::from_bytes(&[9; 32])
}

fn time() -> ToEnclave {
    ToEnclave::Time {
        monotonic: 0,
        unix: micros(at(0).wall().duration_since(UNIX_EPOCH).unwrap()),
    }
}

/// Runs a whole node to the end of its control link's script, and gives all that it said.
pub(crate) fn run_node(options: Vec<(String, String)>, files: Files, rest: &[u8]) -> Vec<ToHost> {
    let (sender, heard) = mpsc::channel();
    let mut control = Scripted::new(rest.into(), &sender);
    control.files = files;
    control.answer(&time());
    control.answer(&ToEnclave::Settings(options));
    let mut control = Some(control);
    let link = move |id| -> Box<dyn crate::Link> {
        let control = control.take_if(|_| id == LinkId::Control);
        control.unwrap_or_else(|| Scripted::new(Vec::new(), &sender))
    };
    std::thread::spawn(|| crate::run(Sealer::unprotected(), None, link))
        .join()
        .unwrap();
    heard.into_iter().collect()
}

/// Any bytes on the relay's link, on the control link, as settings, as stored keys, as a proof
/// or as what a client reads. The enclave may stop, but only by blaming the host.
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
                    .chain(crate::settings::ADDED_BY_HOST)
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
        Some((0xfd, record)) => {
            _ = (
                VotingKeys::from_bytes(record),
                crate::ServiceRecord::from_bytes(record),
            );
            assert!(!relay_core::unstable::accepts_anything(record));
        }
        Some((0xfc, bytes)) => origin::fuzz(bytes),
        Some((_, script)) => {
            let (sender, _heard) = mpsc::channel();
            run_worker(|_, _| Scripted::new(script.into(), &sender));
        }
        None => {}
    }
}

/// Runs a worker until it stops, which has to be the host's fault. `host` makes its link, and is
/// given its jobs and where to send their results.
pub(crate) fn run_worker<L: crate::Link + 'static>(
    host: impl FnOnce(&Arc<Mutex<mpsc::Receiver<Job>>>, Address<ToWorker>) -> Box<L>,
) {
    let (jobs, queue) = mpsc::channel();
    let (doorbell, queue) = (Doorbell::new(Box::new(io::empty())), Arc::new(queue.into()));
    let relay = Relay::new(config(0), keys(0), at(0)).unwrap();
    let (address, letters) = mailbox(LinkId::Worker(0), &doorbell);
    let shared = Shared::new(mailbox(LinkId::Control, &doorbell).0, Vec::new());
    let worker = Worker::new((0, relay), Some(Default::default()), letters, &shared, jobs);
    let Err(fatal) = worker.run(&mut Port::new(host(&queue, address), Clock::default()));
    assert!(matches!(fatal, Fatal::Host(_)));
}
