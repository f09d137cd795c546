// Sections that refresh themselves, the banner that says when the page is out of date, and paged lists.

/** @import { Content, Cursor } from './types.d.ts' */

import { fetchText } from './api.js';
import { button, elementById, h, messageOf } from './dom.js';
import { formatNumber } from './format.js';

const REFRESH_INTERVAL_MS = 1000;
/** How many refresh intervals a new section may wait to be added to the document before its timer stops. */
const ATTACH_GRACE_INTERVALS = 10;
export const PAGE_SIZE = 25;

/** @returns {Promise<void>} */
export const pause = () => new Promise(resolve => setTimeout(resolve, REFRESH_INTERVAL_MS));

/**
 * Each source whose latest request has failed, with the reason and the time of its last success.
 * @type {Map<object, { why: string, since: Date }>}
 */
const failures = new Map();

/**
 * Records the result of a source's request, and updates the banner.
 * @param {object} source
 * @param {{ why: string, since: Date }} [failure]
 */
function report(source, failure) {
  if (failure) failures.set(source, failure);
  else failures.delete(source);
  const [first] = failures.values();
  const text = first ? `Out of date since ${first.since.toLocaleTimeString()}: ${first.why}. Trying again.` : '';
  // A screen reader would read the banner again at each assignment.
  if (elementById('stale').textContent !== text) elementById('stale').textContent = text;
  document.body.classList.toggle('stale', !!first);
}

/** Watches whether the node is ready. One that has lost its leader still answers some reads, with old data. */
export async function watchNode() {
  for (let since = new Date(); ; await pause()) {
    if (document.hidden) continue;
    try {
      await fetchText('/readyz');
      since = new Date();
      report(watchNode);
    } catch (error) {
      report(watchNode, { why: messageOf(error), since });
    }
  }
}

/** @param {ChildNode} node */
const identityOf = node =>
  `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? node.className) : ''}`;

/**
 * Whether the user is about to act on one of the rows. A touch screen leaves `:hover` set after a tap.
 * @param {Element} element
 */
const isHeld = element =>
  element.matches(matchMedia('(hover: none)').matches ? 'tbody:focus-within' : 'tbody:is(:hover, :focus-within)');

/**
 * Makes `current` match `updated`. Elements are kept, so that focus and selected text survive a refresh.
 * @param {ChildNode} current
 * @param {ChildNode} updated
 * @param {boolean} mayHold Whether a table that is in use keeps its rows in place. Their contents still change.
 */
function updateInPlace(current, updated, mayHold) {
  if (!(current instanceof Element && updated instanceof Element)) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  for (const name of current.getAttributeNames()) if (!updated.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  // The old click handler captured old data.
  if ('onclick' in current && 'onclick' in updated)
    Object.assign(current, { onclick: updated.onclick, onkeydown: Reflect.get(updated, 'onkeydown') });
  const unmatched = [...current.childNodes];
  const children = [...updated.childNodes].map(child => {
    const index = unmatched.findIndex(old => identityOf(old) === identityOf(child));
    if (index < 0) return child;
    const [old] = unmatched.splice(index, 1);
    updateInPlace(old, child, mayHold);
    return old;
  });
  if (mayHold && isHeld(current)) {
    const isBehind = unmatched.length > 0 || children.some((child, index) => current.childNodes[index] !== child);
    current.toggleAttribute('data-held', isBehind);
    return;
  }
  unmatched.forEach(child => child.remove());
  children.forEach((child, index) => {
    if (current.childNodes[index] !== child) current.insertBefore(child, current.childNodes[index] ?? null);
  });
}

/**
 * Returns a section that calls `render` every second for as long as the section is in the document. If that fails, the
 * old content stays, and the banner says so.
 * @param {(refresh: () => Promise<void>) => Promise<Content>} render `refresh` renders again at once.
 */
export async function autoRefreshing(render) {
  const section = h('div.stack');
  let since = new Date();
  let queue = Promise.resolve();
  /** @param {boolean} mayHold */
  const update = async mayHold => {
    try {
      updateInPlace(section, h('div.stack', await render(refresh)), mayHold);
      since = new Date();
      report(section);
    } catch (error) {
      report(section, section.isConnected ? { why: messageOf(error), since } : undefined);
    }
  };
  /** Renders run one after another, so that a slow one cannot overwrite a later one. */
  const enqueue = (/** @type {boolean} */ mayHold) => (queue = queue.then(() => update(mayHold)));
  const refresh = () => enqueue(false);
  const refreshUntilRemoved = async () => {
    for (let intervals = 0; section.isConnected || intervals < ATTACH_GRACE_INTERVALS; intervals++) {
      if (!section.isConnected) report(section);
      await pause();
      if (section.isConnected && !document.hidden) await enqueue(true);
    }
    report(section);
  };
  updateInPlace(section, h('div.stack', await render(refresh)), false);
  refreshUntilRemoved();
  return section;
}

/** Remembers which page of a list is shown. */
export class Pager {
  /**
   * Where each page after the first starts, up to the one that is shown.
   * @type {Cursor[]}
   */
  #starts = [];

  /** The query parameters that ask the API for the current page. */
  get query() {
    const from = this.#starts.at(-1);
    return `limit=${PAGE_SIZE}` + (from == null ? '' : `&from=${encodeURIComponent(from)}`);
  }

  /**
   * The buttons that turn the page. There are none if the list has only one page.
   * @param {Cursor | null} next Where the next page starts.
   * @param {() => Promise<void>} refresh
   * @param {number} [total]
   */
  controls(next, refresh, total) {
    if (next == null && !this.#starts.length) return null;
    const turnTo = (/** @type {Cursor[]} */ starts) => () => {
      this.#starts = starts;
      return refresh();
    };
    const position = `Page ${this.#starts.length + 1}` + (total ? `, ${formatNumber(total)} in all` : '');
    const previous = this.#starts.length > 0 && button('Previous', turnTo(this.#starts.slice(0, -1)));
    const onward = next != null && button('Next', turnTo([...this.#starts, next]));
    return h('div.pager', h('span.muted', position), h('div.actions', previous, onward));
  }

  /**
   * Pages a list that the API returns whole.
   * @template Item
   * @param {Item[]} items
   * @param {() => Promise<void>} refresh
   * @returns {[Item[], Content]} The current page, and its controls.
   */
  slice(items, refresh) {
    const start = Number(this.#starts.at(-1) ?? 0);
    const end = start + PAGE_SIZE;
    return [items.slice(start, end), this.controls(end < items.length ? end : null, refresh, items.length)];
  }
}
