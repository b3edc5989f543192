//! Starts the workers' threads, and is the control thread's way to them.

use std::sync::mpsc;

use host_link::{Fatal, LinkId};
use relay_core::{Config, Directory, Keys, Relay};

use crate::clock::Clock;
use crate::letters::{ToControl, ToWorker};
use crate::load::Teller;
use crate::mail::{Address, Latest, mailbox};
use crate::port::Port;
use crate::threads::Threads;
use crate::worker::{Shared, Worker};
use crate::{Link, jobs};

pub(crate) struct Crew {
    pub(crate) shared: Shared,
    /// By worker.
    news: Vec<News>,
}

struct News {
    update: Latest<(Keys, Directory)>,
    config: Latest<Config>,
}

impl Crew {
    /// The first worker gets the `teller`.
    pub(crate) fn start(
        relays: Vec<Relay>,
        teller: Teller,
        (control, threads): (Address<ToControl>, &mut Threads),
        (clock, link): (&Clock, &mut dyn FnMut(LinkId) -> Box<dyn Link>),
    ) -> Result<Self, Fatal> {
        let ids = (0..relays.len() as u8).map(LinkId::Worker);
        let (workers, mailboxes): (Vec<_>, Vec<_>) =
            ids.map(|id| mailbox(id, &threads.doorbell)).unzip();
        let (shared, mut teller) = (Shared::new(control, workers), Some(teller));
        let mut news = Vec::new();
        for (index, (relay, mailbox)) in relays.into_iter().zip(mailboxes).enumerate() {
            let ((jobs, queue), address) = (mpsc::channel(), shared.workers[index].clone());
            threads.spawn("jobs", move || jobs::run(queue, address))?;
            let worker = Worker::new((index, relay), teller.take(), mailbox, &shared, jobs);
            let mut port = Port::new(link(LinkId::Worker(index as u8)), clock.clone());
            threads.spawn("relay", move || {
                let Err(fatal) = worker.run(&mut port);
                port.stop(fatal);
            })?;
            let (update, config) = (Latest::new(), Latest::new());
            news.push(News { update, config });
        }
        Ok(Self { shared, news })
    }

    pub(crate) fn send(&self, worker: usize, letter: ToWorker) {
        self.shared.workers[worker].send(letter);
    }

    pub(crate) fn update(&self, keys: &Keys, directory: &Directory) {
        for (worker, news) in self.shared.workers.iter().zip(&self.news) {
            let update = (keys.clone(), directory.clone());
            worker.update(&news.update, update, ToWorker::Update);
        }
    }

    pub(crate) fn set_config(&self, config: &Config) {
        for (worker, news) in self.shared.workers.iter().zip(&self.news) {
            worker.update(&news.config, config.clone(), ToWorker::Config);
        }
    }
}
