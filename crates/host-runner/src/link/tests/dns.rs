use std::fs;
use std::net::UdpSocket;
use std::thread;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::rdata::PTR;
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use host_link::{Answer, LookupError, Question, ToEnclave, ToHost};
use tempfile::TempDir;

use super::{PATIENCE, Rig};
use crate::dns::NameServers;

/// A host whose only name server is a mock on loopback.
fn rig() -> Rig {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("resolv.conf");
    let server = socket.local_addr().unwrap();
    let text = format!("search test\nnameserver {server}\noptions timeout:2 attempts:1\n");
    fs::write(&path, text).unwrap();
    thread::spawn(move || {
        let mut packet = [0; 1500];
        while let Ok((len, client)) = socket.recv_from(&mut packet) {
            if let Some(reply) = reply_to(&Message::from_vec(&packet[..len]).unwrap()) {
                socket.send_to(&reply.to_vec().unwrap(), client).unwrap();
            }
        }
    });
    Rig::in_folder(folder, Some(NameServers::read(&path).unwrap()))
}

fn reply_to(request: &Message) -> Option<Message> {
    let query = &request.queries[0];
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.add_query(query.clone());
    let name = query.name().to_ascii().to_lowercase();
    let record = |ttl, data| Record::from_rdata(query.name().clone(), ttl, data);
    reply.answers.extend(match (&*name, query.query_type()) {
        ("silent.test.", _) => return None,
        ("both.test." | "old.test.", RecordType::A) => {
            Some(record(300, RData::A("192.0.2.1".parse().unwrap())))
        }
        ("both.test.", RecordType::AAAA) => {
            Some(record(200, RData::AAAA("2001:db8::1".parse().unwrap())))
        }
        ("1.2.0.192.in-addr.arpa.", RecordType::PTR) => {
            Some(record(100, RData::PTR(PTR("both.test.".parse().unwrap()))))
        }
        ("old.test.", _) => None,
        ("broken.test.", _) => {
            reply.metadata.response_code = ResponseCode::ServFail;
            None
        }
        _ => {
            reply.metadata.response_code = ResponseCode::NXDomain;
            None
        }
    });
    Some(reply)
}

fn addresses(name: &str, ipv6: bool) -> Question {
    let name = name.to_owned();
    Question::Addresses { name, ipv6 }
}

fn ask(question: Question) -> Result<Answer, LookupError> {
    let mut rig = rig();
    rig.relay.say(ToHost::Resolve { query: 7, question });
    match rig.relay.message() {
        ToEnclave::Resolved { query: 7, answer } => answer,
        other => panic!("unexpected {other:?}"),
    }
}

#[test]
fn names_resolve_in_the_families_asked_for() {
    let (v4, v6) = ("192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap());
    let only_v4 = Ok(Answer::Addresses(vec![v4], 300));
    assert_eq!(ask(addresses("both.test", false)), only_v4);
    assert_eq!(ask(addresses("old.test", true)), only_v4);
    let both = Ok(Answer::Addresses(vec![v4, v6], 200));
    assert_eq!(ask(addresses("Both.Test", true)), both);
    let name = Ok(Answer::Name("both.test".to_owned(), 100));
    assert_eq!(ask(Question::Name(v4)), name);
}

#[test]
fn a_missing_name_differs_from_a_failing_server() {
    // The second would be found if search domains were used.
    for name in ["missing.test", "both", "", "a..b", &"x".repeat(300)] {
        assert_eq!(ask(addresses(name, true)), Err(LookupError::NotFound));
    }
    let failing = ask(addresses("broken.test", true));
    assert_eq!(failing, Err(LookupError::Transient));
}

#[test]
fn an_unanswered_question_holds_up_no_other() {
    let mut rig = rig();
    for (query, name) in [(1, "silent.test"), (2, "both.test")] {
        let question = addresses(name, false);
        rig.relay.say(ToHost::Resolve { query, question });
    }
    let first = rig.relay.message();
    assert!(matches!(
        first,
        ToEnclave::Resolved {
            query: 2,
            answer: Ok(_)
        }
    ));
    let answer = Err(LookupError::Transient);
    assert_eq!(
        rig.relay.message(),
        ToEnclave::Resolved { query: 1, answer }
    );
}
