//! A property test of transitions. It runs random events through random state hierarchies, and
//! compares the entries and exits with those of a simple reference model.
//!
//! States are types, so they cannot be generated at run time. Instead, the types form a full tree
//! with three children per state and four levels. Each test case uses a random part of that tree,
//! with random initial transitions and reactions to events.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use nightdesk_states::Rig;
use nightdesk_states::prelude::*;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// Identifies a state by the index of the child to take at each level, from the top.
type Path = Vec<u8>;

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Enter(Path),
    Exit(Path),
    /// This state handled an event.
    React(Path),
}

#[derive(Clone, Debug)]
struct Tree {
    start: Path,
    /// The target of each state's initial transition, if it has one.
    initial: BTreeMap<Path, Path>,
    /// The transition target for each state and signal. `None` means that the state handles the
    /// signal without a transition. A signal with no entry goes to the parent.
    reactions: BTreeMap<(Path, u8), Option<Path>>,
    log: Vec<Action>,
}

impl Subsystem for Tree {
    const NAME: &'static str = "tree";
    type Message = u8;

    fn initial(&mut self) -> Target<Self> {
        target(&self.start)
    }
}

/// The state that is child number `BRANCH` of the state `P`.
#[derive(Debug, Default)]
struct Node<P, const BRANCH: u8>(PhantomData<P>);

trait HasPath {
    fn path() -> Path;
}

type L1<const A: u8> = Node<Top, A>;
type L2<const A: u8, const B: u8> = Node<L1<A>, B>;
type L3<const A: u8, const B: u8, const C: u8> = Node<L2<A, B>, C>;
type L4<const A: u8, const B: u8, const C: u8, const D: u8> = Node<L3<A, B, C>, D>;

/// Calls `$then` with the state at the relative path `$below` inside `$from`. The first argument
/// has one token for each level that remains, which bounds the macro's recursion.
macro_rules! descend {
    ([], $from:ty, $below:expr, $then:ident) => {
        unreachable!("{:?} is too deep", $below)
    };
    ([$_level:tt $($levels:tt)*], $from:ty, $below:expr, $then:ident) => {
        match $below {
            [0] => $then(Node::<$from, 0>::default()),
            [1] => $then(Node::<$from, 1>::default()),
            [2] => $then(Node::<$from, 2>::default()),
            [0, rest @ ..] => descend!([$($levels)*], Node<$from, 0>, rest, $then),
            [1, rest @ ..] => descend!([$($levels)*], Node<$from, 1>, rest, $then),
            [2, rest @ ..] => descend!([$($levels)*], Node<$from, 2>, rest, $then),
            other => unreachable!("{other:?} is no state"),
        }
    };
}

fn target(path: &[u8]) -> Target<Tree> {
    fn into(state: impl State<Tree>) -> Target<Tree> {
        state.into()
    }
    descend!([1 2 3 4], Top, path, into)
}

/// Implements `State` for all the states at one level of the tree.
macro_rules! level {
    ($level:ident<$($branch:ident),*> in $parent:ty, $below:tt) => {
        impl<$(const $branch: u8),*> HasPath for $level<$($branch),*> {
            fn path() -> Path {
                vec![$($branch),*]
            }
        }

        impl<$(const $branch: u8),*> State<Tree> for $level<$($branch),*> {
            type Parent = $parent;

            fn enter(&mut self, cx: &mut Context<Tree>) {
                cx.subsystem.log.push(Action::Enter(Self::path()));
            }

            fn exit(&mut self, cx: &mut Context<Tree>) {
                cx.subsystem.log.push(Action::Exit(Self::path()));
            }

            fn initial(&mut self, cx: &mut Context<Tree>) -> Option<Child<Tree, Self>> {
                let below = &cx.subsystem.initial.get(&Self::path())?[Self::path().len()..];
                descend!($below, Self, below, child)
            }

            fn handle(&mut self, event: Event<u8>, cx: &mut Context<Tree>) -> Outcome<Tree> {
                react(Self::path(), event, cx.subsystem)
            }
        }
    };
}

level!(L1<A> in Top, [2 3 4]);
level!(L2<A, B> in L1<A>, [3 4]);
level!(L3<A, B, C> in L2<A, B>, [4]);
level!(L4<A, B, C, D> in L3<A, B, C>, []);

