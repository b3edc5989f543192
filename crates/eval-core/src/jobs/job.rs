//! One job, from its first party to its outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use attest::Zeroizing;
use eval_circuit::{Evaluation, Hash, Head, Plan, language};

use super::budget::Share;
use super::sealed::{self, Label};
use super::{Context, Outcome};
use crate::link::{Answer, JobId, PartyId, ToHost};
use crate::protocol::{Field, InputId, Join, Key, PROGRAMMER, Reply};

const OTHER_CIRCUIT: &str = "the host has given a circuit with a different hash";

pub(super) struct Job {
    id: JobId,
    pub(super) join: Join,
    /// For a job that only seals its one party's inputs.
    sealing: Option<Sealing>,
    pub(super) seats: BTreeMap<Key, PartyId>,
    head: Option<Head>,
    /// Only a program's body is kept here.
    body: Vec<u8>,
    unloaded: BTreeSet<InputId>,
    /// By role.
    values: BTreeMap<String, Zeroizing<Vec<u8>>>,
    stage: Stage,
    /// When it began to gather its parties, or when it had them all.
    since: u64,
    share: Share,
}

pub(super) struct Sealing {
    pub(super) circuits: Vec<Hash>,
    pub(super) trusts_signer: bool,
}

enum Stage {
    /// It waits for its circuit, its sealed inputs, its parties and its memory.
    Gathering,
    /// These have still to give their inputs.
    Collecting(BTreeMap<Key, Vec<Field>>),
    Streaming(Box<Evaluation>),
    Storing(InputId),
    Done,
}

impl Job {
    pub(super) fn new(
        context: &mut Context,
        id: JobId,
        join: Join,
        sealing: Option<Sealing>,
        share: Share,
    ) -> Self {
        context.tell_host(&ToHost::Circuit(id, join.circuit), &[]);
        Self {
            id,
            unloaded: join.sealed.clone(),
            join,
            sealing,
            seats: BTreeMap::new(),
            head: None,
            body: Vec::new(),
            values: BTreeMap::new(),
            stage: Stage::Gathering,
            since: context.now,
            share,
        }
    }

