// A topic's searchable list of events, and the page that shows one event with its deliveries.

/** @import { Delivery, EventSearchPage, TopicEvent } from './types.d.ts' */

import { api, get } from './api.js';
import {
  autoRefreshing,
  badge,
  button,
  card,
  copyToClipboard,
  definitionList,
  formatBytes,
  h,
  heading,
  link,
  localTime,
  messageOf,
  monospace,
  path,
  showNotice,
  table,
} from './dom.js';
import { subscriptionPath } from './subscriptions.js';

const MAX_SHOWN_BODY_BYTES = 256 * 1024;
/** A longer body is piped to curl, because the operating system limits the length of a program's argument. */
const MAX_CURL_ARGUMENT_BYTES = 64 * 1024;
const BODY_PREVIEW_BYTES = 120;
const MAX_SHOWN_ATTEMPTS = 50;
/** What the API returns in place of a credential header's value. */
const MASKED_VALUE = '********';

/** @param {TopicEvent} event */
const pathAndQuery = event => event.path + (event.query == null ? '' : '?' + event.query);

/** @param {TopicEvent} event */
const isEncrypted = event => event.headers.some(([name]) => name === 'nightdesk-encrypted');

/** @param {string} base64 */
const decodeBase64 = base64 => Uint8Array.from(atob(base64), character => character.charCodeAt(0));

/**
 * Returns the body's length in bytes, without decoding it.
 * @param {TopicEvent} event
 */
function bodyLength({ body_base64: base64 }) {
  const padding = Number(base64.endsWith('=')) + Number(base64.endsWith('=='));
  return (base64.length / 4) * 3 - padding;
}

/**
 * Returns the start of the body as text, or null if the body is binary or encrypted.
 * @param {TopicEvent} event
 * @param {number} maxBytes Rounded up to a whole group of base64.
 */
function bodyText(event, maxBytes) {
  const prefix = decodeBase64(event.body_base64.slice(0, Math.ceil(maxBytes / 3) * 4));
  // In streaming mode, a character that is cut off at the end of the prefix is not an error.
  const stream = prefix.length < bodyLength(event);
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(prefix, { stream });
    return text.includes('\0') || isEncrypted(event) ? null : text;
  } catch {
    return null;
  }
}

/** @param {string} text */
const shellQuote = text => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Whether `text` has an ASCII control character other than tab and newline. A terminal could act on one when pasted.
 * @param {string} text
 */
const hasControlCharacter = text => /[^\t\n -~\u0080-\uffff]/.test(text);

/**
 * Returns a shell command that sends the event again.
 * The sender controls its parts, so each is quoted, and placed where curl cannot read it as an option or a file name.
 * @param {string} topic
 * @param {TopicEvent} event
 */
function curlCommand(topic, event) {
  const text = bodyText(event, MAX_SHOWN_BODY_BYTES);
  const isInline = text != null && bodyLength(event) < MAX_CURL_ARGUMENT_BYTES && !hasControlCharacter(text);
  // Leave out masked credentials, headers that the node adds, and the key that would make the copy a duplicate.
  const headers = event.headers.filter(
    ([name, value]) => value !== MASKED_VALUE && !/^(x-forwarded-|nightdesk-|idempotency-key$)/.test(name),
  );
  const bodyPipe = isInline ? '' : `printf %s ${shellQuote(event.body_base64)} | base64 -d | `;
  const url = location.origin + path`/in/${topic}` + pathAndQuery(event);
  return [
    `${bodyPipe}curl --globoff --path-as-is -X ${event.method} ${shellQuote(url)}`,
    // `name;` is curl's syntax for a header with an empty value.
    ...headers.map(([name, value]) => '-H ' + shellQuote(value ? `${name}: ${value}` : `${name};`)),
    isInline ? '--data-raw ' + shellQuote(text) : '--data-binary @-',
  ].join(' \\\n  ');
}

/**
 * @param {string} topic
 * @param {TopicEvent[]} events
 * @param {string} emptyText
 */
function eventTable(topic, events, emptyText) {
  return table(
    events,
    {
      Offset: event => link(path`/topics/${topic}/events/${event.offset}`, `#${event.offset}`),
      Received: event => localTime(event.received_at),
      Request: event => [badge(event.method), ' ', monospace(pathAndQuery(event))],
      Size: event => formatBytes(bodyLength(event)),
      Body: event =>
        h('span.mono.muted', bodyText(event, BODY_PREVIEW_BYTES) ?? (isEncrypted(event) ? 'encrypted' : 'binary')),
    },
    emptyText,
  );
}

/**
 * A card with a topic's events, newest first, and a search form.
 * @param {string} topic
 */
