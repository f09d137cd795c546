// The list of topics, and the page that shows one.

/** @import { Page, SubscriptionPage, Topic } from './types.d.ts' */

import { api, get, navigate, session } from './api.js';
import { confirmed } from './dialogs.js';
import {
  badge,
  button,
  card,
  copyToClipboard,
  definitionList,
  h,
  heading,
  link,
  monospace,
  path,
  table,
} from './dom.js';
import { eventListCard } from './event-list.js';
import { counted, formatBytes, formatNumber } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { showNewSubscriptionForm } from './subscription-form.js';
import { subscriptionTable } from './subscriptions.js';
import { delayedCard, schedulesCard } from './timers.js';
import { newTopicButton, showTopicEditor } from './topic-form.js';

/**
 * Whether the node itself writes the topic, as it does `_alerts` and `_audit`.
 * @param {string} name
 */
const isBuiltIn = name => name.startsWith('_');

export async function topicsPage() {
  const pager = new Pager();
  const list = await autoRefreshing(async refresh => {
    /** @type {Page<'topics', Topic>} */
    const { topics, next } = await get('/topics?' + pager.query);
    const topicTable = table(
      topics.filter(topic => !isBuiltIn(topic.name)),
      {
        Name: topic => link(path`/topics/${topic.name}`, topic.name),
        Senders: topic => badge(topic.accept.kind),
        Events: topic => formatNumber(topic.events),
        Size: topic => formatBytes(topic.bytes),
        Retention: topic => topic.retention,
        Owner: topic => topic.owner ?? '–',
      },
      newTopicButton()
        ? 'There are no topics yet. Make one, and it gives you an address to send events to.'
        : 'You have no topics. Your subscriptions are on the Status page.',
    );
    return h('section.card', topicTable, pager.controls(next, refresh));
  });
  return [heading('Topics', newTopicButton()), list];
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

/** @param {Topic} topic */
async function deleteTopic({ name, events }) {
  const effect = `Its ${counted(events, 'event')} and its subscriptions go with it, for good.`;
  if (!(await confirmed(`Delete ${name}?`, [effect], 'Delete it'))) return;
  await api('DELETE', path`/topics/${name}`);
  navigate('/topics');
}

/** @param {string} name */
export async function topicPage(name) {
  const ingestUrl = location.origin + path`/in/${name}`;
  const isUserTopic = !isBuiltIn(name);
  const pager = new Pager();
  const schedulePager = new Pager();
  let mayRead = false;
  const summary = await autoRefreshing(async refresh => {
    /** @type {[Promise<Topic>, Promise<SubscriptionPage>]} */
    const requests = [get(path`/topics/${name}`), get(path`/subscriptions?topic=${name}&` + pager.query)];
    const [topic, page] = await Promise.all(requests);
    const mayManage = topic.rights.includes('manage');
    mayRead = topic.rights.includes('subscribe');
    const maySubscribe = mayRead && session.quota?.subscriptions !== 0;
    const details = definitionList({
      Address: isUserTopic && monospace(ingestUrl),
      Senders: isUserTopic && badge(topic.accept.kind),
      Events: `${formatNumber(topic.events)} · ${formatBytes(topic.bytes)}`,
      Retention: topic.retention,
      Bodies: topic.encrypt_to && badge('encrypted', 'good'),
    });
    return [
      heading(
        name,
        isUserTopic && button('Copy address', () => copyToClipboard(ingestUrl)),
        mayManage && button('Change', () => showTopicEditor(topic)),
        mayManage && isUserTopic && button('Delete', () => deleteTopic(topic), 'bad'),
      ),
      card(
        'Subscriptions',
        [subscriptionTable(page.subscriptions), pager.controls(page.next, refresh, page.total)],
        maySubscribe && button('New subscription', () => showNewSubscriptionForm(name)),
      ),
      mayRead && topic.delayed > 0 && (await delayedCard(topic, refresh)),
      mayManage && isUserTopic && (await schedulesCard(name, schedulePager, refresh)),
      h('section.card', details, isUserTopic && !topic.next && h('div.pad', firstEventHint(topic, ingestUrl))),
    ];
  });
  return [summary, mayRead ? await eventListCard(name) : null];
}
