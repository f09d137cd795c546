import { api, get } from './api.js';
import { badge, button, card, copy, facts, h, heading, link, live, mono, notice, path, size, table, time } from './dom.js';
import { subscriptionPath } from './subscriptions.js';

const SHOWN_BYTES = 256 * 1024;

const target = event => event.path + (event.query == null ? '' : '?' + event.query);
const sizeOf = ({ body_base64: text }) => text.length / 4 * 3 - text.endsWith('=') - text.endsWith('==');
const isEncrypted = event => event.headers.some(([name]) => name === 'nightdesk-encrypted');

/** The start of the body, or null if that is not text. */
function textOf(event, bytes) {
  const start = Uint8Array.from(atob(event.body_base64.slice(0, Math.ceil(bytes / 3) * 4)), it => it.charCodeAt(0));
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(start, { stream: start.length < sizeOf(event) });
    return text.includes('\0') || isEncrypted(event) ? null : text;
  } catch { return null; }
}

/** Every part is quoted for the shell, and none can be taken for an option or a file by curl. */
function curl(topic, event) {
  const quote = text => `'${text.replaceAll("'", "'\\''")}'`;
  const text = textOf(event, SHOWN_BYTES), isPlain = text != null && sizeOf(event) < SHOWN_BYTES / 4 && !/[\0-\x08\x0b-\x1f\x7f]/.test(text);
  const headers = event.headers.filter(([name, value]) => value !== '********' && !/^(x-forwarded-|nightdesk-|idempotency-key$)/.test(name));
  return [
    `${isPlain ? '' : `printf %s ${quote(event.body_base64)} | base64 -d | `}curl --globoff --path-as-is -X ${event.method} ${quote(location.origin + path`/in/${topic}` + target(event))}`,
    ...headers.map(([name, value]) => '-H ' + quote(value ? `${name}: ${value}` : `${name};`)),
    isPlain ? '--data-raw ' + quote(text) : '--data-binary @-',
  ].join(' \\\n  ');
}

export async function eventList(topic) {
  const query = new URLSearchParams({ order: 'desc', limit: 25 });
  const turn = from => {
    from == null ? query.delete('from') : query.set('from', from);
    return list.refresh();
  };
  const list = await live(async () => {
    const page = await get(path`/topics/${topic}/events?` + query).catch(error => ({ events: [], trouble: error.message }));
    const empty = page.trouble ?? (page.more ? 'None in this stretch. Go on with the older ones.' : query.size > 2 ? 'No event matches.' : 'No events yet. They show here as they come.');
    const buttons = [query.has('from') && button('Newest', () => turn()), page.more && button('Older', () => turn(page.next))].filter(Boolean);
    return h('div', table(page.events, {
      Offset: it => link(path`/topics/${topic}/events/${it.offset}`, `#${it.offset}`), Received: it => time(it.received_at),
      Request: it => [badge(it.method), ' ', mono(target(it))], Size: it => size(sizeOf(it)),
      Body: it => h('span.mono.soft', textOf(it, 120) ?? (isEncrypted(it) ? 'encrypted' : 'binary')),
    }, empty), buttons.length > 0 && h('div.pad', h('div.actions', buttons)));
  });
  const inputs = [['contains', 'Search text'], ['key', 'Path or key'], ['since', 'Since', 'datetime-local']]
    .map(([name, label, type]) => h('input', { name, type: type ?? 'search', placeholder: label, 'aria-label': label }));
  const onsubmit = event => {
    event.preventDefault();
    for (const { name, value } of inputs) value ? query.set(name, name === 'since' ? new Date(value).toISOString() : value) : query.delete(name);
    turn();
  };
  return card('Events', list, h('form.actions', { role: 'search', onsubmit }, inputs, h('button', 'Search')));
}

export async function eventPage(topic, which) {
  const at = path`/topics/${topic}/events/${which}`, event = await get(at), text = textOf(event, SHOWN_BYTES);
  const replay = name => api('POST', subscriptionPath(topic, name) + '/replay', { events: [event.id] }).then(() => notice('Replaying.'));
  const deliveries = await live(async () => {
    const { deliveries } = await get(at + '/deliveries');
    if (!deliveries.length) return h('p.card.empty', 'No subscription takes this event.');
    return deliveries.map(({ subscription, state, attempts }) => card([link(subscriptionPath(topic, subscription), subscription), ' ', badge(state)],
      table(attempts.slice(-50).reverse(), {
        Attempt: it => time(it.at), Result: it => badge(it.status ?? 'no answer', it.error ? 'bad' : 'good'), Took: it => `${it.duration_ms} ms`,
        Response: it => h('span.mono.wrap', it.status ? it.response : it.error),
      }, 'No attempt is on record.'), button('Replay', () => replay(subscription))));
  });
  const download = () => {
    const href = URL.createObjectURL(new Blob([Uint8Array.from(atob(event.body_base64), it => it.charCodeAt(0))], { type: 'application/octet-stream' }));
    h('a', { href, download: event.id }).click();
    URL.revokeObjectURL(href);
  };
  const unshown = isEncrypted(event) ? `Encrypted. Open it with: nightdesk event body ${topic} ${event.offset} --identity FILE` : 'It is not text.';
  return [
    heading([link(path`/topics/${topic}`, topic), ` / #${event.offset}`], button('Copy as curl', () => copy(curl(topic, event)))),
    h('section.card', facts({ Request: [badge(event.method), ' ', mono(target(event))], Received: time(event.received_at), Id: mono(event.id), Size: size(sizeOf(event)) })),
    deliveries,
    card(sizeOf(event) > SHOWN_BYTES ? 'The start of the body' : 'Body', text ? h('pre', text) : h('p.empty', text == null ? unshown : 'It is empty.'), button('Download', download)),
    card('Headers', table(event.headers, { Name: it => mono(it[0]), Value: it => h('span.mono.wrap', it[1]) }, 'It has none.')),
  ];
}
