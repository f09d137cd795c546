import { api, get, go } from './api.js';
import { badge, button, card, facts, h, heading, link, live, mono, notice, number, path, table, time } from './dom.js';
import { changes, confirm, dialog, reveal } from './forms.js';

export const subscriptionPath = (topic, name) => path`/topics/${topic}/subscriptions/${name}`;
const showSecret = it => it.secret && ['standard-webhooks', 'ed25519'].includes(it.sign.kind)
  && reveal('Its signing secret', 'Your service verifies deliveries with this, by Standard Webhooks. It is shown this once.', it.secret);

export const subscriptionTable = (rows, withTopic) => table(rows, {
  Name: it => link(subscriptionPath(it.topic, it.name), withTopic ? `${it.topic} / ${it.name}` : it.name),
  State: it => badge(it.state), Backlog: it => number(it.backlog), Delivered: it => number(it.delivered),
  Dead: it => it.dead ? badge(number(it.dead), 'bad') : '0', URL: it => mono(it.url),
}, 'Nothing is delivered yet. On a topic’s page, add a subscription with your service’s URL.');

export function subscriptionForm(topic, old) {
  const fields = [
    { name: 'name', label: 'Name', value: old?.name, required: true, readonly: !!old },
    { name: 'url', label: 'URL', value: old?.url, required: true, placeholder: 'http://localhost:3000/hooks' },
    !old && { name: 'start', label: 'Start with', options: ['latest', 'earliest'] },
    { name: 'kind', label: 'Order', options: ['resource', 'strict', 'none', 'header', 'json'], value: old?.order.kind },
    { name: 'order', label: 'Its header or JSON pointer', value: old?.order.name ?? old?.order.pointer, hint: 'Only for those two orders.' },
    { name: 'rate', label: 'Requests a second', type: 'number', value: old?.rate, placeholder: 'no limit' },
    { name: 'filter', label: 'Filter', type: 'json', value: old?.filter, placeholder: '{"methods": ["POST"], "json": {"/type": ["paid"]}}' },
    { name: 'more', label: 'Further settings', type: 'json', placeholder: '{"timeout": "10s", "headers": {"X-Key": "…"}}' },
  ].filter(Boolean);
  dialog(old ? 'Change the subscription' : 'New subscription', fields, old ? 'Save' : 'Create', async ({ kind, order, more, ...rest }) => {
    const settings = { ...rest, order: { kind, ...{ header: { name: order }, json: { pointer: order } }[kind] }, ...more };
    const stored = await (old ? api('PATCH', subscriptionPath(topic, old.name), changes(old, settings)) : api('POST', path`/topics/${topic}/subscriptions`, settings));
    go(old ? subscriptionPath(topic, old.name) : path`/topics/${topic}`);
    showSecret(stored);
  });
}

export async function subscriptionPage(topic, name) {
  const at = subscriptionPath(topic, name);
  const act = (action, done, body) => api('POST', `${at}/${action}`, body).then(it => { notice(done); page.refresh(); return it; });
  const replay = () => dialog('Replay a range', [
    { name: 'from', label: 'From the offset', type: 'number', required: true }, { name: 'to', label: 'To the offset', type: 'number', placeholder: 'the newest' },
  ], 'Replay', range => act('replay', 'Replaying.', range));
  const rotate = () => dialog('Rotate the secret', [{ name: 'overlap', label: 'The old one signs too for', placeholder: '24h' }], 'Rotate',
    body => act('rotate-secret', 'Rotated.', body).then(showSecret));
  const remove = () => confirm(`Delete ${name}?`, 'What it has not delivered will not be.', 'Delete', () => api('DELETE', at).then(() => go(path`/topics/${topic}`)));
  const page = await live(async () => {
    const it = await get(at), letters = it.dead ? (await get(at + '/dead-letters?limit=25').catch(() => ({}))).dead_letters : [];
    const { order, concurrency, rate, timeout, retry, success, filter, headers, sign, public_key } = it;
    return [
      heading([link(path`/topics/${topic}`, topic), ` / ${name}`],
        ['paused', 'disabled'].includes(it.state) ? button('Resume', () => act('resume', 'Resumed.'), 'primary') : button('Pause', () => act('pause', 'Paused.')),
        button('Retry now', () => act('retry-now', 'Retrying.')), button('Replay', replay), button('Rotate secret', rotate),
        button('Change', () => subscriptionForm(topic, it)), button('Delete', remove, 'bad')),
      h('section.card', facts({
        State: badge(it.state), URL: mono(it.url), Backlog: number(it.backlog), Delivered: number(it.delivered), Dead: number(it.dead),
        Expired: number(it.expired), Filtered: number(it.filtered), 'Last error': it.last_error ? h('span.bad', it.last_error) : '–',
      })),
      card('Dead letters', table(letters ?? [], {
        Offset: row => link(path`/topics/${topic}/events/${row.offset}`, `#${row.offset}`), Request: row => mono(`${row.method} ${row.path || '/'}`),
        Attempts: row => row.attempts, 'Last tried': row => time(row.at), Error: row => row.error,
      }, 'None to show.'), it.dead > 0 && button('Replay all', () => act('replay', 'Replaying.', { dead_letters: true }))),
      card('Settings', h('pre', Object.entries({ order, concurrency, rate, timeout, retry, success, filter, headers, sign, public_key })
        .filter(([, value]) => value != null).map(([key, value]) => `${key.padEnd(12)} ${JSON.stringify(value)}`).join('\n'))),
    ];
  });
  return page;
}
