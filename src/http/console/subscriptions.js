// The table of subscriptions, the form that creates or changes one, and the page that shows and controls one.

/** @import { DeadLetter, Field, JsonObject, Subscription } from './types.d.ts' */

import { api, get, navigate } from './api.js';
import {
  autoRefreshing,
  badge,
  button,
  card,
  definitionList,
  formatNumber,
  h,
  heading,
  link,
  localTime,
  monospace,
  path,
  showNotice,
  table,
} from './dom.js';
import { mergePatch, showConfirmDialog, showFormDialog, showSecretDialog } from './forms.js';

/**
 * @typedef {object} SubscriptionFormValues
 * @property {string} name
 * @property {string} url
 * @property {'latest' | 'earliest'} [start]
 * @property {Subscription['order']['kind']} kind The kind of order.
 * @property {string} [order] The header name or the JSON pointer that gives the order key.
 * @property {number} [rate]
 * @property {JsonObject} [filter]
 * @property {JsonObject} [more] Settings that have no field of their own.
 */

/**
 * A subscription's path in the API, which is also its route in the console.
 * @param {string} topic
 * @param {string} name
 */
export const subscriptionPath = (topic, name) => path`/topics/${topic}/subscriptions/${name}`;

/**
 * Shows the signing secret, if the response has one and deliveries are signed with it.
 * @param {Subscription} subscription
 */
function showNewSecret({ secret, sign }) {
  if (!secret || !['standard-webhooks', 'ed25519'].includes(sign.kind)) return;
  showSecretDialog(
    'Its signing secret',
    'Your service verifies deliveries with this, by Standard Webhooks. It is shown this once.',
    secret,
  );
}

/**
 * @param {Subscription[]} subscriptions
 * @param {{ showTopic?: boolean }} [options]
 */
export function subscriptionTable(subscriptions, { showTopic = false } = {}) {
  return table(
    subscriptions,
    {
      Name: ({ topic, name }) => link(subscriptionPath(topic, name), showTopic ? `${topic} / ${name}` : name),
      State: ({ state }) => badge(state),
      Backlog: ({ backlog }) => formatNumber(backlog),
      Delivered: ({ delivered }) => formatNumber(delivered),
      Dead: ({ dead }) => (dead ? badge(formatNumber(dead), 'bad') : '0'),
      URL: ({ url }) => monospace(url),
    },
    'Nothing is delivered yet. On a topic’s page, add a subscription with your service’s URL.',
  );
}

/**
 * @param {string} topic
 * @param {Subscription} [existing] The subscription to change. Without it, the form creates a subscription.
 */
export function showSubscriptionForm(topic, existing) {
  /** @type {Field[]} */
  const fields = [
    { name: 'name', label: 'Name', value: existing?.name, required: true, readonly: !!existing },
    { name: 'url', label: 'URL', value: existing?.url, required: true, placeholder: 'http://localhost:3000/hooks' },
    ...(existing ? [] : [{ name: 'start', label: 'Start with', options: ['latest', 'earliest'] }]),
    {
      name: 'kind',
      label: 'Order',
      options: ['resource', 'strict', 'none', 'header', 'json'],
      value: existing?.order.kind,
    },
    {
      name: 'order',
      label: 'Its header or JSON pointer',
      value: existing?.order.name ?? existing?.order.pointer,
      hint: 'Only for those two orders.',
    },
    { name: 'rate', label: 'Requests a second', type: 'number', value: existing?.rate, placeholder: 'no limit' },
    {
      name: 'filter',
      label: 'Filter',
      type: 'json',
      value: existing?.filter,
      placeholder: '{"methods": ["POST"], "json": {"/type": ["paid"]}}',
    },
    {
      name: 'more',
      label: 'Further settings',
      type: 'json',
      placeholder: '{"timeout": "10s", "headers": {"X-Key": "…"}}',
    },
  ];
  /** @param {SubscriptionFormValues} values */
  const save = async ({ kind, order: keySource, more, ...otherValues }) => {
    /** @type {Subscription['order']} */
    const order = { kind };
    if (kind === 'header') order.name = keySource;
    if (kind === 'json') order.pointer = keySource;
    const settings = { ...otherValues, order, ...more };
    /** @type {Subscription} */
    const saved = await (existing
      ? api('PATCH', subscriptionPath(topic, existing.name), mergePatch(existing, settings))
      : api('POST', path`/topics/${topic}/subscriptions`, settings));
    navigate(existing ? subscriptionPath(topic, existing.name) : path`/topics/${topic}`);
    showNewSecret(saved);
  };
  showFormDialog(existing ? 'Change the subscription' : 'New subscription', fields, existing ? 'Save' : 'Create', save);
}

