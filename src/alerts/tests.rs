use std::time::Duration;

use nightdesk_states::{Rig, Trace};

use super::{Alerts, Arrears, MockLookout, Request, Sight};
use crate::consensus::Role;
use crate::model::{Name, NodeId, Offset, SubscriptionId, Timestamp};

crate::stories::stories!(
    a_low_disk_is_told_once,
    a_leader_tells_of_a_node_that_stays_silent,
    expiry_is_told_at_most_hourly
);

fn started(role: Role) -> Rig<Alerts> {
    let (mut lookout, trace) = (MockLookout::new(), Trace::new());
    let notes = trace.clone();
    lookout.expect_look().return_const(());
    lookout.expect_raise().returning(move |alert| notes.note(alert.body(Timestamp(0))));
    let mut rig = Rig::with_trace(Alerts { lookout: Box::new(lookout), node: NodeId(1) }, trace);
    rig.send(Request::Role(role));
    rig
}

fn a_low_disk_is_told_once() -> Trace {
    let mut rig = started(Role::Leaderless);
    for free in [11, 9, 11, 9, 13, 9] {
        rig.send(Request::Looked(Sight {
            space: Some((free << 20, 100 << 20)),
            ..Sight::default()
        }));
    }
    rig.trace()
}

fn a_leader_tells_of_a_node_that_stays_silent() -> Trace {
    let mut rig = started(Role::Leading { term: 1 });
    for answers in [false, true, false, false, false, false, false, false, true] {
        rig.send(Request::Looked(Sight {
            peers: vec![(NodeId(2), "b".into(), answers)],
            ..Sight::default()
        }));
    }
    rig.send(Request::Role(Role::Leaderless)).trace()
}

fn expiry_is_told_at_most_hourly() -> Trace {
    let mut rig = started(Role::Leading { term: 1 });
    for (minutes, expired) in [(0, 2), (1, 5), (30, 9), (31, 9)] {
        let arrears = Arrears {
            id: SubscriptionId(1),
            topic: Name::own("t"),
            name: Name::own("s"),
            expired,
            expiring: Some(Offset(expired)),
        };
        rig.advance(Duration::from_secs(minutes * 60))
            .send(Request::Looked(Sight { arrears: vec![arrears], ..Sight::default() }));
    }
    rig.trace()
}
