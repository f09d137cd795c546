// The form that creates or changes a topic.

/** @import { Field, Patch, Topic, TopicPreview } from './types.d.ts' */

import { api, isAdmin, navigate, session } from './api.js';
import { confirmed } from './dialogs.js';
import { button, path, sentence } from './dom.js';
import { counted } from './format.js';
import { showEditDialog, showFormDialog } from './forms.js';

const PROVIDERS = ['github', 'stripe', 'slack', 'shopify', 'twilio', 'zoom', 'meta', 'standard-webhooks', 'hmac'];

/** @type {Field[]} */
const FIELDS = [
  {
    name: 'accept.kind',
    label: 'Who may send',
    options: ['token', 'open', 'basic', 'header', ...PROVIDERS],
    hint: 'A user’s token, anyone, whoever knows a secret, or a provider that signs its events.',
  },
  {
    name: 'accept.secrets',
    label: 'Secrets',
    kind: 'lines',
    forKinds: ['basic', 'header', ...PROVIDERS],
    hint: 'One on each line. Each ******** keeps the next of the present secrets.',
  },
  { name: 'accept.user', label: 'User name', forKinds: ['basic'] },
  { name: 'accept.name', label: 'The secret’s header', forKinds: ['header'], placeholder: 'X-Api-Key' },
  { name: 'accept.url', label: 'The URL that Twilio calls', forKinds: ['twilio'] },
  { name: 'accept.verify_token', label: 'Verify token', forKinds: ['meta'] },
  { name: 'accept.header', label: 'The signature’s header', forKinds: ['hmac'], placeholder: 'X-Signature' },
  { name: 'accept.prefix', label: 'The signature’s prefix', forKinds: ['hmac'], placeholder: 'none' },
  { name: 'accept.encoding', label: 'Encoding', forKinds: ['hmac'], options: ['hex', 'base64'] },
  { name: 'accept.algorithm', label: 'Algorithm', forKinds: ['hmac'], options: ['sha256', 'sha1', 'sha384', 'sha512'] },
  { name: 'retention', label: 'Keep events for', placeholder: '7d' },
  { section: 'Answers', name: 'ack', label: 'Answer the sender at', options: ['quorum', 'fleet', 'received'] },
  {
    section: 'Answers',
    name: 'reply.status',
    label: 'Status',
    kind: 'number',
    placeholder: '202, or 200 for a provider',
  },
  {
    section: 'Answers',
    name: 'reply.body',
    label: 'Body',
    kind: 'multiline',
    placeholder: 'the event’s id and offset',
  },
  { section: 'Answers', name: 'reply.content_type', label: 'Content type' },
  {
    section: 'Answers',
    name: 'handshakes',
    label: 'Handshakes',
    kind: 'words',
    hint: 'microsoft-graph, cloudevents, probe',
  },
  {
    section: 'Application',
    name: 'respond.subscription',
    label: 'Give callers the answers of',
    placeholder: 'no subscription',
    isEssential: true,
  },
  { section: 'Application', name: 'respond.wait', label: 'Callers wait for', placeholder: '5s' },
  {
    section: 'Application',
    name: 'respond.reads',
    label: 'GET, HEAD and OPTIONS',
    kind: 'boolean',
    options: [
      ['', 'are refused'],
      ['true', 'go to that subscription'],
    ],
  },
  { section: 'Application', name: 'hosts', label: 'The topic’s own hosts', kind: 'words', placeholder: 'shop.example' },
  {
    section: 'Application',
    name: 'cors.origins',
    label: 'Origins that may call it',
    kind: 'words',
    placeholder: 'https://shop.example, or *',
    isEssential: true,
  },
  {
    section: 'Application',
    name: 'cors.credentials',
    label: 'Pages of those origins',
    kind: 'boolean',
    options: [
      ['', 'send no cookies'],
      ['true', 'may send cookies'],
    ],
  },
  { section: 'Limits', name: 'max_body', label: 'Largest body', placeholder: '25MiB' },
  { section: 'Limits', name: 'rate', label: 'Events a second', kind: 'number', placeholder: 'no limit' },
  { section: 'Limits', name: 'dedupe_window', label: 'Recognise a repeat for', placeholder: '24h' },
  { section: 'Limits', name: 'delivery_retention', label: 'Keep attempts for', placeholder: '7d' },
  { section: 'Limits', name: 'max_delay', label: 'Longest delay', placeholder: 'what suits its senders' },
  { section: 'Access', name: 'accept.from', label: 'Only from these addresses', kind: 'words', placeholder: 'any' },
  { section: 'Access', name: 'owner', label: 'Owner' },
  {
    section: 'Access',
    name: 'grants',
    label: 'Grants',
    kind: 'words-by-name',
    placeholder: 'billing: publish, subscribe',
    hint: 'One user on each line. The rights are publish, subscribe and manage.',
  },
  {
    section: 'Access',
    name: 'share_credentials',
    label: 'Senders’ credentials go to',
    kind: 'boolean',
    options: [
      ['false', 'subscriptions of the owner and of admins'],
      ['true', 'every subscription'],
    ],
  },
  {
    section: 'Access',
    name: 'encrypt_to',
    label: 'Encrypt bodies to',
    kind: 'lines',
    hint: 'One age or OpenSSH public key on each line.',
  },
];

/** @param {Topic} [topic] */
function fieldsFor(topic) {
  const isOwner = !topic || topic.owner === session.user;
  return FIELDS.filter(
    ({ name }) => isAdmin() || (!['owner', 'hosts'].includes(name) && (isOwner || name !== 'share_credentials')),
  );
}

/** Returns false if the user may create no topic. */
export function newTopicButton() {
  /** @param {Patch} settings */
  const create = async settings => {
    /** @type {Topic} */
    const { name } = await api('POST', '/topics', settings);
    navigate(path`/topics/${name}`);
  };
  const fields = [{ name: 'name', label: 'Name', required: true }, ...fieldsFor()];
  const mayCreate = session.quota?.topics !== 0 && (session.scope?.rights.includes('manage') ?? true);
  return mayCreate && button('New topic', () => showFormDialog('New topic', fields, {}, 'Create', create), 'primary');
}

/** @param {Topic} topic */
export function showTopicEditor(topic) {
  const topicPath = path`/topics/${topic.name}`;
  /** @param {Patch} patch */
  const confirm = async patch => {
    /** @type {TopicPreview} */
    const { expiring, warnings } = await api('PATCH', topicPath + '?dry_run=true', patch);
    const effects = warnings.map(sentence);
    if (expiring) effects.unshift(`This removes ${counted(expiring, 'stored event')} at once, delivered or not.`);
    return !effects.length || confirmed('Save the change?', effects, 'Save anyway');
  };
  const onSaved = () => navigate(topicPath);
  showEditDialog({
    title: `Change ${topic.name}`,
    path: topicPath,
    resource: topic,
    fields: fieldsFor(topic),
    confirm,
    onSaved,
  });
}