fn react(path: Path, event: Event<u8>, tree: &mut Tree) -> Outcome<Tree> {
    let Message(signal) = event else { return Parent(event) };
    let Some(reaction) = tree.reactions.get(&(path.clone(), signal)) else { return Parent(event) };
    let outcome = reaction.as_ref().map_or(Handled, |to| Outcome::Goto(target(to)));
    tree.log.push(Action::React(path));
    outcome
}

/// The reference model, which works on paths instead of types. Returns the expected actions, and
/// the number of unhandled events.
fn model(tree: &Tree, signals: &[u8]) -> (Vec<Action>, u64) {
    fn exit_to(leaf: &mut Path, depth: usize, log: &mut Vec<Action>) {
        while leaf.len() > depth {
            log.push(Action::Exit(leaf.clone()));
            leaf.pop();
        }
    }
    fn enter(leaf: &mut Path, target: &Path, tree: &Tree, log: &mut Vec<Action>) {
        while leaf.len() < target.len() {
            leaf.push(target[leaf.len()]);
            log.push(Action::Enter(leaf.clone()));
        }
        if let Some(next) = tree.initial.get(leaf) {
            enter(leaf, next, tree, log);
        }
    }
    let mut leaf = Path::new();
    let mut log = Vec::new();
    let mut unhandled = 0;
    enter(&mut leaf, &tree.start, tree, &mut log);
    for &signal in signals {
        let mut upwards = (1..=leaf.len()).rev().map(|depth| (leaf[..depth].to_vec(), signal));
        let Some(key) = upwards.find(|key| tree.reactions.contains_key(key)) else {
            unhandled += 1;
            continue;
        };
        log.push(Action::React(key.0.clone()));
        if let Some(to) = &tree.reactions[&key] {
            let common = key.0.iter().zip(to).take_while(|(a, b)| a == b).count();
            exit_to(&mut leaf, if key.0 == *to { common - 1 } else { common }, &mut log);
            enter(&mut leaf, to, tree, &mut log);
        }
    }
    exit_to(&mut leaf, 0, &mut log);
    (log, unhandled)
}

fn trees() -> impl Strategy<Value = Tree> {
    let reactions = btree_map(0..4u8, proptest::option::weighted(0.85, any::<Index>()), 0..4);
    let state = (proptest::option::of(any::<Index>()), reactions);
    (vec(vec(0..3u8, 1..=4), 1..8), vec(state, 28), any::<Index>()).prop_map(
        |(leaves, draws, start)| {
            let prefixes = leaves.iter().flat_map(|leaf| (1..=leaf.len()).map(|n| &leaf[..n]));
            let mut states: Vec<Path> = prefixes.map(<[u8]>::to_vec).collect();
            states.sort();
            states.dedup();
            let mut initial = BTreeMap::new();
            let mut reactions = BTreeMap::new();
            for (state, (first, reacts)) in states.iter().zip(draws) {
                let inside = |other: &&Path| other.starts_with(state) && *other != state;
                let inside: Vec<&Path> = states.iter().filter(inside).collect();
                if let Some(first) = first.filter(|_| !inside.is_empty()) {
                    initial.insert(state.clone(), (*first.get(&inside)).clone());
                }
                for (signal, to) in reacts {
                    reactions.insert((state.clone(), signal), to.map(|to| to.get(&states).clone()));
                }
            }
            Tree { start: start.get(&states).clone(), initial, reactions, log: Vec::new() }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn entries_and_exits_nest_and_follow_the_rule(tree in trees(), signals in vec(0..4u8, 0..40)) {
        let (expected, unhandled) = model(&tree, &signals);
        let mut rig = Rig::new(tree);
        for signal in signals {
            rig.send(signal);
        }
        let machine = rig.dispatch(Stop).machine();

        let mut active = Path::new();
        for action in &machine.subsystem().log {
            match action {
                Action::Enter(state) => {
                    prop_assert_eq!(&state[..state.len() - 1], &active[..]);
                    active = state.clone();
                }
                Action::Exit(state) => {
                    prop_assert_eq!(state, &active);
                    active.pop();
                }
                Action::React(state) => prop_assert!(active.starts_with(state)),
            }
        }
        prop_assert!(active.is_empty());
        prop_assert_eq!(&machine.subsystem().log, &expected);
        prop_assert_eq!(machine.unhandled(), unhandled);
    }
}
