// The status page: traffic charts for every user, and the state of the cluster and of this node for admins.

/** @import { ClusterStatus, NodeStatus, Statistics } from './types.d.ts' */

import { get, session } from './api.js';
import {
  autoRefreshing,
  badge,
  button,
  card,
  definitionList,
  formatBytes,
  formatNumber,
  h,
  heading,
  monospace,
  table,
} from './dom.js';
import { subscriptionTable } from './subscriptions.js';
import { showTopicForm } from './topics.js';

const MAX_SAMPLES = 90;

/**
 * The statistics from the latest refreshes, oldest first. The API reports only totals, so the charts' history is here.
 * @type {(Statistics & { sampledAtMs: number })[]}
 */
const samples = [];

/**
 * A card with the latest value and a line chart of all the values.
 * @param {string} title
 * @param {number[]} values Oldest first.
 * @param {string} [caption] By default, the peak value.
 */
function chart(title, values, caption) {
  const peak = Math.max(0, ...values);
  // The chart is 40 units high. The line is aligned to the right, and stays between y = 3 (the peak) and y = 39 (zero).
  const firstX = MAX_SAMPLES - values.length;
  const points = values
    .map((value, index) => `${firstX + index},${(39 - (36 * value) / Math.max(1, peak)).toFixed(1)}`)
    .join(' ');
  const label = `${title}: at most ${formatNumber(peak)} lately`;
  const latest = h('span.latest-value', formatNumber(values.at(-1) ?? 0));
  return h(
    'section.card',
    h('div.pad', h('span.muted', title), h('div.bar', latest, h('small', caption ?? `peak ${formatNumber(peak)}`))),
    h(
      'svg.chart',
      { viewBox: `0 0 ${MAX_SAMPLES - 1} 40`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label },
      h('polygon', { points: `${firstX},40 ${points} ${MAX_SAMPLES},40` }),
      h('polyline', { points }),
    ),
  );
}

/**
 * Returns a counter's increase per second between each sample and the next.
 * @param {'events' | 'delivered'} counter
 */
function ratesPerSecond(counter) {
  return samples.slice(1).map((sample, index) => {
    const previous = samples[index];
    // A total falls when a topic or a subscription is deleted.
    const increase = Math.max(0, sample[counter] - previous[counter]);
    return (increase * 1000) / (sample.sampledAtMs - previous.sampledAtMs);
  });
}

function gettingStartedCard() {
  const newTopicButton = button('New topic', () => showTopicForm(), 'primary');
  return card(
    'Get started',
    h(
      'div.pad',
      h('p', '1. Make a topic. It gives you an address that takes POSTs, PUTs and DELETEs.'),
      h('p', '2. Add a subscription with your service’s URL. Events wait while that is down.'),
      h('p', '3. Point your senders at the topic’s address.'),
      h('div.actions', newTopicButton),
    ),
  );
}

/**
 * Records `statistics` as the newest sample, and returns the charts and the table of subscriptions.
 * @param {Statistics} statistics
 */
function trafficSections(statistics) {
  if (!statistics.topics) return gettingStartedCard();
  samples.push({ ...statistics, sampledAtMs: performance.now() });
  samples.splice(0, samples.length - MAX_SAMPLES);
  const backlogs = samples.map(sample => sample.backlog);
  const isPartialList = statistics.subscriptions > statistics.worst.length;
  return [
    h(
      'div.grid',
      chart('Events a second', ratesPerSecond('events')),
      chart('Deliveries a second', ratesPerSecond('delivered')),
      chart('Backlog', backlogs, `${formatNumber(statistics.dead)} dead`),
    ),
    card(
      isPartialList ? 'Subscriptions that are furthest behind' : 'Subscriptions',
      subscriptionTable(statistics.worst, { showTopic: true }),
    ),
  ];
}

/**
 * @param {ClusterStatus} cluster
 * @param {NodeStatus} node The node that serves this console.
 */
function clusterSections(cluster, node) {
  const warnings = [...node.damage];
  if (!cluster.leader) warnings.push('This node knows of no leader, so it takes no events.');
  if (node.sync)
    warnings.push(`Catching up: ${formatBytes(node.sync.bytes)} of ${formatBytes(node.sync.total_bytes)}.`);
  const memberTable = table(
    cluster.nodes,
    {
      Name: member => [member.name, member.id === node.id && h('span.muted', ' (this one)')],
      Role: member => badge(member.role),
      Health: member => badge(member.live ? 'live' : 'silent'),
      Address: member => monospace(member.address),
      Applied: member => formatNumber(member.applied),
      Lag: member => formatNumber(member.lag),
      Lease: member => member.lease ?? '–',
    },
    'This node is waiting for its peers.',
  );
  const subsystemStates = Object.fromEntries(
    node.subsystems.map(({ name, state, queued }) => [name, state.at(-1) + (queued ? ` · ${queued} queued` : '')]),
  );
  return [
    warnings.map(text => h('p.card.pad.bad', text)),
    card('Nodes', memberTable, h('span.muted', `Tip ${formatNumber(cluster.tip)} · term ${cluster.term}`)),
    card(
      'Subsystems',
      definitionList(subsystemStates),
      h('span.muted', `Version ${node.version} · log of ${formatBytes(node.log.bytes)}`),
    ),
  ];
}

/**
 * Returns null if the user is not an admin, or if a request fails, as it does for an admin's token with a narrow scope.
 * @returns {Promise<{ cluster: ClusterStatus, node: NodeStatus } | null>}
 */
async function fetchAdminStatus() {
  if (session.role !== 'admin') return null;
  try {
    /** @type {[Promise<ClusterStatus>, Promise<NodeStatus>]} */
    const requests = [get('/cluster'), get('/node')];
    const [cluster, node] = await Promise.all(requests);
    return { cluster, node };
  } catch {
    return null;
  }
}

export async function statusPage() {
  const sections = await autoRefreshing(async () => {
    const status = await fetchAdminStatus();
    // Without a leader the request for statistics would fail, and its error would hide the state of the cluster.
    const isLeaderless = status !== null && !status.cluster.leader;
    return [
      !isLeaderless && trafficSections(await get('/statistics')),
      status && clusterSections(status.cluster, status.node),
    ];
  });
  return [heading('Status'), sections];
}
