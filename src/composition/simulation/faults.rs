//! What goes wrong. Each run draws its own mix, since one fault can hide another.

use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;

use super::run::Run;
use super::{TICKS_A_SECOND, journal};
use crate::consensus::Role;
use crate::storage::SimulatedDisk;

pub(super) type FaultKind = (&'static str, fn(&mut Run, usize) -> bool);

/// Each says whether it could be done.
pub(super) const FAULTS: [FaultKind; 20] = [
    ("kill", |run, host| {
        run.hosts[host].process.as_ref().map(|it| it.alive.store(false, Relaxed)).is_some()
    }),
    ("crash at a write or sync", Run::light_fuse),
    ("power loss on one node", |run, host| run.doomed.insert(host) && run.light_fuse(host)),
    ("power loss on all nodes", |run, host| {
        run.doomed.extend(0..run.hosts.len());
        run.light_fuse(host)
    }),
    ("flipped bit", |run, _| run.rot(false)),
    ("lost file", |run, _| run.rot(true)),
    ("lost disk", |run, _| {
        let Some(host) = run.rotting() else { return false };
        run.hosts[host].kill();
        run.hosts[host].disk = SimulatedDisk::default();
        true
    }),
    ("failed sync", |run, host| {
        run.hosts[host].disk.contents().fails_next_sync = true;
        true
    }),
    ("full disk", |run, host| {
        run.hosts[host].disk.contents().full = Some(run.dice.random());
        run.later(move |run| run.hosts[host].disk.contents().full = None)
    }),
    ("slow disk", |run, host| {
        let usual = run.sloth;
        run.hosts[host].sloth.store(run.dice.random_range(50..800), Relaxed);
        run.later(move |run| run.hosts[host].sloth.store(usual, Relaxed))
    }),
    ("partition", |run, host| {
        let side =
            Vec::from_iter((0..run.hosts.len()).map(|it| it == host || run.dice.random_bool(0.2)));
        run.cut(|from, to| side[from] != side[to])
    }),
    ("one-way partition", |run, host| {
        let (kind, other) = (run.dice.random_range(0..3), run.dice.random_range(..run.hosts.len()));
        run.cut(|from, to| [from == host, to == host, (from, to) == (host, other)][kind as usize])
    }),
    ("delay", |run, host| {
        run.world.net.lock().delays.insert(host, run.dice.random_range(2..40));
        run.later(move |run| _ = run.world.net.lock().delays.remove(&host))
    }),
    ("dropped connections", |run, host| {
        run.world.net.lock().reset(host);
        true
    }),
    ("pause", |run, host| {
        run.hosts[host].wakes = run.tick() + run.dice.random_range(1..4 * TICKS_A_SECOND);
        true
    }),
    ("clock jump", |run, host| {
        // One of a month ends a window of dedupe keys, as the clock is all that it has to go by.
        let by = if run.world.repeats { run.dice.random_range(-7200..7200) } else { 30 * 86_400 };
        run.hosts[host].skew.store(by, Relaxed);
        run.later(move |run| run.hosts[host].skew.store(0, Relaxed))
    }),
    ("member added", |run, _| {
        run.hosts.last_mut().is_some_and(|spare| !std::mem::replace(&mut spare.is_wanted, true))
    }),
    ("member removed", Run::remove),
    ("failing subscriber", |run, _| {
        run.world.sickness.store([30, 100][run.dice.random_range(..2usize)], Relaxed);
        run.later(|run| run.world.sickness.store(0, Relaxed))
    }),
    ("panic or stop", |run, host| {
        let Some(system) = run.hosts[host].process.as_ref().and_then(|it| it.system.clone()) else {
            return false;
        };
        let (actors, pick) = (system.status().len(), run.dice.random_range(..15usize));
        run.hosts[host]
            .process
            .as_ref()
            .map(|it| {
                it.spawn(async move {
                    if pick < actors {
                        system.provoke(pick, "injected")
                    } else {
                        system.request_stop()
                    }
                })
            })
            .is_some()
    }),
];

impl Run {
    pub(super) fn inflict(&mut self, (name, fault): FaultKind) {
        let leader = self.leader().filter(|_| self.dice.random());
        let host = leader.unwrap_or(self.dice.random_range(..self.hosts.len()));
        if self.hosts[host].is_wanted && fault(self, host) {
            journal::turn(self.tick(), host);
            journal::say(format_args!("FAULT: {name}"));
            journal::count(name, 1);
        }
    }

    pub(super) fn leader(&self) -> Option<usize> {
        let term = |host: usize| match self.hosts[host].node()?.nodes.group.status.role() {
            Role::Leading { term } => Some((term, host)),
            _ => None,
        };
        (0..self.hosts.len()).filter_map(term).max().map(|(_, host)| host)
    }

    fn later(&mut self, cure: impl FnOnce(&mut Run) + 'static) -> bool {
        let due = self.tick() + self.dice.random_range(1..6 * TICKS_A_SECOND);
        self.cures.push((due, Box::new(cure)));
        true
    }

    fn light_fuse(&mut self, host: usize) -> bool {
        self.hosts[host].disk.contents().changes_until_crash = Some(self.dice.random_range(0..30));
        true
    }

    fn rotting(&mut self) -> Option<usize> {
        let all = Vec::from_iter(
            (0..self.hosts.len()).filter(|it| self.hosts[*it].rots && self.hosts[*it].is_wanted),
        );
        all.get(self.dice.random_range(..all.len().max(1))).copied()
    }

    fn rot(&mut self, loses: bool) -> bool {
        let Some(host) = self.rotting() else { return false };
        if loses || self.dice.random() {
            self.hosts[host].kill();
        }
        self.hosts[host]
            .disk
            .contents()
            .damage_random_file(loses, &mut self.dice)
            .inspect(|path| journal::say(format_args!("{path} of n{host} rots")))
            .is_some()
    }

    fn cut(&mut self, severs: impl Fn(usize, usize) -> bool) -> bool {
        let hosts = self.hosts.len();
        let ways = Vec::from_iter(
            (0..hosts * hosts)
                .map(|it| (it / hosts, it % hosts))
                .filter(|(from, to)| from != to && severs(*from, *to)),
        );
        self.world.net.lock().cut.extend(ways.clone());
        self.later(move |run| run.world.net.lock().cut.retain(|it| !ways.contains(it)))
    }

    /// Once, and only when the spare votes, so that the damaged stay a minority.
    fn remove(&mut self, host: usize) -> bool {
        let Some((leader, node)) = self.leader().and_then(|it| Some((it, self.hosts[it].node()?)))
        else {
            return false;
        };
        if self.leaving.is_some()
            || node.nodes.group.status.members().voters.iter().any(|it| it.len() < self.hosts.len())
        {
            return false;
        }
        let office = node.nodes.membership.clone();
        self.leaving = Some(host);
        self.hosts[leader]
            .process
            .as_ref()
            .map(|it| it.spawn(async move { office.remove(&format!("n{host}")).await }))
            .is_some()
    }
}
