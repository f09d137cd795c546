// The list of topics, the form that creates or changes a topic, and the page that shows one.

/** @import { Field, JsonObject, Topic } from './types.d.ts' */

import { api, get, getAllPages, navigate } from './api.js';
import {
  autoRefreshing,
  badge,
  button,
  card,
  copyToClipboard,
  definitionList,
  formatBytes,
  formatNumber,
  h,
  heading,
  link,
  monospace,
  path,
  table,
} from './dom.js';
import { eventListCard } from './events.js';
import { mergePatch, showConfirmDialog, showFormDialog } from './forms.js';
import { showSubscriptionForm, subscriptionTable } from './subscriptions.js';

/**
 * @typedef {object} TopicFormValues
 * @property {string} name
 * @property {string} kind One of ACCEPT_KINDS.
 * @property {string} [accept] The provider's secret. The field has this name so that errors in `accept` point to it.
 * @property {Topic['ack']} ack
 * @property {string} [retention]
 * @property {JsonObject} [grants]
 * @property {JsonObject & { accept?: JsonObject }} [more] Settings that have no field of their own.
 */

const ACCEPT_KINDS = [
  'token',
  'open',
  'github',
  'stripe',
  'slack',
  'shopify',
  'twilio',
  'zoom',
  'meta',
  'standard-webhooks',
  'hmac',
];

/**
 * Whether the node itself writes the topic, as it does `_alerts` and `_audit`.
 * @param {string} name
 */
const isBuiltIn = name => name.startsWith('_');

/** @param {Topic} [existing] The topic to change. Without it, the form creates a topic. */
export function showTopicForm(existing) {
  /** @type {Field[]} */
  const fields = [
    { name: 'name', label: 'Name', value: existing?.name, required: true, readonly: !!existing },
    {
      name: 'kind',
      label: 'Who may send',
      options: ACCEPT_KINDS,
      value: existing?.accept.kind,
      hint: 'A user’s token, anyone, or a provider that signs its events.',
    },
    {
      name: 'accept',
      label: 'The provider’s secret',
      type: 'password',
      hint: existing && 'Leave it empty to keep the present one.',
    },
    { name: 'ack', label: 'Answer the sender at', options: ['quorum', 'fleet', 'received'], value: existing?.ack },
    { name: 'retention', label: 'Keep events for', value: existing?.retention, placeholder: '7d' },
    {
      name: 'grants',
      label: 'Grants',
      type: 'json',
      value: existing?.grants,
      placeholder: '{"billing": ["publish", "subscribe"]}',
    },
    {
      name: 'more',
      label: 'Further settings',
      type: 'json',
      placeholder: '{"rate": 100, "encrypt_to": ["age1…"], "accept": {"header": "X-Signature"}}',
    },
  ];
  /** @param {TopicFormValues} values */
  const save = async ({ kind, accept: secret, more, ...otherValues }) => {
    // While the kind stays the same, keep the parts of `accept` that the form does not show.
    const retained = kind === existing?.accept.kind ? existing.accept : {};
    const accept = { ...retained, kind, ...(secret && { secrets: [secret] }), ...more?.accept };
    const settings = { ...otherValues, ...more, accept };
    if (existing) await api('PATCH', path`/topics/${existing.name}`, mergePatch(existing, settings));
    else await api('POST', '/topics', settings);
    navigate(path`/topics/${otherValues.name}`);
  };
  showFormDialog(existing ? 'Change the topic' : 'New topic', fields, existing ? 'Save' : 'Create', save);
}

export async function topicsPage() {
  const list = await autoRefreshing(async () => {
    const topics = (await getAllPages('/topics', 'topics')).filter(topic => !isBuiltIn(topic.name));
    const topicTable = table(
      topics,
      {
        Name: topic => link(path`/topics/${topic.name}`, topic.name),
        Senders: topic => badge(topic.accept.kind),
        Events: topic => formatNumber(topic.events),
        Size: topic => formatBytes(topic.bytes),
        Retention: topic => topic.retention,
        Owner: topic => topic.owner ?? '–',
      },
      'There are no topics yet. Make one, and it gives you an address to send events to.',
    );
    return h('section.card', topicTable);
  });
  const newTopicButton = button('New topic', () => showTopicForm(), 'primary');
  return [heading('Topics', newTopicButton), list];
}

/**
 * Explains how to send a topic its first event.
 * @param {Topic} topic
 * @param {string} ingestUrl
 */
function firstEventHint({ accept }, ingestUrl) {
  if (accept.secrets) return [h('p', `Give ${accept.kind} this address:`), h('pre', ingestUrl)];
  const tokenOption = accept.kind === 'token' ? ' -H "Nightdesk-Token: $NIGHTDESK_TOKEN"' : '';
  return [h('p', 'Send it a first event:'), h('pre', `curl${tokenOption} ${ingestUrl} -d 'hello'`)];
}

/** @param {string} name */
export async function topicPage(name) {
  const apiPath = path`/topics/${name}`;
  const ingestUrl = location.origin + path`/in/${name}`;
  const isUserTopic = !isBuiltIn(name);
  /**
   * The topic as of the latest refresh. The Change button fills its form from this.
   * @type {Topic}
   */
  let topic;
  const summary = await autoRefreshing(async () => {
    const subscriptions = await getAllPages(apiPath + '/subscriptions', 'subscriptions');
    topic = await get(apiPath);
    const details = definitionList({
      ...(isUserTopic && { Address: monospace(ingestUrl), Senders: badge(topic.accept.kind) }),
      Events: `${formatNumber(topic.events)} · ${formatBytes(topic.bytes)}`,
      Retention: topic.retention,
      ...(topic.encrypt_to && { Bodies: badge('encrypted', 'good') }),
    });
    return [
      h('section.card', details, isUserTopic && !topic.next && h('div.pad', firstEventHint(topic, ingestUrl))),
      card(
        'Subscriptions',
        subscriptionTable(subscriptions),
        button('New subscription', () => showSubscriptionForm(name)),
      ),
    ];
  });
  const confirmDelete = () =>
    showConfirmDialog(`Delete ${name}?`, 'Its events and subscriptions go with it, for good.', 'Delete', async () => {
      await api('DELETE', apiPath);
      navigate('/topics');
    });
  return [
    heading(
      name,
      isUserTopic && button('Copy address', () => copyToClipboard(ingestUrl)),
      button('Change', () => showTopicForm(topic)),
      isUserTopic && button('Delete', confirmDelete, 'bad'),
    ),
    summary,
    await eventListCard(name),
  ];
}
