//! A randomized model test of the rules in `rules.rs`. A few nodes follow a chain of positions that
//! sometimes forks, and their steps are interleaved at random. With all rules, every node must
//! answer from the same position and the tip must advance. With any one rule left out, that must
//! fail.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::fleet::{Answer, Board, answer, keep};

const LEASE: Duration = Duration::from_secs(12);
const SEEDS: u64 = 400;

/// A rule that a run can leave out.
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
    /// A restarted node gets a new id.
    id: u32,
    /// The last positions of the branch that the node has followed. It reports these.
    recent: Vec<u32>,
    /// All positions that the node can still answer from.
    held: Vec<u32>,
    /// The node's last accepted report, until `prune` has used it.
    reported: Option<Vec<u32>>,
    /// The node lacked the tip, and was allowed to report only because no other node was live.
    reported_alone: bool,
    /// A move of the tip that the node has chosen but not sent: the expected tip, and the new one.
    planned: Option<(Option<u32>, u32)>,
}

struct World {
    omitted_rule: Option<Rule>,
    board: Board<u32, Vec<u32>>,
    nodes: Vec<Node>,
    /// The current branch, oldest position first.
    chain: Vec<u32>,
    /// The last number that was used for a position or a node id.
    last_id: u32,
    now: Duration,
}

impl World {
    fn omits(&self, rule: Rule) -> bool {
        self.omitted_rule == Some(rule)
    }

    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Node `n` catches up with the current branch.
    fn follow(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.recent = self.chain[self.chain.len().saturating_sub(3)..].to_vec();
        node.held.extend(&node.recent);
    }

    fn report(&mut self, n: usize) {
        let lease = if self.omits(Rule::Lease) { Duration::MAX } else { LEASE };
        let skips_tip_check = self.omits(Rule::MayReport);
        let node = &mut self.nodes[n];
        let holds = |tip: &u32| skips_tip_check || node.held.contains(tip);
        let reported_alone = !self.board.tip().is_none_or(holds);
        if self.board.report(node.id, node.recent.clone(), holds, self.now, lease) {
            (node.reported, node.reported_alone) = (Some(node.recent.clone()), reported_alone);
        }
    }

    /// Node `n` reads the tip, and drops the positions that it need not retain.
    fn prune(&mut self, n: usize) {
        let tip = self.board.tip().filter(|_| !self.omits(Rule::KeepTip));
        let ignores_report = self.omits(Rule::KeepReport);
        let node = &mut self.nodes[n];
        if let Some(report) =
            node.reported.take().map(|it| if ignores_report { Vec::new() } else { it })
        {
            node.held.retain(|it| node.recent.contains(it) || keep(it, &report, tip));
        }
    }

    fn plan(&mut self, n: usize) {
        let to = if self.omits(Rule::Agreed) {
            self.nodes[n].recent.last().copied()
        } else {
            self.board.agreed(self.now)
        };
        self.nodes[n].planned = to.map(|to| (self.board.tip, to));
    }

    fn move_tip(&mut self, n: usize) {
        let Some((from, to)) = self.nodes[n].planned.take() else { return };
        if self.omits(Rule::CompareAndSet) || self.omits(Rule::Agreed) && self.board.tip == from {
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
                Answer::Behind if is_live && !node.reported_alone => {
                    return Err("a live node lacks the view");
                }
                Answer::Behind if self.omits(Rule::AnswerAtTip) => {
                    positions.extend(node.recent.last())
                }
                Answer::Behind | Answer::Alone => {}
            }
        }
        positions.dedup();
        if positions.len() > 1 { Err("two answers at one tip") } else { Ok(()) }
    }
}

fn run(seed: u64, omitted_rule: Option<Rule>) -> Result<(), &'static str> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let nodes = (0..rng.random_range(2..6)).map(|id| Node { id, ..Node::default() }).collect();
    let mut world = World {
        omitted_rule,
        board: Board::default(),
        nodes,
        chain: vec![0],
        last_id: 10,
        now: Duration::ZERO,
    };
    for _ in 0..600 {
        let n = rng.random_range(0..world.nodes.len());
        let fresh_id = world.new_id();
        match rng.random_range(0..100) {
            0..5 => world.chain.push(fresh_id),
            5 => {
                world.chain.truncate(world.chain.len().saturating_sub(rng.random_range(1..4)));
                world.chain.push(fresh_id);
            }
            6 => world.nodes[n] = Node { id: fresh_id, ..Node::default() },
            7..17 => world.now += Duration::from_secs(rng.random_range(1..5)),
            17..37 => world.follow(n),
            37..57 => world.report(n),
            57..72 => world.prune(n),
            72..86 => world.plan(n),
            _ => world.move_tip(n),
        }
        world.check()?;
    }
    // One node dies. The others must still move the tip to the end of the chain.
    world.nodes.pop();
    let last = world.new_id();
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
