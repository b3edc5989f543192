//! `run`: a server and every party in one process, with the same attestation and TLS as apart.

use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use enclave_loader::SignerKey;
use enclave_service::Mode;
use eval_circuit::Port;
use eval_core::link::Settings;
use eval_core::protocol::{Field, Join, Request, Terms};

use crate::arguments::Run;
use crate::host::{self, Hub, Library, Sockets};
use crate::party::identity::Identity;
use crate::party::{Inputs, Session, Verifier};
use crate::{circuits, log};

/// With more inputs than this, a party gives several.
const MAX_PARTIES: usize = 16;
const PATIENCE: u32 = 900;

pub(crate) fn run(mode: Mode, task: &Run) -> Result<()> {
    let circuit = circuits::load(&task.circuit)?;
    let (fields, inputs) = (
        Vec::from_iter(Field::inputs(&circuit.head)),
        Inputs::read(&task.secrets)?,
    );
    let batch = inputs.batch()?;
    let values = inputs.encode(&fields, batch)?;
    let platform = mode.platform()?;

    let parties = (0..fields.len().min(MAX_PARTIES)).map(|_| Identity::generate());
    let parties: Vec<_> = parties.collect::<Result<_>>()?;
    let roles = fields.iter().zip(parties.iter().cycle());
    // Of a universal circuit, this is the data's owner.
    let to_first = |port: &Port| (port.name.clone(), [fields[0].name.clone()].into());
    let request = Request::Join(Join {
        name: "run".into(),
        circuit: circuit.hash,
        terms: Terms {
            roles: roles
                .map(|(field, party)| (field.name.clone(), party.key))
                .collect(),
            outputs: circuit.head.outputs().iter().map(to_first).collect(),
            batch,
        },
        sealed: [].into(),
    });

    let (mut sockets, mut streams) = (Sockets::new(None)?, Vec::new());
    for _ in &parties {
        let (ours, theirs) = UnixStream::pair()?;
        sockets.adopt(theirs)?;
        streams.push(ours);
    }
    let settings = Settings {
        wait_limit: PATIENCE,
        time_limit: PATIENCE,
        allowed: [].into(),
    };
    let library = Library::new([(task.circuit.clone(), circuit)], None, false);
    let hub = Hub::new(mode, &settings, sockets, library)?;
    let (heap, image) = (hub.heap.clone(), host::image()?);
    let verifier = Verifier::new(mode, &task.trust, Some(image.mrenclave().0));
    let enclave = host::load(&image, &SignerKey::generate().sign(&image), platform)?;
    thread::spawn(move || {
        log(format_args!("{:#}", host::run(enclave, hub)));
        std::process::exit(1);
    });

    let play = |(index, (party, stream)): (usize, (&Identity, UnixStream))| {
        let own = values.iter().skip(index).step_by(parties.len());
        let mut session = Session::open(
            stream,
            party,
            &verifier,
            Duration::from_secs(PATIENCE.into()),
        )?;
        let ending = session.play(&request, batch, |_| Ok(own.cloned().collect()))?;
        if task.stats {
            log(format_args!(
                "`{}`: {}",
                fields[index].name,
                session.traffic()
            ));
        }
        anyhow::Ok(ending)
    };
    let endings: Result<Vec<_>> = thread::scope(|scope| {
        let each = parties.iter().zip(streams).enumerate();
        let threads = Vec::from_iter(each.map(|it| scope.spawn(|| play(it))));
        let ended = threads.into_iter().map(|it| {
            it.join()
                .map_err(|_| anyhow!("bug: a party has panicked"))?
        });
        ended.collect()
    });
    if task.stats {
        log(format_args!(
            "the enclave's heap peaked at {} bytes, apart from any compiling",
            heap.load(Relaxed)
        ));
    }
    endings?[0].print()
}
