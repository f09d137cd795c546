//! Small fleets on a chain that forks, with each step at the register as late as luck has it.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::fleet::{Answer, Board, answer, keep};

const LEASE: Duration = Duration::from_secs(12);
const SEEDS: u64 = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Lease,
    MayReport,
    Agreed,
    CompareAndSet,
    KeepReport,
    KeepTip,
    AnswerAtTip,
}

#[derive(Default)]
struct Node {
    /// A restart takes a new one.
    id: u32,
    /// The end of its own branch.
    recent: Vec<u32>,
    held: Vec<u32>,
    /// It has been taken, and the tip has not been read since.
    reported: Option<Vec<u32>>,
    /// It reported because no other was live.
    lone: bool,
    planned: Option<(Option<u32>, u32)>,
}

struct World {
    without: Option<Rule>,
    board: Board<u32, Vec<u32>>,
    nodes: Vec<Node>,
    chain: Vec<u32>,
    names: u32,
    now: Duration,
}

impl World {
    fn lacks(&self, rule: Rule) -> bool {
        self.without == Some(rule)
    }

    fn name(&mut self) -> u32 {
        self.names += 1;
        self.names
    }

    fn follow(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.recent = self.chain[self.chain.len().saturating_sub(3)..].to_vec();
        node.held.extend(&node.recent);
    }

    fn report(&mut self, n: usize) {
        let lease = if self.lacks(Rule::Lease) { Duration::MAX } else { LEASE };
        let (always, node) = (self.lacks(Rule::MayReport), &mut self.nodes[n]);
        let holds = |tip: &u32| always || node.held.contains(tip);
        let lone = !self.board.tip().is_none_or(holds);
        if self.board.report(node.id, node.recent.clone(), holds, self.now, lease) {
            (node.reported, node.lone) = (Some(node.recent.clone()), lone);
        }
    }

    fn prune(&mut self, n: usize) {
        let tip = self.board.tip().filter(|_| !self.lacks(Rule::KeepTip));
        let (forgets, node) = (self.lacks(Rule::KeepReport), &mut self.nodes[n]);
        if let Some(report) = node.reported.take().map(|it| if forgets { Vec::new() } else { it }) {
            node.held.retain(|it| node.recent.contains(it) || keep(it, &report, tip));
        }
    }

    fn plan(&mut self, n: usize) {
        let to = if self.lacks(Rule::Agreed) {
            self.nodes[n].recent.last().copied()
        } else {
            self.board.agreed(self.now)
        };
        self.nodes[n].planned = to.map(|to| (self.board.tip, to));
    }

    fn move_tip(&mut self, n: usize) {
        let Some((from, to)) = self.nodes[n].planned.take() else { return };
        if self.lacks(Rule::CompareAndSet) || self.lacks(Rule::Agreed) && self.board.tip == from {
            self.board.tip = Some(to);
        }
        self.board.move_tip(from.as_ref(), to, self.now);
    }

    fn check(&self) -> Result<(), &'static str> {
        let mut positions = Vec::new();
        for node in &self.nodes {
            let is_live = self.board.live(self.now).any(|(id, ..)| *id == node.id);
            match answer(self.board.tip, |tip| node.held.contains(tip)) {
                Answer::At(position) => positions.push(position),
                Answer::Behind if is_live && !node.lone => {
                    return Err("a live node lacks the view");
                }
                Answer::Behind if self.lacks(Rule::AnswerAtTip) => {
                    positions.extend(node.recent.last())
                }
                Answer::Behind | Answer::Alone => {}
            }
        }
        positions.dedup();
        if positions.len() > 1 { Err("two answers at one tip") } else { Ok(()) }
    }
}

fn run(seed: u64, without: Option<Rule>) -> Result<(), &'static str> {
    let mut luck = SmallRng::seed_from_u64(seed);
    let nodes = (0..luck.random_range(2..6)).map(|id| Node { id, ..Node::default() }).collect();
    let mut world = World {
        without,
        board: Board::default(),
        nodes,
        chain: vec![0],
        names: 10,
        now: Duration::ZERO,
    };
    for _ in 0..600 {
        let (n, name) = (luck.random_range(0..world.nodes.len()), world.name());
        match luck.random_range(0..100) {
            0..5 => world.chain.push(name),
            5 => {
                world.chain.truncate(world.chain.len().saturating_sub(luck.random_range(1..4)));
                world.chain.push(name);
            }
            6 => world.nodes[n] = Node { id: name, ..Node::default() },
            7..17 => world.now += Duration::from_secs(luck.random_range(1..5)),
            17..37 => world.follow(n),
            37..57 => world.report(n),
            57..72 => world.prune(n),
            72..86 => world.plan(n),
            _ => world.move_tip(n),
        }
        world.check()?;
    }
    // One dies, and the others must get the tip to the end of the chain.
    world.nodes.pop();
    let last = world.name();
    world.chain.push(last);
    for _ in 0..3 {
        world.now += LEASE * 2 / 3;
        for n in 0..world.nodes.len() {
            [World::follow, World::report, World::plan, World::move_tip]
                .iter()
                .for_each(|step| step(&mut world, n));
        }
    }
    if world.board.tip == Some(last) { Ok(()) } else { Err("the tip is stuck") }
}

#[test]
fn a_live_node_has_the_view_and_all_answer_from_one_position() {
    for seed in 0..SEEDS {
        assert_eq!(run(seed, None), Ok(()), "seed {seed}");
    }
}

#[test]
fn no_rule_can_be_left_out() {
    for (rule, failure) in [
        (Rule::Lease, "the tip is stuck"),
        (Rule::MayReport, "a live node lacks the view"),
        (Rule::Agreed, "a live node lacks the view"),
        (Rule::CompareAndSet, "a live node lacks the view"),
        (Rule::KeepReport, "a live node lacks the view"),
        (Rule::KeepTip, "a live node lacks the view"),
        (Rule::AnswerAtTip, "two answers at one tip"),
    ] {
        assert!((0..SEEDS).any(|seed| run(seed, Some(rule)) == Err(failure)), "{rule:?}");
    }
}
