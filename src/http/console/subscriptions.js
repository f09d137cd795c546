// The table of subscriptions, and the page that shows one with its leases, failing events and dead letters.

/** @import { Columns, Page, Subscription, Topic, TroubledEvent } from './types.d.ts' */

import { get, getIfAllowed } from './api.js';
import { badge, button, card, definitionList, h, heading, link, monospace, path, table, warningCard } from './dom.js';
import { eventLink, eventListCard } from './event-list.js';
import { formatNumber, localTime, timeAgo } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { machineCard } from './machines.js';
import { actionButtons, confirmAndRun } from './subscription-actions.js';
import { settingsCard, subscriptionPath } from './subscription-form.js';

/** @param {Subscription} subscription */
const isInTrouble = ({ state }) => ['down', 'failing', 'disabled'].includes(state);

/**
 * @param {Subscription[]} subscriptions
 * @param {{ showTopic?: boolean }} [options]
 */
export function subscriptionTable(subscriptions, { showTopic = false } = {}) {
  return table(
    subscriptions,
    {
      Name: ({ topic, name }) => link(subscriptionPath(topic, name), showTopic ? `${topic} / ${name}` : name),
      State: ({ state, state_since }) => [
        badge(state),
        state !== 'delivering' && state_since && h('small', ' since ', timeAgo(state_since)),
      ],
      Why: it => h('span.bad.wrap', isInTrouble(it) ? it.last_error : it.warnings?.[0]),
      Backlog: ({ backlog }) => formatNumber(backlog),
      Delivered: ({ delivered }) => formatNumber(delivered),
      Dead: ({ dead }) => (dead ? badge(formatNumber(dead), 'bad') : '0'),
    },
    'There is no subscription that you can see. A subscription delivers a topic’s events to your service’s URL.',
  );
}

/**
 * @param {string} topic
 * @returns {Columns<TroubledEvent>}
 */
const troubledEventColumns = topic => ({
  Offset: event => eventLink(topic, event.offset),
  Request: event => monospace(`${event.method} ${event.path || '/'}`),
  Attempts: event => event.attempts,
  'Last tried': event => timeAgo(event.at),
  Error: event => h('span.wrap', event.error),
});

/**
 * @param {Subscription} subscription
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
async function retriesCard({ topic, name }, pager, refresh) {
  /** @type {Page<'retries', TroubledEvent>} */
  const { retries, next } = await get(`${subscriptionPath(topic, name)}/retries?${pager.query}`);
  /** @type {Columns<TroubledEvent>} */
  const columns = {
    ...troubledEventColumns(topic),
    'Next try': event => (event.until ? localTime(event.until) : 'soon'),
    Blocks: event => event.blocks_key && badge('later events of its key', 'warn'),
  };
  return card('Failing events', [table(retries, columns, 'None on this page.'), pager.controls(next, refresh)]);
}

/**
 * @param {Subscription} subscription
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
async function deadLettersCard({ topic, name, dead }, pager, refresh) {
  const apiPath = subscriptionPath(topic, name);
  /** @type {Page<'dead_letters', TroubledEvent>} */
  const page = await get(`${apiPath}/dead-letters?${pager.query}`);
  return card(
    'Dead letters',
    [
      table(page.dead_letters, troubledEventColumns(topic), 'None on this page.'),
      pager.controls(page.next, refresh, dead),
    ],
    button('Replay all', () => confirmAndRun(apiPath, 'replay', { dead_letters: true })),
    button('Give up all', () => confirmAndRun(apiPath, 'cancel', { dead_letters: true })),
  );
}

/**
 * @param {Subscription} subscription
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
async function leasesCard({ topic, name, leased }, pager, refresh) {
  /** @type {Page<'leases', TroubledEvent>} */
  const { leases, next } = await get(`${subscriptionPath(topic, name)}/leases?${pager.query}`);
  const { Offset, Request } = troubledEventColumns(topic);
  /** @type {Columns<TroubledEvent>} */
  const columns = {
    Offset,
    Request,
    Leased: it => timeAgo(it.leased_at ?? null),
    Until: it => localTime(it.until ?? null),
  };
  return card('Leased events', [table(leases, columns, 'None on this page.'), pager.controls(next, refresh, leased)]);
}

/** @param {Subscription} subscription */
function summaryCard(subscription) {
  const { topic, last_error, oldest_pending } = subscription;
  const ifAny = (/** @type {number} */ count) => count > 0 && formatNumber(count);
  const details = definitionList({
    State: badge(subscription.state),
    Since: !!subscription.state_since && localTime(subscription.state_since),
    'Last error': !!last_error && h(isInTrouble(subscription) ? 'span.bad' : 'span', last_error),
    'Oldest pending': oldest_pending != null && [
      eventLink(topic, oldest_pending),
      ' ',
      timeAgo(subscription.oldest_pending_at),
    ],
    Backlog: formatNumber(subscription.backlog),
    Retrying: ifAny(subscription.retrying),
    'Blocked keys': ifAny(subscription.blocked_keys),
    Delivered: formatNumber(subscription.delivered),
    Dead: formatNumber(subscription.dead),
    Expired: ifAny(subscription.expired),
    Rejected: ifAny(subscription.rejected),
    'Given up': ifAny(subscription.cancelled),
    Filtered: ifAny(subscription.filtered),
    Leased: subscription.leased != null && formatNumber(subscription.leased),
    'Last worker':
      subscription.kind === 'pull' && (subscription.last_worker_at ? timeAgo(subscription.last_worker_at) : 'none yet'),
    URL: subscription.url && monospace(subscription.url),
  });
  return h('section.card', details);
}

/**
 * @param {string} topic
 * @param {string} name
 */
export async function subscriptionPage(topic, name) {
  const [leasePager, retryPager, deadPager] = [new Pager(), new Pager(), new Pager()];
  /** @type {Topic | null} */
  const visibleTopic = await getIfAllowed(path`/topics/${topic}`);
  let mayControl = false;
  const page = await autoRefreshing(async refresh => {
    /** @type {Subscription} */
    const subscription = await get(subscriptionPath(topic, name));
    mayControl = subscription.may.includes('control');
    const title = [visibleTopic ? link(path`/topics/${topic}`, topic) : topic, ` / ${name}`];
    return [
      heading(title, actionButtons(subscription, refresh)),
      subscription.warnings?.map(warningCard),
      summaryCard(subscription),
      subscription.kind === 'machine' && machineCard(subscription),
      mayControl && !!subscription.leased && (await leasesCard(subscription, leasePager, refresh)),
      mayControl && subscription.retrying > 0 && (await retriesCard(subscription, retryPager, refresh)),
      mayControl && subscription.dead > 0 && (await deadLettersCard(subscription, deadPager, refresh)),
      settingsCard(subscription),
    ];
  });
  // A customer cannot read the topic's page, which is where others find its events.
  const isCustomer = mayControl && !visibleTopic?.rights.includes('subscribe');
  return [page, isCustomer ? await eventListCard(topic) : null];
}
