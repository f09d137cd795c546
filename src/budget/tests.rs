//! Tests of the node's budgets for file descriptors, clients' buffers and deliveries.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::*;
use crate::model::{Offset, TopicId};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[test]
fn descriptors_never_add_up_to_the_limit() {
    let divide = |limit| Descriptors::divide(limit, 16_384, 8192);
    assert_eq!(
        divide(65_536),
        Descriptors { clients: 16_384, deliveries: 8192, unauthenticated_peers: 256 }
    );
    assert_eq!(
        divide(1024),
        Descriptors { clients: 555, deliveries: 277, unauthenticated_peers: 64 }
    );
    for limit in 64..30_000 {
        let Descriptors { clients, deliveries, unauthenticated_peers: strangers } = divide(limit);
        assert!(clients + deliveries + strangers + 128.min(limit / 2) <= limit, "{limit}");
    }
}

#[test]
fn the_oldest_buffer_is_evicted_unless_it_is_pinned_or_renewed() {
    let budget = BufferBudget::new("test", 400 * KIB);
    let evictions: [Arc<Eviction>; 5] = Default::default();
    let mut buffers = evictions.clone().map(|it| budget.buffer(it));
    buffers[..4].iter_mut().for_each(|it| it.resize(100 * KIB));
    assert!(buffers[0].pin());
    buffers[1].renew(100 * KIB);
    buffers[2].resize(90 * KIB);
    buffers[4].resize(100 * KIB);
    assert_eq!(evictions.map(|it| it.has_happened()), [false, false, true, false, false]);
    assert!(!buffers[2].pin());
    assert_eq!(budget.usage().used, 400 * KIB);
    drop(buffers);
    assert_eq!(budget.usage().used, 0);
}

/// Acquires permits for events of `size` bytes until the budget refuses this subscription.
fn acquire_until_refused(
    budget: &Arc<DeliveryBudget>,
    subscription: &Arc<SubscriptionUsage>,
    size: usize,
) -> Vec<Permit> {
    (0..).map_while(|n| budget.try_acquire(subscription, (TopicId(1), Offset(n)), size)).collect()
}

#[tokio::test]
async fn a_subscription_that_answers_has_more_of_the_budget_than_one_that_does_not() {
    let budget = DeliveryBudget::new(32, 8 * MIB);
    let [unknown, hanging, answering, new]: [Arc<SubscriptionUsage>; 4] = Default::default();
    hanging.record_result(false, true);
    answering.record_result(true, false);
    let held = [unknown, hanging, answering, new].map(|it| acquire_until_refused(&budget, &it, 1));
    assert_eq!(held.each_ref().map(Vec::len), [12, 0, 6, 1]);
    drop(held);
    assert_eq!(budget.usage().map(|it| it.used), [0, 0]);
}

#[tokio::test]
async fn a_large_event_counts_once_and_leaves_memory_for_small_ones() {
    let budget = DeliveryBudget::new(1000, 256 * MIB);
    let acquire_first_event =
        |topic, size| budget.try_acquire(&Arc::default(), (TopicId(topic), Offset(0)), size);
    let same = Vec::from_iter((0..100).map(|_| acquire_first_event(1, 25 * MIB).unwrap()));
    assert!(Arc::ptr_eq(&same[0].shared_event().unwrap(), &same[99].shared_event().unwrap()));
    assert_eq!(budget.usage()[1].used, 25 * MIB);
    let others = Vec::from_iter((2..).map_while(|topic| acquire_first_event(topic, 25 * MIB)));
    assert_eq!(others.len(), 6);
    assert!(acquire_first_event(99, 100 * KIB).is_some());
    drop((same, others));
    assert_eq!(budget.usage()[1].used, 0);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_with_nothing_in_flight_preempts_the_oldest_delivery() {
    for (has_hung, connections, seconds) in [(false, 6, 5), (true, 3, 60)] {
        let budget = DeliveryBudget::new(8, MIB);
        let event = (TopicId(1), Offset(0));
        let began = Instant::now();
        let mut held = Vec::from_iter(
            (0..connections).map(|_| budget.try_acquire(&Arc::default(), event, 1).unwrap()),
        );
        let oldest = held.remove(0);
        let subscription = Arc::<SubscriptionUsage>::default();
        subscription.record_result(false, has_hung);
        let release_when_preempted = async move { oldest.preempted().await };
        tokio::join!(budget.acquire(&subscription, event, 1), release_when_preempted);
        assert_eq!(began.elapsed(), Duration::from_secs(seconds));
        assert!(held.iter().all(|it| it.preempted().now_or_never().is_none()));
    }
}

#[test]
fn what_is_read_ahead_is_bounded_for_all_subscriptions_together() {
    let budget = DeliveryBudget::new(8, 16 * MIB);
    let mut read_aheads = [(); 3].map(|()| budget.read_ahead());
    assert_eq!(read_aheads.each_mut().map(|it| it.try_add(MIB)), [true, true, false]);
    read_aheads[0].clear();
    assert_eq!([read_aheads[1].try_add(1), read_aheads[2].try_add(MIB)], [false, true]);
}
