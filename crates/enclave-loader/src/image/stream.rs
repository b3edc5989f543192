//! A layout as an SGXS stream, made a page at a time.

use std::io::{self, Cursor, Read};

use sgxs::sgxs::{Meas, MeasEAdd, MeasECreate, MeasEExtend, SecinfoTruncated, SgxsWrite};

use super::PAGE;
use super::layout::{Layout, Region};

/// What one EEXTEND measures.
const CHUNK: usize = 256;

struct Stream<'a, P> {
    layout: &'a Layout<'a>,
    pages: P,
    /// The steps that have yet to be read.
    ready: Cursor<Vec<u8>>,
}

pub(super) fn of<'a>(layout: &'a Layout<'a>) -> impl Read + 'a {
    let pages = layout.regions.iter().flat_map(|region| {
        let starts = region.pages.clone().step_by(PAGE as usize);
        starts.map(move |start| (start, region))
    });
    let mut first = Vec::new();
    let create = MeasECreate {
        ssaframesize: 1,
        size: layout.size,
    };
    write(&mut first, Meas::ECreate(create));
    Stream {
        layout,
        pages,
        ready: Cursor::new(first),
    }
}

impl<'a, P: Iterator<Item = (u64, &'a Region)>> Read for Stream<'a, P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64
            && let Some((offset, region)) = self.pages.next()
        {
            self.ready.set_position(0);
            let steps = self.ready.get_mut();
            steps.clear();
            let secinfo = SecinfoTruncated {
                flags: region.flags,
            };
            write(steps, Meas::EAdd(MeasEAdd { offset, secinfo }));
            if region.is_measured {
                let page = self.layout.page(offset);
                for (offset, &data) in (offset..).step_by(CHUNK).zip(page.as_chunks().0) {
                    let header = MeasEExtend { offset };
                    write(steps, Meas::EExtend { header, data });
                }
            }
        }
        self.ready.read(buffer)
    }
}

fn write(steps: &mut Vec<u8>, step: Meas) {
    steps.write_meas(&step).expect("a Vec takes every byte");
}
