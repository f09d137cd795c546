// Pages are built of nodes and text only, so nothing that a sender wrote can become markup.

/** `name` may have classes, as in `div.card`. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split('.');
  const node = ['svg', 'polyline', 'polygon'].includes(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  if (attributes?.constructor !== Object) children.unshift(attributes);
  else for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith('on')) node[key] = value;
    else if (value != null && value !== false) node.setAttribute(key, value === true ? '' : value);
  }
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false));
  return node;
}

/** A path with its values escaped. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
export const link = (to, text) => h('a', { href: '#' + to }, text);
export const number = value => value == null ? '–' : Math.round(value).toLocaleString();
export const time = text => text ? h('time', { datetime: text, title: text }, new Date(text).toLocaleString()) : '–';
export const mono = text => h('span.mono', text);

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** step).toFixed(step ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][step]}`;
}

const TONES = {
  delivering: 'good', delivered: 'good', leader: 'good', live: 'good', pending: 'warn', paused: 'warn',
  down: 'bad', disabled: 'bad', dead: 'bad', silent: 'bad',
};
export const badge = (text, tone = TONES[text]) => h(tone ? `span.badge.${tone}` : 'span.badge', text);

export function notice(text, tone = 'good') {
  const node = h(`div.card.${tone}`, text);
  document.getElementById('notices').append(node);
  setTimeout(() => node.remove(), 5000);
}

export function button(text, action, kind) {
  const onclick = async () => {
    try { await action(); } catch (error) { notice(error.message, 'bad'); }
  };
  return h(kind ? `button.${kind}` : 'button', { type: 'button', onclick }, text);
}

export async function copy(text) {
  await navigator.clipboard.writeText(text);
  notice('Copied.');
}

export const heading = (title, ...actions) => h('header.bar', h('h1', title), h('div.actions', actions));
export const card = (title, body, ...actions) => h('section.card', h('div.bar', h('h2', title), h('div.actions', actions)), body);
export const facts = pairs => h('dl.chips', Object.entries(pairs).map(([name, value]) => h('div', h('dt', name), h('dd', value))));

/** `columns` gives each heading a function from a row to its cell. */
export function table(rows, columns, empty) {
  if (!rows.length) return h('p.empty', empty);
  const head = h('thead', h('tr', Object.keys(columns).map(name => h('th', { scope: 'col' }, name))));
  return h('div.scroll', h('table', head, h('tbody', rows.map(row => h('tr', Object.values(columns).map(cell => h('td', cell(row))))))));
}

/** Changes only what differs, so that focus and a selection survive a refresh. */
export function patch(old, fresh) {
  const sameAttributes = old.cloneNode().isEqualNode(fresh.cloneNode());
  if (!sameAttributes || old.childNodes.length !== fresh.childNodes.length) return old.replaceWith(fresh);
  old.onclick = fresh.onclick;
  const children = [...fresh.childNodes];
  [...old.childNodes].forEach((child, at) => patch(child, children[at]));
}

/** A part of the page that `draw` makes anew every second, for as long as it is there. */
export async function live(draw) {
  const box = h('div', h('div.stack', await draw())), trouble = h('p.bad', { role: 'alert' });
  const frame = h('div.stack', trouble, box);
  let newest = 0;
  frame.refresh = async () => {
    const turn = ++newest;
    try {
      const fresh = h('div.stack', await draw());
      if (turn === newest) patch(box.firstChild, fresh);
      trouble.textContent = '';
    } catch (error) {
      trouble.textContent = `This is out of date: ${error.message}`;
    }
  };
  (async () => {
    for (let ticks = 0; frame.isConnected || ticks < 10; ticks++) {
      await new Promise(done => setTimeout(done, 1000));
      if (frame.isConnected && !document.hidden) await frame.refresh();
    }
  })();
  return frame;
}
