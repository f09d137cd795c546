// The page that shows one event, with what each subscription has done with it.

/** @import { Delivery, Topic, TopicEvent } from './types.d.ts' */

import { api, get, getIfAllowed, isAdmin, navigate } from './api.js';
import { confirmed } from './dialogs.js';
import {
  badge,
  button,
  card,
  copyToClipboard,
  definitionList,
  h,
  heading,
  link,
  monospace,
  path,
  showNotice,
  table,
} from './dom.js';
import { eventLink } from './event-list.js';
import { bodyBytes, bodyText, curlCommand, headerText, isEncrypted, pathAndQuery } from './event-text.js';
import { formatBytes, localTime } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { runOnEvents } from './subscription-actions.js';
import { subscriptionPath } from './subscription-form.js';

const MAX_SHOWN_BODY_BYTES = 256 * 1024;
const DOWNLOAD_TIMEOUT_MS = 600_000;
/** Deliveries are listed in this order of state. */
const STATES = ['dead', 'expired', 'pending', 'rejected', 'cancelled', 'delivered', 'filtered'];

/**
 * @param {string} topic
 * @param {NonNullable<Delivery['waiting_for']>} wait
 */
function describeWait(topic, { reason, until, offset }) {
  if (reason === 'lease') return ['A worker holds it until ', localTime(until ?? null), '.'];
  if (until) return ['It waits for its retry, at ', localTime(until), '.'];
  if (offset != null) return ['It waits for ', eventLink(topic, offset), ', which has the same order key.'];
  if (reason === 'subscriber') return 'It waits for the subscriber, which is down.';
  return reason === 'pause' ? 'It waits until the subscription is resumed.' : 'It waits for its turn.';
}

/**
 * A card with one subscription's attempts to deliver the event, newest first.
 * @param {string} topic
 * @param {TopicEvent} event
 * @param {Delivery} delivery
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
function deliveryCard(topic, event, { subscription, state, attempts, waiting_for, may }, pager, refresh) {
  const apiPath = subscriptionPath(topic, subscription);
  /** @param {'replay' | 'cancel'} action */
  const run = action => runOnEvents(apiPath, action, { events: [event.id] }).then(refresh);
  const [shownAttempts, controls] = pager.slice(attempts.toReversed(), refresh);
  const attemptTable = table(
    shownAttempts,
    {
      Attempt: attempt => localTime(attempt.at),
      Result: attempt => badge(attempt.status ?? 'no answer', attempt.error ? 'bad' : 'good'),
      Took: attempt => `${attempt.duration_ms} ms`,
      Response: attempt => h('span.mono.wrap', attempt.status ? attempt.response : attempt.error),
    },
    state === 'filtered' ? 'Its filter skipped this event.' : 'No attempt is on record.',
    attempt => attempt.at,
  );
  return card(
    [link(apiPath, subscription), ' ', badge(state)],
    [waiting_for && h('p.pad', h('span', describeWait(topic, waiting_for))), attemptTable, controls],
    may.includes('control') && [
      !['pending', 'filtered'].includes(state) && button('Replay', () => run('replay')),
      ['pending', 'dead'].includes(state) && button('Give up', () => run('cancel')),
    ],
  );
}

/**
 * @param {string} topic
 * @param {TopicEvent} event
 */
function deliveriesSection(topic, event) {
  const pager = new Pager();
  /** @type {Map<string, Pager>} */
  const attemptPagers = new Map();
  return autoRefreshing(async refresh => {
    /** @type {{ deliveries: Delivery[] }} */
    const { deliveries } = await get(path`/topics/${topic}/events/${event.offset}/deliveries`);
    if (!deliveries.length) {
      return h('p.card.empty', `No subscription ${isAdmin() ? '' : 'that you can see '}takes this event.`);
    }
    deliveries.sort((one, other) => STATES.indexOf(one.state) - STATES.indexOf(other.state));
    const [shown, controls] = pager.slice(deliveries, refresh);
    const cards = shown.map(delivery => {
      const attemptPager = attemptPagers.get(delivery.subscription) ?? new Pager();
      attemptPagers.set(delivery.subscription, attemptPager);
      return deliveryCard(topic, event, delivery, attemptPager, refresh);
    });
    return [cards, controls];
  });
}

/** @param {TopicEvent} event */
function downloadBody(event) {
  const href = URL.createObjectURL(new Blob([bodyBytes(event)], { type: 'application/octet-stream' }));
  h('a', { href, download: event.id }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {string} topic
 * @param {TopicEvent} event
 * @param {() => Promise<TopicEvent>} fetchWhole
 */
function bodyCard(topic, event, fetchWhole) {
  const text = bodyText(event);
  const whyNotShown = isEncrypted(event)
    ? `Encrypted. Open it with: nightdesk event body ${topic} ${event.offset} --identity FILE`
    : 'It is not text.';
  return card(
    (event.body_bytes ?? 0) > MAX_SHOWN_BODY_BYTES ? 'The start of the body' : 'Body',
    text ? h('pre', text) : h('p.empty', text == null ? whyNotShown : 'It is empty.'),
    button('Download', async () => downloadBody(await fetchWhole())),
  );
}

/**
 * @param {string} topic
 * @param {number} offset
 */
async function erase(topic, offset) {
  const effect = 'Its path, headers, body and recorded answers are gone for good, and it is not delivered any more.';
  if (!(await confirmed(`Erase event #${offset}?`, [effect], 'Erase it'))) return;
  await api('DELETE', path`/topics/${topic}/events/${offset}`);
  showNotice('Erased. It leaves the disks within an hour.');
  navigate(path`/topics/${topic}`);
}

/**
 * @param {string} topic
 * @param {string} offsetOrId
 */
export async function eventPage(topic, offsetOrId) {
  const eventPath = path`/topics/${topic}/events/${offsetOrId}`;
  /** @type {[Promise<TopicEvent>, Promise<Topic | null>]} */
  const requests = [get(`${eventPath}?preview=${MAX_SHOWN_BODY_BYTES}`), getIfAllowed(path`/topics/${topic}`)];
  const [event, visibleTopic] = await Promise.all(requests);
  /** @type {() => Promise<TopicEvent>} */
  const fetchWhole = () => api('GET', eventPath, undefined, { timeoutMs: DOWNLOAD_TIMEOUT_MS });
  const copyCommand = async () =>
    copyToClipboard(curlCommand(topic, await fetchWhole(), visibleTopic?.accept.kind === 'token'));
  const summary = definitionList({
    Request: [badge(event.method), ' ', monospace(pathAndQuery(event))],
    Received: localTime(event.received_at),
    Id: monospace(event.id),
    Size: formatBytes(event.body_bytes ?? 0),
  });
  const headerTable = table(
    event.headers,
    { Name: ([name]) => monospace(name), Value: ([, value]) => h('span.mono.wrap', headerText(value)) },
    'It has none.',
  );
  return [
    heading(
      [visibleTopic ? link(path`/topics/${topic}`, topic) : topic, ` / #${event.offset}`],
      !isEncrypted(event) && button('Copy as curl', copyCommand),
      visibleTopic?.rights.includes('manage') &&
        !topic.startsWith('_') &&
        button('Erase', () => erase(topic, event.offset), 'bad'),
    ),
    h('section.card', summary),
    await deliveriesSection(topic, event),
    bodyCard(topic, event, fetchWhole),
    card('Headers', headerTable),
  ];
}
