// Helpers that build the console's elements.
//
// Pages are built from DOM nodes and text, never from HTML strings, so nothing that a sender wrote can become markup.

/** @import { Attributes, Columns, Content, ElementFor, Tone } from './types.d.ts' */

const SVG_TAGS = ['svg', 'polyline', 'polygon', 'g', 'rect', 'path', 'text', 'marker'];
const NOTICE_MS = 5000;

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isPlainObject = value => value?.constructor === Object;

/** @param {unknown} error Anything that was thrown. */
export const messageOf = error => (error instanceof Error ? error.message : String(error));

/**
 * Turns one of the API's messages into a sentence.
 * @param {string} text
 */
export const sentence = text => text.replace(/^[a-z](?=[a-z]* )/, it => it.toUpperCase()).replace(/([^.?])$/, '$1.');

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
 * @param {'app' | 'notices' | 'stale'} id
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
  rejected: 'warn',
  down: 'bad',
  failing: 'bad',
  expired: 'bad',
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
 * Makes buttons ignore the second click of a double click. By then, another button may be under the pointer.
 * @param {MouseEvent} click
 */
export function ignoreSecondClick(click) {
  if (click.detail < 2 || !(click.target instanceof HTMLButtonElement)) return;
  click.preventDefault();
  click.stopPropagation();
}

/**
 * The buttons whose action is running. They are not disabled, because that would take the keyboard's focus away.
 * @type {WeakSet<EventTarget>}
 */
const busyButtons = new WeakSet();

/**
 * A button that runs `action`, once at a time, and shows a notice if the action fails.
 * @param {string} text
 * @param {() => unknown} action
 * @param {'primary' | 'bad'} [style]
 */
export function button(text, action, style) {
  /** @param {Event} click */
  const onclick = async ({ currentTarget }) => {
    if (!currentTarget || busyButtons.has(currentTarget)) return;
    busyButtons.add(currentTarget);
    try {
      await action();
    } catch (error) {
      showNotice(sentence(messageOf(error)), 'bad');
    }
    busyButtons.delete(currentTarget);
  };
  return h(style ? `button.${style}` : 'button', { type: 'button', 'data-key': text, onclick }, text);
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
export function card(title, body, ...actions) {
  const titleElement = h('h2', title);
  const key = titleElement.firstChild?.textContent;
  return h('section.card', { 'data-key': key }, h('div.bar', titleElement, h('div.actions', actions)), body);
}

/** @param {string} text */
export const warningCard = text => h('p.card.pad.bad', sentence(text));

/** @param {Record<string, Content>} valuesByLabel Labels without a value are left out. */
export const definitionList = valuesByLabel =>
  h(
    'dl.definitions',
    Object.entries(valuesByLabel)
      .filter(([, value]) => value != null && value !== false)
      .map(([label, value]) => h('div', { 'data-key': label }, h('dt', label), h('dd', value))),
  );

/**
 * The text of a row's first cell identifies the row across refreshes, unless `keyOf` is given.
 * @template Row
 * @param {Row[]} rows
 * @param {Columns<Row>} columns
 * @param {string} [emptyText] Shown instead of the table if there are no rows.
 * @param {(row: Row) => string | number} [keyOf]
 */
export function table(rows, columns, emptyText, keyOf) {
  if (!rows.length) return h('p.empty', emptyText);
  const headings = Object.keys(columns).map(name => h('th', { scope: 'col' }, name));
  const bodyRows = rows.map(row => {
    // A narrow screen shows each cell on its own line, after its label.
    const cells = Object.entries(columns).map(([name, cell]) => h('td', { 'data-label': name }, cell(row)));
    return h('tr', { 'data-key': keyOf?.(row) ?? cells[0].textContent }, cells);
  });
  return h('div.scroll', h('table', h('thead', h('tr', headings)), h('tbody', bodyRows)));
}