    /// Parties meet by name and keys, so that a stranger can neither take a job's place nor end it.
    pub(super) fn awaits(&self, name: &str, keys: &BTreeSet<Key>) -> bool {
        let is_open = matches!(self.stage, Stage::Gathering) && self.sealing.is_none();
        is_open && self.join.name == name && self.join.terms.keys() == *keys
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// The length of the inputs that are due from a party.
    pub(super) fn due_from(&self, key: &Key) -> Option<usize> {
        match &self.stage {
            Stage::Collecting(due) => due.get(key).map(|fields| self.len(fields)),
            _ => None,
        }
    }

    fn len(&self, fields: &[Field]) -> usize {
        fields.iter().map(|it| it.len(self.join.terms.batch)).sum()
    }

    pub(super) fn on_answer(
        &mut self,
        context: &mut Context,
        answer: Answer,
        payload: &[u8],
    ) -> Outcome {
        match (answer, &mut self.stage, self.head.is_some()) {
            (Answer::Head, _, false) => {
                let head = Head::open(payload, &self.join.circuit).ok_or(OTHER_CIRCUIT)?;
                self.adopt(context, head)
            }
            (Answer::Program, _, false) => {
                let is_named = |text: &&str| language::hash(text) == Ok(self.join.circuit);
                let text = str::from_utf8(payload)
                    .ok()
                    .filter(is_named)
                    .ok_or(OTHER_CIRCUIT)?;
                let plan = context.programs.compile(self.join.circuit, text)?;
                self.share.grow(plan.body.len())?;
                let Plan { head, body } = plan.clone();
                self.body = body;
                self.adopt(context, head)
            }
            (Answer::Sealed(id), _, true) if self.unloaded.remove(&id) => {
                self.share.grow(2 * payload.len())?;
                let loaded = self.load(context, id, payload);
                loaded.map_err(|cause| format!("the sealed input {id} {cause}"))?;
                self.gather(context)
            }
            (Answer::Gates, Stage::Streaming(evaluation), _) => {
                evaluation.feed(payload).map_err(|_| OTHER_CIRCUIT)?;
                if evaluation.is_fed() {
                    self.release(context)
                } else {
                    Ok(())
                }
            }
            (Answer::Stored, &mut Stage::Storing(id), _) => {
                for &party in self.seats.values() {
                    context.reply(party, &Reply::Sealed(id), &[]);
                }
                self.stage = Stage::Done;
                Ok(())
            }
            (Answer::Failed, _, false) => {
                let hash = hex::encode(self.join.circuit);
                Err(format!("the host has no circuit with the hash {hash}"))
            }
            (Answer::Failed, Stage::Gathering, _) => {
                Err("the host lacks one of the sealed inputs".into())
            }
            (Answer::Failed, Stage::Storing(_), _) => Err("the host cannot store the input".into()),
            _ => Err("the host has not given what the job needs".into()),
        }
    }

    fn adopt(&mut self, context: &mut Context, head: Head) -> Outcome {
        let ports = head.inputs().iter().chain(head.outputs());
        self.share
            .grow(ports.map(|port| 512 + 8 * port.wires.len()).sum())?;
        self.join.terms.check_against(&head)?;
        self.head = Some(head);
        for &input in &self.unloaded {
            context.tell_host(&ToHost::Load(self.id, input), &[]);
        }
        self.gather(context)
    }

    fn load(&mut self, context: &Context, id: InputId, record: &[u8]) -> Outcome {
        let (label, values) = sealed::open(&context.sealer, id, record)?;
        let inputs = Vec::from_iter(self.head.iter().flat_map(Field::inputs));
        if !label.circuits.contains(&self.join.circuit) {
            Err("was not left for this circuit".into())
        } else if label.terms != self.join.terms {
            Err("was left for other parties, roles or outputs, or another size of batch".into())
        } else if !label.fields.iter().all(|field| inputs.contains(field)) {
            Err("has another name or width than this circuit's input".into())
        } else if label
            .fields
            .iter()
            .any(|field| self.values.contains_key(&field.name))
        {
            Err("is for the same role as another".into())
        } else {
            self.keep(&label.fields, &values)
        }
    }

    fn keep(&mut self, fields: &[Field], mut values: &[u8]) -> Outcome {
        if values.len() != self.len(fields) {
            return Err("has given an input of the wrong width".into());
        }
        for field in fields {
            let value = values.split_off(..field.len(self.join.terms.batch));
            self.values.insert(
                field.name.clone(),
                value.unwrap_or_default().to_vec().into(),
            );
        }
        Ok(())
    }

    /// Those that have something to give or to get, with what they have to give.
    fn attendees(&self) -> Option<BTreeMap<Key, Vec<Field>>> {
        let head = self.head.as_ref().filter(|_| self.unloaded.is_empty())?;
        let terms = &self.join.terms;
        let attends = |key: Key| {
            let mut gives = terms.inputs_of(head, &key);
            gives.retain(|field| !self.values.contains_key(&field.name));
            let attends = match self.sealing {
                Some(_) => !gives.is_empty() && self.seats.contains_key(&key),
                None => !gives.is_empty() || !terms.outputs_for(head, &key).is_empty(),
            };
            attends.then_some((key, gives))
        };
        Some(terms.keys().into_iter().filter_map(attends).collect())
    }

    /// Asks for the inputs, if everything else is there.
    pub(super) fn gather(&mut self, context: &mut Context) -> Outcome {
        let (Some(due), Some(head)) = (self.attendees(), &self.head) else {
            return Ok(());
        };
        for (_, party) in self.seats.extract_if(.., |key, _| !due.contains_key(key)) {
            context.refuse(party, "this party has nothing to give or to get");
        }
        if self.seats.is_empty() {
            return Err("no party is left".into());
        } else if self.seats.len() < due.len() {
            return Ok(());
        }
        // A value is in a session's buffer or on the link, as well as here and in a record.
        let (terms, batch) = (&self.join.terms, self.join.terms.batch);
        let outputs = due.keys().flat_map(|key| terms.outputs_for(head, key));
        let outputs: usize = outputs.map(|port| 128 + Field::of(port).len(batch)).sum();
        let inputs: usize = due.values().map(|fields| self.len(fields)).sum();
        let memory = Evaluation::memory(head, batch.into()) + 4 * (inputs + outputs);
        if !self.share.try_grow(memory)? {
            return Ok(());
        }
        for (party, fields) in self.seats.values().zip(due.values()) {
            context.reply(*party, &Reply::Ready(fields.clone()), &[]);
        }
        (self.stage, self.since) = (Stage::Collecting(due), context.now);
        Ok(())
    }

    pub(super) fn on_inputs(&mut self, context: &mut Context, key: &Key, values: &[u8]) -> Outcome {
        let party = self.join.terms.party(key);
        let out_of_turn = || format!("{party} has sent its inputs out of turn");
        let Stage::Collecting(due) = &mut self.stage else {
            return Err(out_of_turn());
        };
        let (fields, is_last) = (due.remove(key).ok_or_else(out_of_turn)?, due.is_empty());
        self.keep(&fields, values)
            .map_err(|cause| format!("{party} {cause}"))?;
        if let Some(sealing) = self.sealing.take() {
            let label = Label {
                circuits: sealing.circuits,
                terms: self.join.terms.clone(),
                fields,
            };
            let (id, record) =
                sealed::seal(&context.sealer, sealing.trusts_signer, &label, values)?;
            context.tell_host(&ToHost::Store(self.id, id), &record);
            self.stage = Stage::Storing(id);
            return Ok(());
        }
        if is_last { self.start(context) } else { Ok(()) }
    }

    fn start(&mut self, context: &mut Context) -> Outcome {
        let (head, values) = (
            self.head.as_ref().ok_or("bug: no circuit")?,
            mem::take(&mut self.values),
        );
        let value = |role: &str| values.get(role).map_or(&[][..], |it| it);
        let inputs = Vec::from_iter(head.inputs().iter().map(|port| value(&port.name)));
        let batch = self.join.terms.batch.into();
        let mut evaluation = Evaluation::new(head, batch, &inputs, value(PROGRAMMER));
        evaluation.feed(&self.body).map_err(|_| OTHER_CIRCUIT)?;
        let is_fed = evaluation.is_fed();
        self.stage = Stage::Streaming(evaluation.into());
        if is_fed {
            return self.release(context);
        }
        context.tell_host(&ToHost::Gates(self.id, self.join.circuit), &[]);
        Ok(())
    }

    fn release(&mut self, context: &mut Context) -> Outcome {
        let stage = mem::replace(&mut self.stage, Stage::Done);
        let (Stage::Streaming(evaluation), Some(head)) = (stage, &self.head) else {
            return Err("bug: nothing has run".into());
        };
        let results = evaluation.finish().map_err(|_| OTHER_CIRCUIT)?;
        for (key, &party) in &self.seats {
            let ports = self.join.terms.outputs_for(head, key);
            let fields = Vec::from_iter(ports.iter().map(|port| Field::of(port)));
            let mut values = Zeroizing::new(Vec::with_capacity(self.len(&fields)));
            for port in ports {
                values.extend_from_slice(&results.read(port));
            }
            context.reply(party, &Reply::Outputs(fields), &values);
        }
        Ok(())
    }

    pub(super) fn on_time(&mut self, context: &mut Context) -> Outcome {
        // It may be waiting for memory.
        if matches!(self.stage, Stage::Gathering) {
            self.gather(context)?;
        }
        let (is_gathering, settings) = (matches!(self.stage, Stage::Gathering), &context.settings);
        let limit = if is_gathering {
            settings.wait_limit
        } else {
            settings.time_limit
        };
        if context.now - self.since <= limit.into() {
            return Ok(());
        }
        let mut late = Vec::from_iter(match &self.stage {
            Stage::Gathering => self.attendees().unwrap_or_default().into_keys(),
            Stage::Collecting(due) => due.clone().into_keys(),
            _ => BTreeMap::new().into_keys(),
        });
        late.retain(|key| !(is_gathering && self.seats.contains_key(key)));
        let late = Vec::from_iter(late.iter().map(|key| self.join.terms.party(key))).join(", ");
        Err(match (late.is_empty(), is_gathering) {
            (true, true) => {
                format!("in {limit} s, the job got no memory, or no answer from the host")
            }
            (true, false) => format!("the job has passed its limit of {limit} s"),
            (false, true) => {
                format!("in {limit} s, {late} did not join a job with this name and these keys")
            }
            (false, false) => format!("in {limit} s, {late} gave no inputs"),
        })
    }
}
