// A topic's events, newest first, with a search. The search and the position are in the URL, so that Back returns to them.

/** @import { Columns, EventSearchPage, TopicEvent } from './types.d.ts' */

import { get } from './api.js';
import { badge, button, card, h, link, monospace, path, table } from './dom.js';
import { bodyText, isEncrypted, pathAndQuery } from './event-text.js';
import { formatBytes, formatNumber, localTime } from './format.js';
import { autoRefreshing, PAGE_SIZE } from './live.js';

const BODY_PREVIEW_BYTES = 120;
/** How long a search reads on before it shows how far it has come. */
const SEARCH_STEP_MS = 500;
const EVENT_ID = /^nde_[0-9a-f]{32}$/;
const SEARCH_INPUTS = [
  ['text', 'Text or event id', 'search'],
  ['key', 'Path or key', 'search'],
  ['since', 'Since', 'datetime-local'],
  ['until', 'Until', 'datetime-local'],
  ['case', 'Match case', 'checkbox'],
];

/**
 * @param {string} topic
 * @param {number} offset
 */
export const eventLink = (topic, offset) => link(path`/topics/${topic}/events/${offset}`, `#${offset}`);

/** @param {TopicEvent} event */
function excerpt(event) {
  const { match } = event;
  if (match)
    return h('span.mono.wrap', h('span.muted', `${match.part}: `), match.before, h('mark', match.text), match.after);
  if (event.erased) return badge('erased');
  return h('span.mono.muted', bodyText(event) ?? (isEncrypted(event) ? 'encrypted' : 'binary'));
}

/**
 * @param {string} topic
 * @returns {Columns<TopicEvent>}
 */
const eventColumns = topic => ({
  Offset: event => eventLink(topic, event.offset),
  Received: event => localTime(event.received_at),
  Request: event => [badge(event.method), ' ', monospace(pathAndQuery(event))],
  Size: event => formatBytes(event.body_bytes ?? 0),
  Body: excerpt,
});

/**
 * The API's filter for the search in the URL.
 * @param {URLSearchParams} search
 */
function filterOf(search) {
  const filter = new URLSearchParams();
  const { text, key, since, until } = Object.fromEntries(search);
  if (key) filter.set('key', key);
  if (text && EVENT_ID.test(text.trim())) filter.set('key', text.trim());
  else if (text) filter.set('contains', text);
  if (filter.has('contains') && !search.has('case')) filter.set('ignore_case', 'true');
  if (since) filter.set('since', new Date(since).toISOString());
  // The input has whole minutes, and its last one is included.
  if (until) filter.set('until', new Date(Date.parse(until) + 59_999).toISOString());
  return filter;
}

/** One page of results. The API examines a limited part of the log in each call, so a page may take many calls. */
class Results {
  /** @type {TopicEvent[]} */
  events = [];
  /** Whether older events remain to be examined. They start at `next`. */
  more = true;

  /**
   * @param {string} apiPath With a query.
   * @param {string | number | null} next
   */
  constructor(apiPath, next) {
    this.apiPath = apiPath;
    this.next = next;
  }

  get isComplete() {
    return !this.more || this.events.length >= PAGE_SIZE;
  }

  async readOn() {
    for (const end = performance.now() + SEARCH_STEP_MS; !this.isComplete && performance.now() < end;) {
      const from = this.next == null ? '' : path`&from=${this.next}`;
      /** @type {EventSearchPage} */
      const page = await get(`${this.apiPath}&limit=${PAGE_SIZE - this.events.length}${from}`);
      this.events.push(...page.events);
      [this.next, this.more] = [page.next, page.more];
    }
  }
}

/**
 * @param {string} topic
 * @param {Columns<TopicEvent>} columns
 * @param {number} previewBytes How much of each body the columns need.
 */
export async function eventListCard(topic, columns = eventColumns(topic), previewBytes = BODY_PREVIEW_BYTES) {
  const [route, query] = location.hash.split('?');
  const search = new URLSearchParams(query);
  const startResults = () =>
    new Results(
      path`/topics/${topic}/events?order=desc&preview=${previewBytes}&` + filterOf(search),
      search.get('from'),
    );
  let results = startResults();
  let refreshList = async () => {};
  /** @param {string | number | null} from The offset to list back from, or null for the newest. */
  const showPage = from => {
    if (from == null) search.delete('from');
    else search.set('from', String(from));
    history.pushState(null, '', `${route}?${search}`);
    results = startResults();
    return refreshList();
  };
  const list = await autoRefreshing(async refresh => {
    refreshList = refresh;
    const isSearch = filterOf(search).size > 0;
    // A search is not repeated, because it may have read the whole log.
    const shown = isSearch || !results.isComplete ? results : (results = startResults());
    await shown.readOn();
    if (!shown.isComplete) setTimeout(() => list.isConnected && refresh());
    const emptyText = isSearch ? 'No event matches.' : 'No events yet. They show here as they come.';
    const progress = h(
      'span.muted',
      !shown.isComplete && `Searching, now at offset ${formatNumber(Number(shown.next))}…`,
    );
    const newest = search.has('from') && button('Newest', () => showPage(null));
    const older = shown.isComplete && shown.more && button('Older', () => showPage(shown.next));
    return h(
      'div',
      (shown.isComplete || shown.events.length > 0) && table(shown.events, columns, emptyText, it => it.offset),
      (newest || shown.more) && h('div.pager', progress, h('div.actions', newest, older)),
    );
  });
  const inputs = SEARCH_INPUTS.map(([name, label, type]) => {
    const state = type === 'checkbox' ? { checked: search.has(name) } : { value: search.get(name) };
    return h('label', h('small', label), h('input', { name, type, ...state }));
  });
  /** @param {Event} submission */
  const onsubmit = submission => {
    submission.preventDefault();
    const values = new FormData(form);
    for (const [name] of SEARCH_INPUTS) {
      const value = values.get(name);
      if (value) search.set(name, String(value));
      else search.delete(name);
    }
    showPage(null);
  };
  const form = h('form.search', { role: 'search', onsubmit }, inputs, h('button', 'Search'));
  return card('Events', [form, list]);
}
