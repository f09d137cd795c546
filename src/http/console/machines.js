// A durable machine's card on its subscription's page, the list of its instances, and the page of one instance.

/** @import { Delivery, Instance, Page, Subscription, TopicEvent } from './types.d.ts' */

import { api, get, getIfAllowed, navigate } from './api.js';
import { confirmed } from './dialogs.js';
import { badge, button, card, definitionList, h, heading, link, monospace, path, showNotice, table } from './dom.js';
import { eventLink } from './event-list.js';
import { formatNumber, localTime, timeAgo } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { machineChart } from './machine-chart.js';
import { subscriptionPath } from './subscription-form.js';

/** @param {Subscription} machine */
export function machineCard(machine) {
  const list = `${subscriptionPath(machine.topic, machine.name)}/instances`;
  return card(
    `Instances: ${formatNumber(machine.instances ?? 0)}`,
    machineChart(machine, label => navigate(list + path`?label=${label}`)),
    !!machine.parked && button(`${formatNumber(machine.parked)} parked`, () => navigate(`${list}?parked=true`), 'bad'),
    button('List all', () => navigate(list)),
  );
}

/**
 * The route's query, `label` or `parked`, is that of the API.
 * @param {string} topic
 * @param {string} name
 */
export function instancesPage(topic, name) {
  const [machine, pager, filter] = [
    subscriptionPath(topic, name),
    new Pager(),
    new URLSearchParams(location.hash.split('?')[1]),
  ];
  const title = filter.has('label')
    ? `Instances in ${filter.get('label')}`
    : filter.has('parked')
      ? 'Parked instances'
      : 'Instances';
  return autoRefreshing(async refresh => {
    /** @type {Page<'instances', Instance>} */
    const { instances, next } = await get(`${machine}/instances?${filter}&${pager.query}`);
    const list = table(
      instances,
      {
        Key: it => link(machine + path`/instances/${it.key}`, it.key),
        Label: it => [
          h('span.wrap', it.label ?? '–'),
          ' ',
          it.failing_at != null && badge(it.parked ? 'parked' : 'failing', 'bad'),
        ],
        Since: it => timeAgo(it.label_since),
      },
      'None on this page.',
    );
    return [
      heading(link(machine, `${topic} / ${name}`)),
      card(`${title}, oldest first`, [list, pager.controls(next, refresh)]),
    ];
  });
}

/**
 * @param {string} topic
 * @param {string} name
 * @param {number} offset
 */
async function lastError(topic, name, offset) {
  /** @type {{ deliveries: Delivery[] } | null} */
  const history = await getIfAllowed(path`/topics/${topic}/events/${offset}/deliveries`);
  return history?.deliveries.find(it => it.subscription === name)?.attempts.at(-1)?.error;
}

/**
 * @param {string} topic
 * @param {number} offset
 */
async function describeInput(topic, offset) {
  /** @type {Promise<TopicEvent>} */
  const read = get(path`/topics/${topic}/events/${offset}?preview=0`);
  const event = await read.catch(() => null);
  const timer = event?.headers.find(([name]) => name === 'nightdesk-machine-timer');
  return timer ? `the timer ${timer[1]}` : event && monospace(`${event.method} ${event.path || '/'}`);
}

/**
 * @param {string} topic
 * @param {string} name
 * @param {string} key
 */
export function instancePage(topic, name, key) {
  const machine = subscriptionPath(topic, name);
  const own = machine + path`/instances/${key}`;
  const retry = () => api('POST', `${own}/retry`).then(() => showNotice('Retrying.'));
  const skip = async () => {
    if (!(await confirmed('Skip the input?', ['It will have no effect, unless it is replayed.'], 'Skip it'))) return;
    await api('POST', `${own}/skip`);
    showNotice('Skipped.');
  };
  return autoRefreshing(async () => {
    /** @type {Instance} */
    const instance = await get(own);
    const { failing_at } = instance;
    const steps = await Promise.all(
      instance.steps.map(async it => ({ ...it, input: await describeInput(topic, it.offset) })),
    );
    const facts = definitionList({
      Label: h('span.wrap', instance.label ?? '–'),
      Since: localTime(instance.label_since),
      Version: instance.version,
      [instance.parked ? 'Parked at' : 'Failing at']: failing_at != null && [
        eventLink(topic, failing_at),
        ' ',
        h('span.bad.wrap', await lastError(topic, name, failing_at)),
      ],
    });
    return [
      heading(
        [link(machine, `${topic} / ${name}`), ` / ${key}`],
        failing_at != null && [button('Retry the input', retry, 'primary'), button('Skip the input', skip, 'bad')],
      ),
      h('section.card', facts),
      card('State', h('pre', JSON.stringify(instance.state, null, 2))),
      card(
        'Timers',
        table(
          Object.entries(instance.timers),
          { Name: ([timer]) => timer, Due: ([, due]) => localTime(due) },
          'None is set.',
        ),
      ),
      card(
        'Recent steps',
        table(
          steps,
          { Offset: it => eventLink(topic, it.offset), Input: it => it.input, When: it => timeAgo(it.at) },
          'There is none.',
        ),
      ),
    ];
  });
}
