//! Switches that can carry any edges among a row of poles, if each edge goes to a later pole, and
//! no pole has two in or two out.
//!
//! Poles are taken in pairs. Among the pairs, edges number two in and two out, so they are split
//! between two networks of half the size. A pair has a switch for what comes from those, one for an
//! edge within it, and one for what goes to them.

use eval_circuit::Wire;

use super::Universal;

/// From one pole to another.
pub(super) type Edge = [u32; 2];

const ARRIVING: usize = 0;
const WITHIN: usize = 1;
const LEAVING: usize = 2;

pub(super) struct Network {
    /// For each pair, which of its switches are crossed.
    crossed: Vec<[bool; 3]>,
    halves: Option<Box<[Network; 2]>>,
    /// In the pair at hand, what is on its way to the second pole, and from the first.
    second: Option<Wire>,
    leaving: Option<Wire>,
}

impl Network {
    /// One for the edges of each side.
    pub(super) fn pair(poles: usize, edges: &[Edge], sides: &[bool]) -> [Self; 2] {
        [false, true].map(|wanted| {
            let own = edges.iter().zip(sides).filter(|(_, side)| **side == wanted);
            Self::new(poles, own.map(|(edge, _)| *edge).collect())
        })
    }

    fn new(poles: usize, mut edges: Vec<Edge>) -> Self {
        let pairs = poles.div_ceil(2);
        let mut crossed = vec![[false; 3]; pairs];
        for [from, _] in edges.extract_if(.., |[from, to]| *from / 2 == *to / 2) {
            crossed[from as usize / 2][WITHIN] = true;
        }
        let between = Vec::from_iter(edges.iter().map(|edge| edge.map(|pole| pole / 2)));
        let sides = split(&between, pairs);
        for (edge, &side) in edges.iter().zip(&sides) {
            for (pole, switch) in edge.iter().zip([LEAVING, ARRIVING]) {
                crossed[*pole as usize / 2][switch] = (pole % 2 == 1) != side;
            }
        }
        Self {
            crossed,
            halves: (pairs > 1).then(|| Self::pair(pairs, &between, &sides).into()),
            second: None,
            leaving: None,
        }
    }

    /// The wire on which a pole's edge arrives. Each pole in turn receives, and then sends.
    pub(super) fn receive(&mut self, pole: usize, circuit: &mut Universal) -> Option<Wire> {
        if pole % 2 == 1 {
            return self.second.take();
        }
        let arriving = self
            .halves
            .as_mut()?
            .each_mut()
            .map(|half| half.receive(pole / 2, circuit));
        let [first, second] = circuit.switch(arriving, self.crossed[pole / 2][ARRIVING]);
        self.second = second;
        first
    }

    pub(super) fn send(&mut self, pole: usize, wire: Option<Wire>, circuit: &mut Universal) {
        let crossed = self.crossed[pole / 2];
        if pole.is_multiple_of(2) {
            [self.second, self.leaving] = circuit.switch([self.second, wire], crossed[WITHIN]);
        } else if let Some(halves) = &mut self.halves {
            let leaving = circuit.switch([self.leaving, wire], crossed[LEAVING]);
            for (half, wire) in halves.iter_mut().zip(leaving) {
                half.send(pole / 2, wire, circuit);
            }
        }
    }
}

/// Gives each edge a side, so that two from one pole, or to one pole, have different ones. Such
/// edges form paths and cycles of even length, along which the sides alternate.
pub(super) fn split(edges: &[Edge], poles: usize) -> Vec<bool> {
    let mut seen = vec![[None; 2]; poles];
    let mut siblings = vec![[None; 2]; edges.len()];
    for (index, edge) in edges.iter().enumerate() {
        for end in [0, 1] {
            if let Some(other) = seen[edge[end] as usize][end].replace(index) {
                (siblings[index][end], siblings[other][end]) = (Some(other), Some(index));
            }
        }
    }
    let mut sides = vec![None; edges.len()];
    let mut reached = Vec::new();
    for start in 0..edges.len() {
        reached.push((start, false));
        while let Some((edge, side)) = reached.pop() {
            if sides[edge].is_none() {
                sides[edge] = Some(side);
                reached.extend(siblings[edge].iter().flatten().map(|&other| (other, !side)));
            }
        }
    }
    sides.into_iter().flatten().collect()
}
