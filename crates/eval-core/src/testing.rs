//! The jobs with no TLS and an honest host, and the fuzz targets.

#![allow(missing_docs, reason = "for tests")]

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::mem;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::time::UNIX_EPOCH;

use attest::{Sealer, TestPlatform, test_report};
use eval_circuit::{Hash, Plan, language};

use crate::jobs::Jobs;
use crate::link::{Answer, JobId, PartyId, Settings, ToEnclave, ToHost};
use crate::protocol::{InputId, Join, Reply, Request, Seal, Terms};
use crate::{Platform, frame};

/// Party n has the key whose bytes are all n.
pub struct Bench {
    jobs: Jobs,
    pub plans: BTreeMap<Hash, Plan>,
    pub programs: BTreeMap<Hash, String>,
    pub stored: BTreeMap<InputId, Vec<u8>>,
    /// Each reply that has not been taken.
    pub replies: BTreeMap<PartyId, Vec<(Reply, Vec<u8>)>>,
    /// The host does nothing while this is set.
    pub is_paused: bool,
}

impl Default for Bench {
    fn default() -> Self {
        let settings = Settings {
            wait_limit: 100,
            time_limit: 10,
            ..Settings::default()
        };
        Self {
            jobs: Jobs::new(Sealer::unprotected(), settings),
            plans: BTreeMap::new(),
            programs: BTreeMap::new(),
            stored: BTreeMap::new(),
            replies: BTreeMap::new(),
            is_paused: false,
        }
    }
}

impl Bench {
    pub fn add_plan(&mut self, plan: Plan) -> Hash {
        let hash = plan.head.hash();
        self.plans.insert(hash, plan);
        hash
    }

    pub fn add_program(&mut self, text: &str) -> Hash {
        let hash = language::hash(text).expect("a program");
        self.programs.insert(hash, text.into());
        hash
    }

    pub fn send(&mut self, party: u8, request: &Request, payload: &[u8]) {
        let mut frame = Vec::new();
        frame::put(&mut frame, request, payload);
        self.jobs.on_frame(party.into(), &[party; 32], &frame);
        self.settle();
    }

    pub fn leave(&mut self, party: u8) {
        self.jobs.dismiss(party.into(), "has left");
        self.settle();
    }

    pub fn set_time(&mut self, now: u64) {
        self.jobs.on_time(now);
        self.settle();
    }

    pub fn answer(&mut self, job: JobId, answer: Answer, payload: &[u8]) {
        self.jobs.on_answer(job, answer, payload);
        self.settle();
    }

    /// The party's last reply. It forgets the others.
    pub fn last(&mut self, party: u8) -> Option<(Reply, Vec<u8>)> {
        self.replies.remove(&party.into())?.pop()
    }

    fn settle(&mut self) {
        while !self.is_paused && !self.jobs.context.to_host.is_empty() {
            let frames = mem::take(&mut self.jobs.context.to_host);
            for (message, payload) in frame::all(&frames).filter_map(frame::decode) {
                self.serve(message, payload);
            }
        }
        for letter in mem::take(&mut self.jobs.context.to_parties) {
            let (reply, payload) = frame::decode(&letter.frame).expect("a reply");
            self.replies
                .entry(letter.party)
                .or_default()
                .push((reply, payload.into()));
        }
    }

    fn serve(&mut self, message: ToHost, payload: &[u8]) {
        let jobs = &mut self.jobs;
        match message {
            ToHost::Circuit(job, hash) => match (self.plans.get(&hash), self.programs.get(&hash)) {
                (Some(plan), _) => jobs.on_answer(job, Answer::Head, &plan.head.to_bytes()),
                (_, Some(text)) => jobs.on_answer(job, Answer::Program, text.as_bytes()),
                _ => jobs.on_answer(job, Answer::Failed, &[]),
            },
            ToHost::Gates(job, hash) => {
                let plan = self.plans.get(&hash).into_iter();
                for piece in plan.flat_map(|it| it.body.chunks(3 * it.head.block_len())) {
                    jobs.on_answer(job, Answer::Gates, piece);
                }
            }
            ToHost::Load(job, id) => match self.stored.get(&id) {
                Some(record) => jobs.on_answer(job, Answer::Sealed(id), record),
                None => jobs.on_answer(job, Answer::Failed, &[]),
            },
            ToHost::Store(job, id) => {
                self.stored.insert(id, payload.into());
                jobs.on_answer(job, Answer::Stored, &[]);
            }
            _ => {}
        }
    }
}

