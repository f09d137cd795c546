// The form that creates or changes a subscription.

/** @import { Field, Patch, Subscription } from './types.d.ts' */

import { api, navigate } from './api.js';
import { showSecretDialog } from './dialogs.js';
import { card, definitionList, h, path } from './dom.js';
import { formatValue } from './fields.js';
import { showEditDialog, showFormDialog, valueAt } from './forms.js';

/** @type {Field[]} */
const FIELDS = [
  { name: 'url', label: 'URL', placeholder: 'http://localhost:3000/hooks' },
  {
    name: 'headers',
    label: 'Headers to add',
    kind: 'headers',
    placeholder: 'Authorization: Bearer …',
    hint: 'One on each line.',
  },
  { section: 'Filter', name: 'filter.methods', label: 'Only these methods', kind: 'words', placeholder: 'POST, PUT' },
  { section: 'Filter', name: 'filter.path_prefix', label: 'Only paths that start with', placeholder: '/orders' },
  {
    section: 'Filter',
    name: 'filter.headers',
    label: 'Only with these headers',
    kind: 'values-by-name',
    placeholder: 'X-GitHub-Event: push',
    hint: 'Repeat a name to allow another value.',
  },
  {
    section: 'Filter',
    name: 'filter.json',
    label: 'Only with these values in the body',
    kind: 'json',
    placeholder: '{"/type": ["paid", "refunded"]}',
  },
  {
    section: 'Order and speed',
    name: 'order.kind',
    label: 'Order',
    options: ['resource', 'strict', 'none', 'path', 'header', 'json'],
  },
  {
    section: 'Order and speed',
    name: 'order.segments',
    label: 'Segments in the order key',
    kind: 'number',
    forKinds: ['path'],
  },
  { section: 'Order and speed', name: 'order.name', label: 'The order key’s header', forKinds: ['header'] },
  { section: 'Order and speed', name: 'order.pointer', label: 'The order key’s JSON pointer', forKinds: ['json'] },
  { section: 'Order and speed', name: 'concurrency', label: 'Deliveries at once', kind: 'number', placeholder: '32' },
  { section: 'Order and speed', name: 'rate', label: 'Requests a second', kind: 'number', placeholder: 'no limit' },
  { section: 'Retries', name: 'timeout', label: 'Timeout', placeholder: '30s' },
  {
    section: 'Retries',
    name: 'retry.waits',
    label: 'Waits before retries',
    kind: 'words',
    whenEmpty: [],
    hint: 'When they are used up, the event becomes a dead letter.',
  },
  {
    section: 'Retries',
    name: 'success',
    label: 'Statuses that count as delivered',
    kind: 'statuses',
    placeholder: 'any 2xx',
  },
  {
    section: 'Retries',
    name: 'retry.give_up_on',
    label: 'Statuses that make a dead letter',
    kind: 'statuses',
    whenEmpty: [],
  },
  {
    section: 'Retries',
    name: 'retry.reject_on',
    label: 'Statuses that are a final answer',
    kind: 'statuses',
    whenEmpty: [],
    placeholder: '4xx',
  },
  { section: 'Retries', name: 'retry.disable_on', label: 'Statuses that disable it', kind: 'statuses' },
  {
    section: 'Security',
    name: 'sign',
    label: 'Sign with',
    options: [['', 'what suits the topic'], 'standard-webhooks', 'ed25519', 'provider', 'none'],
  },
  {
    section: 'Security',
    name: 'secret',
    label: 'Signing secret',
    kind: 'password',
    autocomplete: 'new-password',
    hint: 'Leave it empty to keep the present one, or to get a random one.',
  },
  {
    section: 'Security',
    name: 'ca',
    label: 'Authorities to trust, in PEM',
    kind: 'multiline',
    placeholder: 'the system’s',
  },
  { section: 'Security', name: 'client_cert', label: 'Client certificate, in PEM', kind: 'multiline' },
  { section: 'Security', name: 'client_key', label: 'Client key, in PEM', kind: 'multiline' },
  {
    section: 'Security',
    name: 'owner',
    label: 'Owner',
    hint: 'A change of owner removes the headers that you leave unchanged.',
  },
];

