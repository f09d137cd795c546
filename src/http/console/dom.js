// Helpers that build the console's elements and format its values.
//
// Pages are built from DOM nodes and text, never from HTML strings, so nothing that a sender wrote can become markup.

/** @import { Attributes, Columns, Content, ElementFor, Timestamp, Tone } from './types.d.ts' */

const SVG_TAGS = ['svg', 'polyline', 'polygon'];
const NOTICE_MS = 5000;
const REFRESH_INTERVAL_MS = 1000;
/** How many refresh intervals a new section may wait to be added to the document before its timer stops. */
const ATTACH_GRACE_INTERVALS = 10;

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isPlainObject = value => value?.constructor === Object;

/** @param {unknown} error Anything that was thrown. */
export const messageOf = error => (error instanceof Error ? error.message : String(error));

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content == null || content === false) return [];
  return [content instanceof Node ? content : String(content)];
}

/**
 * Creates an element, in the style of hyperscript: `h('a.muted', { href }, 'text')`.
 * @template {string} Selector
 * @param {Selector} selector A tag name, optionally followed by classes, as in `div.card`.
 * @param {Attributes | Content} [attributesOrChild] The attributes, or the first child if there are none.
 * @param {Content[]} children
 * @returns {ElementFor<Selector>}
 */
export function h(selector, attributesOrChild, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (isPlainObject(attributesOrChild)) {
    for (const [name, value] of Object.entries(attributesOrChild)) {
      if (name.startsWith('on')) Object.assign(element, { [name]: value });
      else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : String(value));
    }
  } else {
    children.unshift(attributesOrChild);
  }
  element.append(...flatten(children));
  return /** @type {ElementFor<Selector>} */ (element);
}

/**
 * Returns one of the elements that index.html defines.
 * @param {'app' | 'notices'} id
 */
export const elementById = id => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A template tag that builds a URL path, and percent-encodes each interpolated value.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * A link to another page of the console.
 * @param {string} route
 * @param {string} text
 */
export const link = (route, text) => h('a', { href: '#' + route }, text);

/** @param {number | null} value */
export const formatNumber = value => (value == null ? '–' : Math.round(value).toLocaleString());

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/**
 * Shows a time in the browser's time zone, with the exact timestamp as its tooltip.
 * @param {Timestamp | null} timestamp
 */
export const localTime = timestamp =>
  timestamp ? h('time', { datetime: timestamp, title: timestamp }, new Date(timestamp).toLocaleString()) : '–';

/** @param {string} text */
export const monospace = text => h('span.mono', text);

/** @type {Record<string, Tone | undefined>} */
const TONE_BY_STATE = {
  delivering: 'good',
  delivered: 'good',
  leader: 'good',
  live: 'good',
  pending: 'warn',
  paused: 'warn',
  down: 'bad',
  disabled: 'bad',
  dead: 'bad',
  silent: 'bad',
};

/**
 * @param {string | number} text
 * @param {Tone} [tone] By default, a known state gets its own colour and other text is grey.
 */
export const badge = (text, tone = TONE_BY_STATE[text]) => h(tone ? `span.badge.${tone}` : 'span.badge', text);

/**
 * Shows a message in the corner of the window for a few seconds.
 * @param {string} text
 * @param {Tone} [tone]
 */
export function showNotice(text, tone = 'good') {
  const notice = h(`div.card.${tone}`, text);
  elementById('notices').append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/**
 * A button that runs `action`, and shows a notice if the action fails.
 * @param {string} text
 * @param {() => unknown} action
 * @param {'primary' | 'bad'} [style]
 */
export function button(text, action, style) {
  const onclick = async () => {
    try {
      await action();
    } catch (error) {
      showNotice(messageOf(error), 'bad');
    }
  };
  return h(style ? `button.${style}` : 'button', { type: 'button', onclick }, text);
}

/** @param {string} text */
export async function copyToClipboard(text) {
  await navigator.clipboard.writeText(text);
  showNotice('Copied.');
}

/**
 * A page's title, with its buttons beside it.
 * @param {Content} title
 * @param {Content[]} actions
 */
export const heading = (title, ...actions) => h('header.bar', h('h1', title), h('div.actions', actions));

/**
 * A boxed section, with its title and buttons above the body.
 * @param {Content} title
 * @param {Content} body
 * @param {Content[]} actions
 */
export const card = (title, body, ...actions) =>
  h('section.card', h('div.bar', h('h2', title), h('div.actions', actions)), body);

/** @param {Record<string, Content>} valuesByLabel */
export const definitionList = valuesByLabel =>
  h(
    'dl.definitions',
    Object.entries(valuesByLabel).map(([label, value]) => h('div', h('dt', label), h('dd', value))),
  );

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Columns<Row>} columns
 * @param {string} [emptyText] Shown instead of the table if there are no rows.
 */
export function table(rows, columns, emptyText) {
  if (!rows.length) return h('p.empty', emptyText);
  const headings = Object.keys(columns).map(name => h('th', { scope: 'col' }, name));
  const cellsOf = (/** @type {Row} */ row) => Object.values(columns).map(cell => h('td', cell(row)));
  const bodyRows = rows.map(row => h('tr', cellsOf(row)));
  return h('div.scroll', h('table', h('thead', h('tr', headings)), h('tbody', bodyRows)));
}

/**
 * Makes `current` match `updated`. Only nodes that differ are replaced, so focus and selected text survive a refresh.
 * @param {ChildNode} current
 * @param {ChildNode} updated
 */
function updateInPlace(current, updated) {
  const sameApartFromChildren = current.cloneNode().isEqualNode(updated.cloneNode());
  if (!sameApartFromChildren || current.childNodes.length !== updated.childNodes.length) {
    current.replaceWith(updated);
    return;
  }
  // The old click handler captured old data, so it is replaced even though the element is kept.
  if (current instanceof HTMLElement && updated instanceof HTMLElement) current.onclick = updated.onclick;
  const updatedChildren = [...updated.childNodes];
  [...current.childNodes].forEach((child, index) => updateInPlace(child, updatedChildren[index]));
}

/**
 * Returns a section that calls `render` every second for as long as the section is in the document.
 * Its `refresh` method renders at once. If a refresh fails, the old content stays, below an error message.
 * @param {() => Promise<Content>} render
 * @returns {Promise<HTMLElement & { refresh: () => Promise<void> }>}
 */
export async function autoRefreshing(render) {
  const container = h('div', h('div.stack', await render()));
  const errorMessage = h('p.bad', { role: 'alert' });
  const section = h('div.stack', errorMessage, container);
  let latestRefresh = 0;
  const refresh = async () => {
    const thisRefresh = ++latestRefresh;
    try {
      const updated = h('div.stack', await render());
      // A slow response must not overwrite the result of a refresh that started later.
      if (thisRefresh === latestRefresh) updateInPlace(container.childNodes[0], updated);
      errorMessage.textContent = '';
    } catch (error) {
      errorMessage.textContent = `This is out of date: ${messageOf(error)}`;
    }
  };
  const refreshUntilRemoved = async () => {
    for (let intervals = 0; section.isConnected || intervals < ATTACH_GRACE_INTERVALS; intervals++) {
      await new Promise(resolve => setTimeout(resolve, REFRESH_INTERVAL_MS));
      if (section.isConnected && !document.hidden) await refresh();
    }
  };
  refreshUntilRemoved();
  return Object.assign(section, { refresh });
}
