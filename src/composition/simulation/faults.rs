//! The faults that the simulation injects into a `Run`. Each run uses its own random subset of
//! them, because one fault can hide the effect of another.

use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;

use super::run::Run;
use super::{TICKS_PER_SECOND, journal};
use crate::consensus::Role;
use crate::storage::SimulatedDisk;

/// A fault's name, and the function that injects it at a host. The function returns false if the
/// fault is not possible now.
pub(super) type FaultKind = (&'static str, fn(&mut Run, usize) -> bool);

pub(super) const FAULTS: [FaultKind; 21] = [
    ("kill", |run, host| {
        run.hosts[host].process.as_ref().map(|it| it.alive.store(false, Relaxed)).is_some()
    }),
    ("crash at a write or sync", Run::schedule_crash),
    ("power loss on one node", |run, host| {
        run.losing_power.insert(host) && run.schedule_crash(host)
    }),
    ("power loss on all nodes", |run, host| {
        run.losing_power.extend(0..run.hosts.len());
        run.schedule_crash(host)
    }),
    ("flipped bit", |run, _| run.damage_file(false)),
    ("lost file", |run, _| run.damage_file(true)),
    ("lost disk", |run, _| {
        let Some(host) = run.pick_damageable_host() else { return false };
        run.hosts[host].kill();
        run.hosts[host].disk = SimulatedDisk::default();
        true
    }),
    ("failed sync", |run, host| {
        run.hosts[host].disk.contents().fails_next_sync = true;
        true
    }),
    ("full disk", |run, host| {
        run.hosts[host].disk.contents().full = Some(run.rng.random());
        run.undo_later(move |run| run.hosts[host].disk.contents().full = None)
    }),
    ("slow disk", |run, host| {
        let usual = run.usual_disk_delay_ms;
        run.hosts[host].max_disk_delay_ms.store(run.rng.random_range(50..800), Relaxed);
        run.undo_later(move |run| run.hosts[host].max_disk_delay_ms.store(usual, Relaxed))
    }),
    ("partition", |run, host| {
        let side =
            Vec::from_iter((0..run.hosts.len()).map(|it| it == host || run.rng.random_bool(0.2)));
        run.partition(|from, to| side[from] != side[to])
    }),
    ("one-way partition", |run, host| {
        let kind = run.rng.random_range(0..3);
        let other = run.rng.random_range(..run.hosts.len());
        run.partition(|from, to| {
            [from == host, to == host, (from, to) == (host, other)][kind as usize]
        })
    }),
    ("delay", |run, host| {
        run.world.net.lock().delays.insert(host, run.rng.random_range(2..40));
        run.undo_later(move |run| _ = run.world.net.lock().delays.remove(&host))
    }),
    ("dropped connections", |run, host| {
        run.world.net.lock().reset(host);
        true
    }),
    ("pause", |run, host| {
        run.hosts[host].paused_until = run.tick() + run.rng.random_range(1..4 * TICKS_PER_SECOND);
        true
    }),
    ("clock jump", |run, host| {
        // A jump of a month ends the dedupe window, so that a repeated send would rightly be stored
        // twice. Only a run without repeats may jump that far.
        let jump_seconds = if run.world.may_repeat_sends {
            run.rng.random_range(-7200..7200)
        } else {
            30 * 86_400
        };
        run.hosts[host].clock_skew_seconds.store(jump_seconds, Relaxed);
        run.undo_later(move |run| run.hosts[host].clock_skew_seconds.store(0, Relaxed))
    }),
    ("member added", |run, _| {
        run.hosts.last_mut().is_some_and(|spare| !std::mem::replace(&mut spare.is_enabled, true))
    }),
    ("member removed", Run::remove_member),
    ("failing subscriber", |run, _| {
        run.world
            .subscriber_failure_percent
            .store([30, 100][run.rng.random_range(..2usize)], Relaxed);
        run.undo_later(|run| run.world.subscriber_failure_percent.store(0, Relaxed))
    }),
    ("compaction", |run, host| {
        let Some(process) = run.hosts[host].process.as_ref() else { return false };
        let Some(compactor) = process.node.lock().as_ref().map(|it| it.nodes.compactor.clone())
        else {
            return false;
        };
        process.spawn(async move { _ = compactor.compact_all().await });
        true
    }),
    ("panic or stop", |run, host| {
        let Some(system) = run.hosts[host].process.as_ref().and_then(|it| it.system.clone()) else {
            return false;
        };
        let actors = system.top_level_status().len();
        let pick = run.rng.random_range(..16usize);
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
    /// Injects a fault at a random host, or half of the time at the leader, and counts it.
    pub(super) fn inject_fault(&mut self, (name, fault): FaultKind) {
        let leader = self.leader().filter(|_| self.rng.random());
        let host = leader.unwrap_or(self.rng.random_range(..self.hosts.len()));
        if self.hosts[host].is_enabled && fault(self, host) {
            journal::set_turn(self.tick(), host);
            journal::print_line(format_args!("FAULT: {name}"));
            journal::count(name, 1);
        }
    }

    /// The host that leads in the highest term, if any host considers itself the leader.
    pub(super) fn leader(&self) -> Option<usize> {
        let term = |host: usize| match self.hosts[host].node()?.nodes.group.status.role() {
            Role::Leading { term } => Some((term, host)),
            _ => None,
        };
        (0..self.hosts.len()).filter_map(term).max().map(|(_, host)| host)
    }

    /// Schedules the end of a fault, within 6 s. Always returns true, for the fault to return.
    fn undo_later(&mut self, undo: impl FnOnce(&mut Run) + 'static) -> bool {
        let due = self.tick() + self.rng.random_range(1..6 * TICKS_PER_SECOND);
        self.pending_undos.push((due, Box::new(undo)));
        true
    }

    /// Makes the host's process crash at one of its next 30 disk changes or syncs. Always returns
    /// true.
    fn schedule_crash(&mut self, host: usize) -> bool {
        self.hosts[host].disk.contents().changes_until_crash = Some(self.rng.random_range(0..30));
        true
    }

    /// Picks a random host among those whose files may be damaged.
    fn pick_damageable_host(&mut self) -> Option<usize> {
        let candidates = Vec::from_iter(
            (0..self.hosts.len())
                .filter(|it| self.hosts[*it].may_be_damaged && self.hosts[*it].is_enabled),
        );
        candidates.get(self.rng.random_range(..candidates.len().max(1))).copied()
    }

    /// Removes a random file of such a host, or flips a bit in it. The host's process is killed
    /// before a removal, and before half of the flips.
    fn damage_file(&mut self, remove_file: bool) -> bool {
        let Some(host) = self.pick_damageable_host() else { return false };
        if remove_file || self.rng.random() {
            self.hosts[host].kill();
        }
        self.hosts[host]
            .disk
            .contents()
            .damage_random_file(remove_file, &mut self.rng)
            .inspect(|path| journal::print_line(format_args!("{path} of n{host} is damaged")))
            .is_some()
    }

    /// Blocks, for a while, each link for which `is_blocked(from, to)` is true.
    fn partition(&mut self, is_blocked: impl Fn(usize, usize) -> bool) -> bool {
        let hosts = self.hosts.len();
        let links = Vec::from_iter(
            (0..hosts * hosts)
                .map(|it| (it / hosts, it % hosts))
                .filter(|(from, to)| from != to && is_blocked(*from, *to)),
        );
        self.world.net.lock().blocked_links.extend(links.clone());
        self.undo_later(move |run| {
            run.world.net.lock().blocked_links.retain(|it| !links.contains(it))
        })
    }

    /// Asks the leader to remove `host` from the cluster. This happens at most once in a run, and
    /// only when the spare host is a voter, so that the damaged hosts remain a minority.
    fn remove_member(&mut self, host: usize) -> bool {
        let Some((leader, node)) = self.leader().and_then(|it| Some((it, self.hosts[it].node()?)))
        else {
            return false;
        };
        if self.removed_host.is_some()
            || node.nodes.group.status.members().voters.iter().any(|it| it.len() < self.hosts.len())
        {
            return false;
        }
        let membership = node.nodes.membership.clone();
        self.removed_host = Some(host);
        self.hosts[leader]
            .process
            .as_ref()
            .map(|it| it.spawn(async move { membership.remove(&format!("n{host}")).await }))
            .is_some()
    }
}