export async function eventListCard(topic) {
  const query = new URLSearchParams({ order: 'desc', limit: '25' });
  const fixedParameterCount = query.size;
  /**
   * @param {number | null} [from] The offset to list back from. By default, the newest.
   * @returns {Promise<void>}
   */
  const showPage = from => {
    if (from == null) query.delete('from');
    else query.set('from', String(from));
    return list.refresh();
  };
  const list = await autoRefreshing(async () => {
    /** @type {EventSearchPage} */
    let page = { events: [], next: null, more: false };
    let emptyText = 'No events yet. They show here as they come.';
    try {
      page = await get(path`/topics/${topic}/events?` + query);
      if (page.more) emptyText = 'None in this stretch. Go on with the older ones.';
      else if (query.size > fixedParameterCount) emptyText = 'No event matches.';
    } catch (error) {
      // The rest of the topic's page must still load for a user who may not read its events.
      emptyText = messageOf(error);
    }
    const buttons = [
      query.has('from') && button('Newest', () => showPage()),
      page.more && button('Older', () => showPage(page.next)),
    ].filter(Boolean);
    return h(
      'div',
      eventTable(topic, page.events, emptyText),
      buttons.length > 0 && h('div.pad', h('div.actions', buttons)),
    );
  });
  const inputs = [
    ['contains', 'Search text', 'search'],
    ['key', 'Path or key', 'search'],
    ['since', 'Since', 'datetime-local'],
  ].map(([name, label, type]) => h('input', { name, type, placeholder: label, 'aria-label': label }));
  /** @param {Event} submission */
  const onsubmit = submission => {
    submission.preventDefault();
    for (const { name, value } of inputs) {
      if (value) query.set(name, name === 'since' ? new Date(value).toISOString() : value);
      else query.delete(name);
    }
    showPage();
  };
  return card('Events', list, h('form.actions', { role: 'search', onsubmit }, inputs, h('button', 'Search')));
}

/**
 * A card with one subscription's latest attempts to deliver the event.
 * @param {string} topic
 * @param {TopicEvent} event
 * @param {Delivery} delivery
 */
function deliveryCard(topic, event, { subscription, state, attempts }) {
  const replay = async () => {
    await api('POST', subscriptionPath(topic, subscription) + '/replay', { events: [event.id] });
    showNotice('Replaying.');
  };
  const attemptTable = table(
    attempts.slice(-MAX_SHOWN_ATTEMPTS).reverse(),
    {
      Attempt: attempt => localTime(attempt.at),
      Result: attempt => badge(attempt.status ?? 'no answer', attempt.error ? 'bad' : 'good'),
      Took: attempt => `${attempt.duration_ms} ms`,
      Response: attempt => h('span.mono.wrap', attempt.status ? attempt.response : attempt.error),
    },
    'No attempt is on record.',
  );
  const title = [link(subscriptionPath(topic, subscription), subscription), ' ', badge(state)];
  return card(title, attemptTable, button('Replay', replay));
}

/** @param {TopicEvent} event */
function downloadBody(event) {
  const href = URL.createObjectURL(new Blob([decodeBase64(event.body_base64)], { type: 'application/octet-stream' }));
  h('a', { href, download: event.id }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {string} topic
 * @param {TopicEvent} event
 */
function bodyCard(topic, event) {
  const text = bodyText(event, MAX_SHOWN_BODY_BYTES);
  const whyNotShown = isEncrypted(event)
    ? `Encrypted. Open it with: nightdesk event body ${topic} ${event.offset} --identity FILE`
    : 'It is not text.';
  return card(
    bodyLength(event) > MAX_SHOWN_BODY_BYTES ? 'The start of the body' : 'Body',
    text ? h('pre', text) : h('p.empty', text == null ? whyNotShown : 'It is empty.'),
    button('Download', () => downloadBody(event)),
  );
}

/**
 * @param {string} topic
 * @param {string} offsetOrId
 */
export async function eventPage(topic, offsetOrId) {
  const eventPath = path`/topics/${topic}/events/${offsetOrId}`;
  /** @type {TopicEvent} */
  const event = await get(eventPath);
  const deliveryCards = await autoRefreshing(async () => {
    /** @type {{ deliveries: Delivery[] }} */
    const { deliveries } = await get(eventPath + '/deliveries');
    if (!deliveries.length) return h('p.card.empty', 'No subscription takes this event.');
    return deliveries.map(delivery => deliveryCard(topic, event, delivery));
  });
  const summary = definitionList({
    Request: [badge(event.method), ' ', monospace(pathAndQuery(event))],
    Received: localTime(event.received_at),
    Id: monospace(event.id),
    Size: formatBytes(bodyLength(event)),
  });
  const headerTable = table(
    event.headers,
    { Name: ([name]) => monospace(name), Value: ([, value]) => h('span.mono.wrap', value) },
    'It has none.',
  );
  return [
    heading(
      [link(path`/topics/${topic}`, topic), ` / #${event.offset}`],
      button('Copy as curl', () => copyToClipboard(curlCommand(topic, event))),
    ),
    h('section.card', summary),
    deliveryCards,
    bodyCard(topic, event),
    card('Headers', headerTable),
  ];
}
