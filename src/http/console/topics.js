import { all, api, get, go } from './api.js';
import { badge, button, card, copy, facts, h, heading, link, live, mono, number, path, size, table } from './dom.js';
import { eventList } from './events.js';
import { changes, confirm, dialog } from './forms.js';
import { subscriptionForm, subscriptionTable } from './subscriptions.js';

const KINDS = ['token', 'open', 'github', 'stripe', 'slack', 'shopify', 'twilio', 'zoom', 'meta', 'standard-webhooks', 'hmac'];

export function topicForm(old) {
  const fields = [
    { name: 'name', label: 'Name', value: old?.name, required: true, readonly: !!old },
    { name: 'kind', label: 'Who may send', options: KINDS, value: old?.accept.kind, hint: 'A user’s token, anyone, or a provider that signs its events.' },
    { name: 'accept', label: 'The provider’s secret', type: 'password', hint: old && 'Leave it empty to keep the present one.' },
    { name: 'ack', label: 'Answer the sender at', options: ['quorum', 'fleet', 'received'], value: old?.ack },
    { name: 'retention', label: 'Keep events for', value: old?.retention, placeholder: '7d' },
    { name: 'grants', label: 'Grants', type: 'json', value: old?.grants, placeholder: '{"billing": ["publish", "subscribe"]}' },
    { name: 'more', label: 'Further settings', type: 'json', placeholder: '{"rate": 100, "encrypt_to": ["age1…"], "accept": {"header": "X-Signature"}}' },
  ];
  dialog(old ? 'Change the topic' : 'New topic', fields, old ? 'Save' : 'Create', async ({ kind, accept: secret, more, ...rest }) => {
    const accept = { ...kind === old?.accept.kind && old.accept, kind, ...secret && { secrets: [secret] }, ...more?.accept };
    const settings = { ...rest, ...more, accept };
    await (old ? api('PATCH', path`/topics/${old.name}`, changes(old, settings)) : api('POST', '/topics', settings));
    go(path`/topics/${rest.name}`);
  });
}

export async function topicsPage() {
  return [heading('Topics', button('New topic', () => topicForm(), 'primary')), await live(async () => h('section.card',
    table((await all('/topics', 'topics')).filter(it => !it.name.startsWith('_')), {
      Name: it => link(path`/topics/${it.name}`, it.name), Senders: it => badge(it.accept.kind), Events: it => number(it.events),
      Size: it => size(it.bytes), Retention: it => it.retention, Owner: it => it.owner ?? '–',
    }, 'There are no topics yet. Make one, and it gives you an address to send events to.')))];
}

export async function topicPage(name) {
  const at = path`/topics/${name}`, address = location.origin + path`/in/${name}`, isOwn = !name.startsWith('_');
  let topic;
  const summary = await live(async () => {
    const subscriptions = await all(at + '/subscriptions', 'subscriptions');
    topic = await get(at);
    const token = topic.accept.kind === 'token' ? ' -H "Nightdesk-Token: $NIGHTDESK_TOKEN"' : '';
    const hint = topic.accept.secrets ? [h('p', `Give ${topic.accept.kind} this address:`), h('pre', address)]
      : [h('p', 'Send it a first event:'), h('pre', `curl${token} ${address} -d 'hello'`)];
    return [
      h('section.card', facts({
        ...isOwn && { Address: mono(address), Senders: badge(topic.accept.kind) }, Events: `${number(topic.events)} · ${size(topic.bytes)}`,
        Retention: topic.retention, ...topic.encrypt_to && { Bodies: badge('encrypted', 'good') },
      }), isOwn && !topic.next && h('div.pad', hint)),
      card('Subscriptions', subscriptionTable(subscriptions), button('New subscription', () => subscriptionForm(name))),
    ];
  });
  const remove = () => confirm(`Delete ${name}?`, 'Its events and subscriptions go with it, for good.', 'Delete', () => api('DELETE', at).then(() => go('/topics')));
  return [
    heading(name, isOwn && button('Copy address', () => copy(address)), button('Change', () => topicForm(topic)), isOwn && button('Delete', remove, 'bad')),
    summary, await eventList(name),
  ];
}
