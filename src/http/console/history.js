// The pages that list the alerts and the audit trail.

/** @import { Alert, Columns, Page, TopicEvent } from './types.d.ts' */

import { get, isAdmin, navigate, parseJson } from './api.js';
import { badge, button, h, heading, link, sentence, table } from './dom.js';
import { eventLink, eventListCard } from './event-list.js';
import { bodyText } from './event-text.js';
import { localTime } from './format.js';
import { autoRefreshing, Pager } from './live.js';
import { subscriptionPath } from './subscription-form.js';

/** More than the largest settings that an audit event can hold. */
const AUDIT_BODY_BYTES = 4 << 20;

export async function alertsPage() {
  const pager = new Pager();
  /** @type {Columns<Alert>} */
  const columns = {
    When: alert => localTime(alert.timestamp),
    Kind: ({ type }) => badge(type, type.endsWith('.back') ? 'good' : 'bad'),
    What: ({ text, data }) => h('span.wrap', text, data.error && !text.includes(data.error) && ` (${data.error})`),
    Where: ({ data: { topic, subscription } }) =>
      topic && subscription && link(subscriptionPath(topic, subscription), subscription),
  };
  const list = await autoRefreshing(async refresh => {
    /** @type {Page<'alerts', Alert>} */
    const { alerts, next } = await get('/alerts?' + pager.query);
    const emptyText = next == null ? 'There are no alerts.' : 'None on this page. Older ones may follow.';
    return h(
      'section.card',
      table(alerts, columns, emptyText, it => it.offset),
      pager.controls(next, refresh),
    );
  });
  return [heading('Alerts', isAdmin() && button('Send them elsewhere', () => navigate('/topics/_alerts'))), list];
}

/**
 * An event that an earlier release has stored has no `text`.
 * @param {TopicEvent} event
 */
function auditSentence(event) {
  const { text, user, type, data } =
    /** @type {{ text?: string, user?: string, type?: string, data?: Record<string, unknown> }} */ (
      parseJson(bodyText(event) || '{}')
    );
  const thing = [data?.topic, data?.subscription, data?.name].filter(Boolean).join('/');
  return text
    ? `${text}.`
    : sentence(`the ${user ? `user ${user}` : 'node'} ran ${type} ${thing && `on ${thing}`}`.trim());
}

export async function auditPage() {
  /** @type {Columns<TopicEvent>} */
  const columns = {
    When: event => localTime(event.received_at),
    What: event => h('span.wrap', auditSentence(event)),
    Details: event => eventLink('_audit', event.offset),
  };
  return [heading('Audit'), await eventListCard('_audit', columns, AUDIT_BODY_BYTES)];
}