/// The roles go to parties 1, 2 and so on.
pub fn join(circuit: Hash, roles: &[&str]) -> Join {
    let roles = roles
        .iter()
        .zip(1..)
        .map(|(&role, party)| (role.into(), [party; 32]));
    let terms = Terms {
        roles: roles.collect(),
        outputs: [].into(),
        batch: 1,
    };
    let (name, sealed) = ("job".into(), [].into());
    Join {
        name,
        circuit,
        terms,
        sealed,
    }
}

/// Plays parties and a host, step by step, and counts the outputs. None may be wrong, or a stranger's.
pub fn fuzz_jobs(mut script: &[u8]) -> usize {
    const TEXT: &str = "input a: u8; input b: u8; output sum = a + b;";
    static PLAN: LazyLock<Plan> = LazyLock::new(|| {
        language::compile(TEXT)
            .and_then(|it| Plan::of(&it))
            .expect("a program")
    });
    let mut bench = Bench::default();
    let circuits = [
        bench.add_plan(PLAN.clone()),
        bench.add_program(TEXT),
        [0; 32],
    ];
    let (mut is_honest, mut outputs) = (true, 0);
    while let Some(&[step, detail]) = script.split_off(..2) {
        let party = step / 16 % 4;
        let mut join = join(circuits[usize::from(detail % 3)], &["a", "b"]);
        let mut bytes = || script.split_off(..usize::from(detail)).unwrap_or_default();
        match step % 16 {
            0..4 => {
                join.sealed
                    .extend(bench.stored.keys().take((detail / 64).into()));
                bench.send(party, &Request::Join(join), &[]);
            }
            4..8 => bench.send(party, &Request::Inputs, &[party * 7]),
            8 => {
                let (circuits, terms, trusts_signer) =
                    (vec![join.circuit], join.terms, detail > 127);
                bench.send(
                    party,
                    &Request::Seal(Seal {
                        circuits,
                        terms,
                        trusts_signer,
                    }),
                    &[],
                );
            }
            9 => bench.leave(party),
            10 => bench.set_time(detail.into()),
            11 => bench.is_paused ^= true,
            12 => {
                if let Ok((request, payload)) = postcard::take_from_bytes(bytes()) {
                    is_honest = false;
                    bench.send(party, &request, payload);
                }
            }
            13 => {
                let mut body = PLAN.body.clone();
                body[usize::from(detail) % PLAN.body.len()] ^= step / 64;
                bench.answer(party.into(), Answer::Gates, &body);
            }
            _ => {
                if let Ok((answer, payload)) = postcard::take_from_bytes(bytes()) {
                    bench.answer(party.into(), answer, payload);
                }
            }
        }
        for (party, replies) in mem::take(&mut bench.replies) {
            for (reply, values) in replies {
                if is_honest && matches!(reply, Reply::Outputs(_)) {
                    assert!(matches!((party, &values[..]), (1 | 2, [21])));
                    outputs += 1;
                }
            }
        }
    }
    outputs
}

/// Gives a started enclave these bytes on its link, and gives what it writes after its report.
pub fn fuzz_link(bytes: &[u8]) -> Vec<u8> {
    static START: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let quote = TestPlatform::new(UNIX_EPOCH + std::time::Duration::from_secs(1 << 30));
        let quote = quote
            .quote(&test_report([0; 32], [0; 64], false))
            .expect("a quote");
        let mut frames = Vec::new();
        frame::put(&mut frames, &ToEnclave::Start(Settings::default()), &[]);
        frame::put(&mut frames, &ToEnclave::Quote, quote.as_bytes());
        frames
    });
    static HEAP_USED: AtomicUsize = AtomicUsize::new(0);
    struct Link<R>(R, Vec<u8>);
    impl<R: Read> Read for Link<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer)
        }
    }
    impl<R> Write for Link<R> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let platform = Platform {
        sealer: Sealer::unprotected(),
        report: |_, _| Some(Vec::new()),
        heap_used: &HEAP_USED,
    };
    let mut link = Link(START.chain(bytes), Vec::new());
    crate::run(platform, &mut link);
    link.1
}
