//! All jobs, in terms of plain messages. Whatever goes wrong in one ends it for all of its parties.

mod budget;
mod job;
mod programs;
mod sealed;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use attest::{Sealer, Zeroizing};

use self::budget::Share;
use self::job::{Job, Sealing};
use self::programs::Programs;
use crate::frame;
use crate::link::{Answer, JobId, PartyId, Settings, ToHost};
use crate::protocol::{Join, Key, MAX_REQUEST_LEN, Reply, Request, Seal};

/// An error is text for the parties, which the host never sees.
type Outcome<T = ()> = Result<T, String>;

/// A refusal is padded to a multiple of this, so that its length does not give away its cause.
const REFUSAL_LEN: usize = 512;

pub(crate) struct Jobs {
    pub(crate) context: Context,
    jobs: BTreeMap<JobId, Job>,
    next_job: JobId,
    memory: Share,
}

/// What jobs have in common, and what they have to say.
pub(crate) struct Context {
    sealer: Sealer,
    programs: Programs,
    pub(crate) settings: Settings,
    pub(crate) now: u64,
    seated: BTreeMap<PartyId, (JobId, Key)>,
    /// Frames.
    pub(crate) to_host: Vec<u8>,
    pub(crate) to_parties: Vec<Letter>,
}

pub(crate) struct Letter {
    pub(crate) party: PartyId,
    pub(crate) frame: Zeroizing<Vec<u8>>,
    pub(crate) is_last: bool,
}

impl Context {
    pub(crate) fn tell_host(&mut self, message: &ToHost, payload: &[u8]) {
        frame::put(&mut self.to_host, message, payload);
    }

    fn reply(&mut self, party: PartyId, reply: &Reply, payload: &[u8]) {
        let (mut frame, is_last) = (Zeroizing::default(), !matches!(reply, Reply::Ready(_)));
        frame::put(&mut frame, reply, payload);
        if is_last {
            self.seated.remove(&party);
        }
        self.to_parties.push(Letter {
            party,
            frame,
            is_last,
        });
    }

    fn refuse(&mut self, party: PartyId, cause: &str) {
        let (refusal, mut bare) = (Reply::Refused(cause.into()), Vec::new());
        frame::put(&mut bare, &refusal, &[]);
        let padding = bare.len().next_multiple_of(REFUSAL_LEN) - bare.len();
        self.reply(party, &refusal, &vec![0; padding]);
    }
}

impl Jobs {
    pub(crate) fn new(sealer: Sealer, settings: Settings) -> Self {
        Self {
            context: Context {
                sealer,
                programs: Programs::default(),
                settings,
                now: 0,
                seated: BTreeMap::new(),
                to_host: Vec::new(),
                to_parties: Vec::new(),
            },
            jobs: BTreeMap::new(),
            next_job: 1,
            memory: Share::default(),
        }
    }

    pub(crate) fn is_seated(&self, party: PartyId) -> bool {
        self.context.seated.contains_key(&party)
    }

    /// The longest frame that the party may send next. Its job has set the memory aside.
    pub(crate) fn frame_limit(&self, party: PartyId) -> usize {
        let seat = self.context.seated.get(&party);
        let due = seat.and_then(|(job, key)| self.jobs.get(job)?.due_from(key));
        MAX_REQUEST_LEN + due.unwrap_or(0)
    }

    /// Takes a frame from a party that has proved that it has this key.
    pub(crate) fn on_frame(&mut self, party: PartyId, key: &Key, frame: &[u8]) {
        if let Some(&(job, _)) = self.context.seated.get(&party) {
            // Anything else could swell as it was decoded.
            let mut inputs = Vec::new();
            frame::put_head(&mut inputs, &Request::Inputs, frame.len().saturating_sub(5));
            return match frame.strip_prefix(&inputs[..]) {
                Some(values) => {
                    self.in_job(job, |job, context| job.on_inputs(context, key, values))
                }
                None => self.dismiss(party, "has sent a message out of turn"),
            };
        }
        if let Err(cause) = self.seat(party, key, frame) {
            self.context.refuse(party, &cause);
        }
    }

    fn seat(&mut self, party: PartyId, key: &Key, frame: &[u8]) -> Outcome {
        let allowed = &self.context.settings.allowed;
        if !allowed.is_empty() && !allowed.contains(key) {
            return Err(format!(
                "the key {} is not invited to this server",
                hex::encode(key)
            ));
        }
        let (join, sealing) = match frame::decode(frame) {
            Some((Request::Join(join), [])) => (join, None),
            Some((Request::Seal(seal), [])) => sealing_job(seal)?,
            _ => return Err("the first message is no request to join or to seal".into()),
        };
        join.check(key)?;
        let keys = join.terms.keys();
        let mut open = self.jobs.iter().filter(|_| sealing.is_none());
        let (id, difference) = match open.find(|(_, job)| job.awaits(&join.name, &keys)) {
            Some((_, job)) if job.seats.contains_key(key) => {
                return Err("this key has already joined the job".into());
            }
            Some((&id, job)) => (id, job.join.difference(&join)),
            None => {
                let (id, mut share) = (self.next_job, self.memory.another());
                share.grow(frame.len() + join.terms.overhead())?;
                self.jobs
                    .insert(id, Job::new(&mut self.context, id, join, sealing, share));
                self.next_job += 1;
                (id, None)
            }
        };
        self.context.seated.insert(party, (id, *key));
        self.in_job(id, |job, context| {
            job.seats.insert(*key, party);
            match difference {
                Some(what) => Err(format!("the parties differ on {what}")),
                None => job.gather(context),
            }
        });
        Ok(())
    }

    /// Ends the party's job, if it has one, because of what it has done.
    pub(crate) fn dismiss(&mut self, party: PartyId, deed: &str) {
        match self.context.seated.get(&party).copied() {
            Some((job, key)) => self.in_job(job, |job, _| {
                Err(format!("{} {deed}", job.join.terms.party(&key)))
            }),
            None => self.context.refuse(party, &format!("this party {deed}")),
        }
    }

    pub(crate) fn on_answer(&mut self, job: JobId, answer: Answer, payload: &[u8]) {
        self.in_job(job, |job, context| job.on_answer(context, answer, payload));
    }

    pub(crate) fn on_time(&mut self, now: u64) {
        self.context.now = self.context.now.max(now);
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            self.in_job(job, |job, context| job.on_time(context));
        }
    }

    fn in_job(&mut self, id: JobId, work: impl FnOnce(&mut Job, &mut Context) -> Outcome) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let outcome = work(job, &mut self.context);
        if let Err(cause) = &outcome {
            for &party in job.seats.values() {
                self.context.refuse(party, cause);
            }
        } else if !job.is_done() {
            return;
        }
        self.jobs.remove(&id);
        self.context
            .tell_host(&ToHost::Ended(id, outcome.is_ok()), &[]);
    }
}

fn sealing_job(seal: Seal) -> Outcome<(Join, Option<Sealing>)> {
    let Seal {
        circuits,
        terms,
        trusts_signer,
    } = seal;
    let join = Join {
        name: "seal".into(),
        circuit: *circuits.first().ok_or("the input is for no circuit")?,
        terms,
        sealed: [].into(),
    };
    Ok((
        join,
        Some(Sealing {
            circuits,
            trusts_signer,
        }),
    ))
}
