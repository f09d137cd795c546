// The cards of a topic's page that show its delayed events and its schedules, and the form for a schedule.

/** @import { DelayedEvent, Field, Page, Patch, Schedule, Topic } from './types.d.ts' */
/** @import { Form } from './forms.js' */
/** @import { Pager } from './live.js' */

import { api, get } from './api.js';
import { confirmed } from './dialogs.js';
import { badge, button, card, h, messageOf, monospace, path, sentence, showNotice, table } from './dom.js';
import { formatNumber, localTime, timeAgo } from './format.js';
import { showEditDialog, showFormDialog } from './forms.js';

const SHOWN_EVENTS = 10;

/** @type {Field[]} */
const FIELDS = [
  { name: 'cron', label: 'Cron expression', placeholder: '0 3 * * MON', hint: 'Five fields as in crontab, or @daily.' },
  { name: 'every', label: 'Or run every', placeholder: '15m' },
  { name: 'time_zone', label: 'Time zone', placeholder: 'UTC' },
  {
    name: 'missed',
    label: 'After an outage, make up for',
    options: [
      ['once', 'the last run'],
      ['skip', 'no run'],
      ['all', 'the last 1,000 runs'],
    ],
  },
  { section: 'The event', name: 'method', label: 'Method', options: ['POST', 'PUT', 'PATCH', 'DELETE'] },
  { section: 'The event', name: 'path', label: 'Path', placeholder: '/reports' },
  { section: 'The event', name: 'headers', label: 'Headers', kind: 'headers', hint: 'One on each line.' },
  { section: 'The event', name: 'body', label: 'Body', kind: 'multiline' },
];

/**
 * Shows the next runs in the form, and updates them as the user types.
 * @param {Form} form
 */
function addPreview(form) {
  const preview = h('div', { role: 'status' });
  const timing = form.controls.filter(it => ['cron', 'every', 'time_zone'].includes(it.field.name));
  const currentQuery = () =>
    String(new URLSearchParams(timing.map(it => [it.field.name, it.input.value.trim()]).filter(it => it[1])));
  const update = async () => {
    const query = currentQuery();
    let content;
    try {
      /** @type {{ next_runs: string[] }} */
      const { next_runs } = /(cron|every)=/.test(query) ? await get('/schedule-preview?' + query) : { next_runs: [] };
      content = next_runs.map((time, index) => h('div', index ? 'then ' : 'Next run: ', localTime(time)));
    } catch (error) {
      content = [h('small', sentence(messageOf(error)))];
    }
    // An answer may come after the user has typed more.
    if (query === currentQuery()) preview.replaceChildren(...content);
  };
  timing.forEach(it => it.input.addEventListener('input', update));
  timing.at(-1)?.element.after(preview);
  update();
}

/**
 * @param {Topic} topic
 * @param {() => Promise<void>} refresh
 */
export async function delayedCard({ name, delayed, rights }, refresh) {
  /** @type {Page<'delayed', DelayedEvent>} */
  const page = await get(path`/topics/${name}/delayed?limit=` + SHOWN_EVENTS);
  /** @param {DelayedEvent} event */
  const cancel = async event => {
    if (!(await confirmed(`Cancel ${event.name ?? event.id}?`, ['It will never be delivered.'], 'Cancel it'))) return;
    await api('DELETE', path`/topics/${name}/delayed/${event.id}`);
    await refresh();
  };
  const mayCancel = rights.includes('publish') || rights.includes('manage');
  const events = table(
    page.delayed,
    {
      Due: event => localTime(event.due_at),
      Name: event => h('span.wrap', event.name ?? '–'),
      Request: event => monospace(`${event.method} ${event.path || '/'}`),
      '': event => mayCancel && button('Cancel', () => cancel(event)),
    },
    'None is waiting.',
  );
  return card(`Due next, of ${formatNumber(delayed)} delayed`, events);
}

/**
 * @param {string} topic
 * @param {Pager} pager
 * @param {() => Promise<void>} refresh
 */
export async function schedulesCard(topic, pager, refresh) {
  const collection = path`/topics/${topic}/schedules`;
  /** @type {Page<'schedules', Schedule>} */
  const { schedules, next } = await get(`${collection}?${pager.query}`);
  /** @param {Schedule} schedule */
  const actions = schedule => {
    const own = collection + path`/${schedule.name}`;
    const toggle = schedule.state === 'paused' ? 'Resume' : 'Pause';
    const remove = async () =>
      (await confirmed(`Delete ${schedule.name}?`, ['It makes no more events.'], 'Delete it')) &&
      api('DELETE', own).then(refresh);
    return h(
      'div.actions',
      button('Run now', () => api('POST', `${own}/run-now`).then(() => showNotice('The event is stored.'))),
      button(toggle, () => api('POST', `${own}/${toggle.toLowerCase()}`).then(refresh)),
      button('Edit', () =>
        showEditDialog({
          title: `Change ${schedule.name}`,
          path: own,
          resource: schedule,
          fields: FIELDS,
          onSaved: refresh,
          extend: addPreview,
        }),
      ),
      button('Remove', remove, 'bad'),
    );
  };
  const create = (/** @type {Patch} */ settings) => api('POST', collection, settings).then(refresh);
  const list = table(
    schedules,
    {
      Name: it => it.name,
      When: it => monospace(it.cron ? `${it.cron} (${it.time_zone})` : `every ${it.every}`),
      'Last run': it => [timeAgo(it.last_run), it.last_error && h('span.bad.wrap', ` No event: ${it.last_error}.`)],
      'Next run': it => (it.next_runs.length ? localTime(it.next_runs[0]) : badge(it.state)),
      '': actions,
    },
    'There is none. A schedule sends the topic an event at set times.',
  );
  const fields = [{ name: 'name', label: 'Name', required: true }, ...FIELDS];
  return card(
    'Schedules',
    [list, pager.controls(next, refresh)],
    button('New schedule', () => showFormDialog('New schedule', fields, {}, 'Create', create, addPreview)),
  );
}
