// The status page: what is in trouble, traffic charts, and for admins the state of the cluster and of this node.

/** @import { ClusterStatus, NodeStatus, Statistics, SubscriptionPage } from './types.d.ts' */

import { api, get, getIfAllowed, isAdmin, session } from './api.js';
import { confirmed } from './dialogs.js';
import { badge, button, card, definitionList, h, heading, monospace, showNotice, table, warningCard } from './dom.js';
import { formatBytes, formatNumber } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { subscriptionTable } from './subscriptions.js';
import { newTopicButton } from './topic-form.js';

/** A compaction rewrites files on every node. */
const COMPACTION_TIMEOUT_MS = 3_600_000;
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
  const newTopic = newTopicButton();
  if (!newTopic) return h('p.card.empty', 'You have no subscription yet.');
  return card(
    'Get started',
    h(
      'div.pad',
      h('p', '1. Make a topic. It gives you an address that takes POSTs, PUTs and DELETEs.'),
      h('p', '2. Add a subscription with your service’s URL. Events wait while that is down.'),
      h('p', '3. Point your senders at the topic’s address.'),
      h('div.actions', newTopic),
    ),
  );
}

/**
 * Records `statistics` as the newest sample, and returns the charts.
 * @param {Statistics} statistics
 */
function charts(statistics) {
  samples.push({ ...statistics, sampledAtMs: performance.now() });
  samples.splice(0, samples.length - MAX_SAMPLES);
  const backlogs = samples.map(sample => sample.backlog);
  return h(
    'div.grid',
    statistics.topics > 0 && chart('Events a second', ratesPerSecond('events')),
    chart('Deliveries a second', ratesPerSecond('delivered')),
    chart('Backlog', backlogs, `${formatNumber(statistics.dead)} dead`),
  );
}

/**
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
async function trafficSections(pager, refresh) {
  /** @type {[Promise<Statistics>, Promise<SubscriptionPage>]} */
  const requests = [get('/statistics'), get('/subscriptions?' + pager.query)];
  const [statistics, page] = await Promise.all(requests);
  if (!statistics.topics && !statistics.subscriptions) return gettingStartedCard();
  const counts = ['down', 'failing', 'disabled', 'paused']
    .filter(state => statistics.states[state])
    .map(state => badge(`${formatNumber(statistics.states[state])} ${state}`, state === 'paused' ? 'warn' : 'bad'));
  const list = subscriptionTable(page.subscriptions, { showTopic: true });
  return [card('Subscriptions', [list, pager.controls(page.next, refresh, page.total)], counts), charts(statistics)];
}

/**
 * @param {ClusterStatus} cluster
 * @param {NodeStatus} node The node that serves this console.
 */
function clusterWarnings(cluster, node) {
  const silent = cluster.nodes.filter(member => !member.live);
  const warnings = [...silent.map(member => `The node ${member.name} does not answer.`), ...node.damage];
  if (!cluster.leader) warnings.unshift('This node knows of no leader, so it takes no events.');
  if (node.pauses_delivery) warnings.push('This node was started with --pause-delivery.');
  if (node.sync) warnings.push(`Catching up: ${formatBytes(node.sync.bytes)} of ${formatBytes(node.sync.total_bytes)}`);
  return warnings.map(warningCard);
}

async function compact() {
  const effect = 'Erased, expired and deleted data leaves every disk now. Otherwise that happens within an hour.';
  if (!(await confirmed('Compact every node?', [effect], 'Compact now'))) return;
  /** @type {{ nodes: { name: string, state: string }[] }} */
  const { nodes } = await api('POST', '/compactions', undefined, { timeoutMs: COMPACTION_TIMEOUT_MS });
  showNotice(`Compaction: ${nodes.map(({ name, state }) => `${name} ${state}`).join(', ')}.`);
}

/**
 * @param {ClusterStatus} cluster
 * @param {NodeStatus} node
 */
function clusterSections(cluster, node) {
  // An id may be too long for a number.
  const isThisNode = (/** @type {unknown} */ id) => JSON.stringify(id) === JSON.stringify(node.id);
  const memberTable = table(
    cluster.nodes,
    {
      Name: member => [member.name, isThisNode(member.id) && h('span.muted', ' (this one)')],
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
    card(
      'Nodes',
      memberTable,
      h('span.muted', `Tip ${formatNumber(cluster.tip)} · term ${cluster.term}`),
      isAdmin() && button('Compact', compact),
    ),
    card(
      'Subsystems',
      definitionList(subsystemStates),
      h('span.muted', `Version ${node.version} · log of ${formatBytes(node.log.bytes)}`),
    ),
  ];
}

export async function statusPage() {
  const pager = new Pager();
  const sections = await autoRefreshing(async refresh => {
    /** @type {[ClusterStatus | null, NodeStatus | null]} */
    const [cluster, node] =
      session.role === 'member' ? [null, null] : await Promise.all([getIfAllowed('/cluster'), getIfAllowed('/node')]);
    if (!cluster || !node) return trafficSections(pager, refresh);
    // Without a leader the request for statistics would fail, and its error would hide the state of the cluster.
    const traffic = !!cluster.leader && (await trafficSections(pager, refresh));
    return [clusterWarnings(cluster, node), traffic, clusterSections(cluster, node)];
  });
  return [heading('Status'), sections];
}
