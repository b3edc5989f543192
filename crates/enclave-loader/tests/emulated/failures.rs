//! However an enclave fails, `run` says so and the host lives on.

use std::os::unix::net::UnixStream;

use enclave_loader::{Error, Fault};

use crate::probe::{self, Scripted};

/// One enclave thread fails while another is blocked in a link.
fn failure(how: &str) -> Error {
    let (_silent, theirs) = UnixStream::pair().unwrap();
    probe::run(&format!("fail {how}"), vec![Box::new(theirs)]).unwrap_err()
}

#[test]
fn a_fault_is_reported_with_its_vector_and_place() {
    for (how, expected) in [("ud2", 6), ("enclu", 13), ("overflow", 14)] {
        match failure(how) {
            Error::Fault(Fault {
                vector,
                instruction: Some(_),
                ..
            }) => assert_eq!(vector, expected),
            other => panic!("{how}: {other}"),
        }
    }
}

#[test]
fn a_panic_in_the_enclave_is_an_abort() {
    assert!(matches!(failure("panic"), Error::Aborted));
}

#[test]
fn a_panic_in_a_link_stops_the_enclave_and_names_the_link() {
    let outcome = probe::run("echo 1", vec![Box::new(Scripted(|_| panic!("as planned")))]);
    assert!(matches!(outcome, Err(Error::LinkPanicked(1))));
}
