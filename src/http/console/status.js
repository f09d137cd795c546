import { get, session } from './api.js';
import { badge, button, card, facts, h, heading, live, mono, number, size, table } from './dom.js';
import { subscriptionTable } from './subscriptions.js';
import { topicForm } from './topics.js';

const POINTS = 90;
const samples = [];

function chart(title, values, text) {
  const top = Math.max(1, ...values), start = POINTS - values.length;
  const points = values.map((value, at) => `${start + at},${(39 - 36 * value / top).toFixed(1)}`).join(' ');
  const label = `${title}: at most ${number(Math.max(0, ...values))} lately`;
  return h('section.card',
    h('div.pad', h('span.soft', title), h('div.bar', h('span.figure', number(values.at(-1) ?? 0)), h('small', text ?? `peak ${number(Math.max(0, ...values))}`))),
    h('svg.chart', { viewBox: `0 0 ${POINTS - 1} 40`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label },
      h('polygon', { points: `${start},40 ${points} ${POINTS},40` }), h('polyline', { points })));
}

const rate = key => samples.slice(1).map((it, at) => Math.max(0, it[key] - samples[at][key]) * 1000 / (it.at - samples[at].at));

function traffic(sums) {
  if (!sums.topics) return card('Get started', h('div.pad',
    h('p', '1. Make a topic. It gives you an address that takes POSTs, PUTs and DELETEs.'),
    h('p', '2. Add a subscription with your service’s URL. Events wait while that is down.'),
    h('p', '3. Point your senders at the topic’s address.'),
    h('div.actions', button('New topic', () => topicForm(), 'primary'))));
  samples.push({ ...sums, at: performance.now() });
  samples.splice(0, samples.length - POINTS);
  return [
    h('div.grid', chart('Events a second', rate('events')), chart('Deliveries a second', rate('delivered')),
      chart('Backlog', samples.map(it => it.backlog), `${number(sums.dead)} dead`)),
    card(sums.subscriptions > sums.worst.length ? 'Subscriptions that are furthest behind' : 'Subscriptions', subscriptionTable(sums.worst, true)),
  ];
}

function machines(cluster, node) {
  const troubles = [...node.damage];
  if (!cluster.leader) troubles.push('This node knows of no leader, so it takes no events.');
  if (node.sync) troubles.push(`Catching up: ${size(node.sync.bytes)} of ${size(node.sync.total_bytes)}.`);
  const states = node.subsystems.map(it => [it.name, it.state.at(-1) + (it.queued ? ` · ${it.queued} queued` : '')]);
  return [
    troubles.map(text => h('p.card.pad.bad', text)),
    card('Nodes', table(cluster.nodes, {
      Name: it => [it.name, it.id === node.id && h('span.soft', ' (this one)')], Role: it => badge(it.role),
      Health: it => badge(it.live ? 'live' : 'silent'), Address: it => mono(it.address),
      Applied: it => number(it.applied), Lag: it => number(it.lag), Lease: it => it.lease ?? '–',
    }, 'This node is waiting for its peers.'), h('span.soft', `Tip ${number(cluster.tip)} · term ${cluster.term}`)),
    card('Subsystems', facts(Object.fromEntries(states)), h('span.soft', `Version ${node.version} · log of ${size(node.log.bytes)}`)),
  ];
}

export async function statusPage() {
  return [heading('Status'), await live(async () => {
    const [cluster, node] = session.role === 'admin' ? await Promise.all([get('/cluster'), get('/node')]).catch(() => []) : [];
    return [(!cluster || cluster.leader) && traffic(await get('/statistics')), cluster && machines(cluster, node)];
  })];
}