/**
 * Returns the first dead letters. A failed request gives none, so that the rest of the page still loads.
 * @param {Subscription} subscription
 */
async function fetchDeadLetters({ topic, name, dead }) {
  if (!dead) return [];
  try {
    /** @type {{ dead_letters: DeadLetter[] }} */
    const page = await get(subscriptionPath(topic, name) + '/dead-letters?limit=25');
    return page.dead_letters ?? [];
  } catch {
    return [];
  }
}

/**
 * @param {string} topic
 * @param {DeadLetter[]} deadLetters
 */
function deadLetterTable(topic, deadLetters) {
  return table(
    deadLetters,
    {
      Offset: letter => link(path`/topics/${topic}/events/${letter.offset}`, `#${letter.offset}`),
      Request: letter => monospace(`${letter.method} ${letter.path || '/'}`),
      Attempts: letter => letter.attempts,
      'Last tried': letter => localTime(letter.at),
      Error: letter => letter.error,
    },
    'None to show.',
  );
}

/** @param {Subscription} subscription */
function summaryCard(subscription) {
  return h(
    'section.card',
    definitionList({
      State: badge(subscription.state),
      URL: monospace(subscription.url),
      Backlog: formatNumber(subscription.backlog),
      Delivered: formatNumber(subscription.delivered),
      Dead: formatNumber(subscription.dead),
      Expired: formatNumber(subscription.expired),
      Filtered: formatNumber(subscription.filtered),
      'Last error': subscription.last_error ? h('span.bad', subscription.last_error) : '–',
    }),
  );
}

/** @param {Subscription} subscription */
function settingsCard({ order, concurrency, rate, timeout, retry, success, filter, headers, sign, public_key }) {
  const lines = Object.entries({ order, concurrency, rate, timeout, retry, success, filter, headers, sign, public_key })
    .filter(([, value]) => value != null)
    .map(([key, value]) => `${key.padEnd(12)} ${JSON.stringify(value)}`);
  return card('Settings', h('pre', lines.join('\n')));
}

/**
 * @param {string} topic
 * @param {string} name
 */
export async function subscriptionPage(topic, name) {
  const apiPath = subscriptionPath(topic, name);

  /**
   * Asks the node to act on the subscription, then refreshes the page.
   * @template [Result=unknown]
   * @param {'pause' | 'resume' | 'retry-now' | 'replay' | 'rotate-secret'} action
   * @param {string} successNotice
   * @param {object} [body]
   * @returns {Promise<Result>}
   */
  const runAction = async (action, successNotice, body) => {
    /** @type {Result} */
    const result = await api('POST', `${apiPath}/${action}`, body);
    showNotice(successNotice);
    page.refresh();
    return result;
  };

  const showReplayForm = () =>
    showFormDialog(
      'Replay a range',
      [
        { name: 'from', label: 'From the offset', type: 'number', required: true },
        { name: 'to', label: 'To the offset', type: 'number', placeholder: 'the newest' },
      ],
      'Replay',
      (/** @type {{ from: number, to?: number }} */ range) => runAction('replay', 'Replaying.', range),
    );

  const showRotateForm = () =>
    showFormDialog(
      'Rotate the secret',
      [{ name: 'overlap', label: 'The old one signs too for', placeholder: '24h' }],
      'Rotate',
      async (/** @type {{ overlap?: string }} */ body) =>
        showNewSecret(await runAction('rotate-secret', 'Rotated.', body)),
    );

  const confirmDelete = () =>
    showConfirmDialog(`Delete ${name}?`, 'What it has not delivered will not be.', 'Delete', async () => {
      await api('DELETE', apiPath);
      navigate(path`/topics/${topic}`);
    });

  const page = await autoRefreshing(async () => {
    /** @type {Subscription} */
    const subscription = await get(apiPath);
    const deadLetters = await fetchDeadLetters(subscription);
    return [
      heading(
        [link(path`/topics/${topic}`, topic), ` / ${name}`],
        ['paused', 'disabled'].includes(subscription.state)
          ? button('Resume', () => runAction('resume', 'Resumed.'), 'primary')
          : button('Pause', () => runAction('pause', 'Paused.')),
        button('Retry now', () => runAction('retry-now', 'Retrying.')),
        button('Replay', showReplayForm),
        button('Rotate secret', showRotateForm),
        button('Change', () => showSubscriptionForm(topic, subscription)),
        button('Delete', confirmDelete, 'bad'),
      ),
      summaryCard(subscription),
      card(
        'Dead letters',
        deadLetterTable(topic, deadLetters),
        subscription.dead > 0 && button('Replay all', () => runAction('replay', 'Replaying.', { dead_letters: true })),
      ),
      settingsCard(subscription),
    ];
  });
  return page;
}