/** The fields that only a subscription with a URL has. */
const FOR_URL = /^(url|headers|concurrency|timeout|success|sign|secret|ca|client_\w+|retry\.\w+_on)$/;

/**
 * The fields that apply to the subscription.
 * @param {Subscription} subscription
 */
const fieldsOf = ({ url, kind }) =>
  FIELDS.filter(field => url || !FOR_URL.test(field.name) || (kind === 'machine' && field.name === 'concurrency'));

/** The API's defaults for the fields in which an empty text means "none". */
const DEFAULTS = { retry: { waits: ['5s', '5m', '30m', '2h', '5h', '10h', '14h', '20h', '24h'], give_up_on: [410] } };

/**
 * A subscription's path in the API, which is also its route in the console.
 * @param {string} topic
 * @param {string} name
 */
export const subscriptionPath = (topic, name) => path`/topics/${topic}/subscriptions/${name}`;

/**
 * Whether deliveries are signed with the subscription's own secret.
 * @param {Subscription} subscription
 */
export const usesOwnSecret = ({ sign }) => ['standard-webhooks', 'ed25519'].includes(sign?.kind ?? '');

/**
 * Shows the signing secret, if the response has one and deliveries are signed with it.
 * @param {Subscription} subscription
 */
export function showNewSecret(subscription) {
  if (!subscription.secret || !usesOwnSecret(subscription)) return;
  const explanation = 'Your service verifies deliveries with this, by Standard Webhooks. It is shown this once.';
  showSecretDialog('Its signing secret', explanation, subscription.secret);
}

/** @param {string} topic */
export function showNewSubscriptionForm(topic) {
  const fields = [
    { name: 'name', label: 'Name', required: true },
    {
      name: 'kind',
      label: 'Kind',
      options: [
        ['push', 'push: send events to a URL'],
        ['pull', 'pull: workers ask for events'],
        ['machine', 'machine: a durable state for each order key'],
      ],
    },
    FIELDS[0],
    {
      name: 'start',
      label: 'Start with',
      options: [
        ['latest', 'the next event'],
        ['earliest', 'the oldest stored event'],
      ],
    },
    ...FIELDS.slice(1).filter(field => field.name !== 'owner'),
  ].map(field => (FOR_URL.test(field.name) ? { ...field, hiddenForKind: 'pull' } : field));
  /** @param {Patch} settings */
  const create = async settings => {
    /** @type {Subscription} */
    const created = await api('POST', path`/topics/${topic}/subscriptions`, settings);
    navigate(path`/topics/${topic}`);
    showNewSecret(created);
  };
  showFormDialog('New subscription', fields, DEFAULTS, 'Create', create);
}

/** @param {Subscription} subscription */
export function showSubscriptionEditor(subscription) {
  const { topic, name, may } = subscription;
  const isAllowed = (/** @type {Field} */ field) =>
    (field.section !== 'Filter' || may.includes('filter')) && (field.name !== 'owner' || may.includes('hand-over'));
  showEditDialog({
    title: `Change ${name}`,
    path: subscriptionPath(topic, name),
    resource: subscription,
    fields: fieldsOf(subscription).filter(isAllowed),
    valuesOf: it => ({ ...it, sign: it.sign_follows_topic ? '' : it.sign?.kind }),
    onSaved: saved => {
      navigate(subscriptionPath(topic, name));
      showNewSecret(saved);
    },
  });
}

/**
 * Lists the settings that have a value, in the form's words. Of headers, which may be secret, it shows only the names.
 * @param {Subscription} subscription
 */
export function settingsCard(subscription) {
  const values = {
    ...subscription,
    sign: subscription.sign?.kind,
    url: null,
    ca: subscription.ca && 'its own',
    client_cert: subscription.client_cert && 'its own',
  };
  /** @param {Field} field */
  const textOf = field =>
    field.name === 'headers'
      ? Object.keys(values.headers ?? {}).join(', ')
      : formatValue(field, valueAt(values, field.name));
  const entries = [
    ...fieldsOf(subscription).map(field => [field.label, textOf(field)]),
    ['Public key', subscription.public_key],
  ];
  const shown = entries.filter(([, text]) => text).map(([label, text]) => [label, h('span.wrap', text)]);
  return card('Settings', definitionList(Object.fromEntries(shown)));
}
