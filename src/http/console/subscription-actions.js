// What a user can do to a subscription. Each notice says what the node has done, which may be nothing.

/** @import { ActionResult, Field, Patch, Subscription } from './types.d.ts' */

import { api, navigate } from './api.js';
import { confirmed } from './dialogs.js';
import { button, showNotice } from './dom.js';
import { counted } from './format.js';
import { showFormDialog } from './forms.js';
import { showNewSecret, showSubscriptionEditor, subscriptionPath, usesOwnSecret } from './subscription-form.js';

/** @type {Field[]} */
const RANGE_FIELDS = [
  { name: 'since', label: 'Received since', kind: 'datetime-local' },
  { name: 'until', label: 'Received until', kind: 'datetime-local' },
  { name: 'from', label: 'Or from the offset', kind: 'number' },
  { name: 'to', label: 'To the offset', kind: 'number', placeholder: 'the newest' },
];

const WORDS = {
  replay: {
    verb: 'Replay',
    done: 'Replaying',
    nothing: 'Nothing to replay',
    effect: 'The subscriber gets each of them again.',
  },
  cancel: {
    verb: 'Give up',
    done: 'Gave up',
    nothing: 'Nothing to give up',
    effect: 'They will not be delivered, unless they are replayed.',
  },
};

/** @param {{ state: string }} subscription */
const isHalted = ({ state }) => ['paused', 'disabled'].includes(state);

/** @param {ActionResult} result */
const countOf = ({ count, count_is_exact }) => (count_is_exact ? '' : 'up to ') + counted(count, 'event');

/**
 * Replays or cancels the selected events, and says how many those were.
 * @param {string} apiPath The subscription's path.
 * @param {'replay' | 'cancel'} action
 * @param {object} selection
 */
export async function runOnEvents(apiPath, action, selection) {
  /** @type {ActionResult} */
  const result = await api('POST', `${apiPath}/${action}`, selection);
  const { done, nothing } = WORDS[action];
  if (!result.count) showNotice(`${nothing}.`, 'warn');
  else if (action === 'replay' && isHalted(result)) showNotice(`Queued ${countOf(result)} until you resume.`, 'warn');
  else showNotice(`${done} ${countOf(result)}.`);
}

/**
 * Like `runOnEvents`, after the user has confirmed their number. Returns false if the user declines.
 * @param {string} apiPath
 * @param {'replay' | 'cancel'} action
 * @param {object} selection
 */
export async function confirmAndRun(apiPath, action, selection) {
  /** @type {ActionResult} */
  const preview = await api('POST', `${apiPath}/${action}`, { ...selection, dry_run: true });
  const { verb, effect, nothing } = WORDS[action];
  if (!preview.count) throw new Error(nothing);
  if (!(await confirmed(`${verb} ${countOf(preview)}?`, [effect], `${verb} ${countOf(preview)}`))) return false;
  await runOnEvents(apiPath, action, selection);
  return true;
}

/**
 * The buttons that the user may use, and that would do something.
 * @param {Subscription} subscription
 * @param {() => Promise<void>} refresh
 */
export function actionButtons(subscription, refresh) {
  const { topic, name, state, may } = subscription;
  const apiPath = subscriptionPath(topic, name);

  /** @type {(action: string, notice: (after: Subscription) => string) => () => Promise<void>} */
  const run = (action, notice) => async () => {
    showNotice(notice(await api('POST', `${apiPath}/${action}`)));
    await refresh();
  };
  const resume = run('resume', after => (after.state === 'paused' ? 'It is still paused.' : 'Resumed.'));

  /** @param {'replay' | 'cancel'} action */
  const askForRange = action => {
    /** @param {Patch} range */
    const submit = async range => {
      if (!Object.keys(range).length) throw new Error('Give a time or an offset.');
      return confirmAndRun(apiPath, action, range);
    };
    showFormDialog(`${WORDS[action].verb} a range of events`, RANGE_FIELDS, {}, 'Count them', submit);
  };

  const askToRotate = () => {
    const fields = [{ name: 'overlap', label: 'The old one signs too for', placeholder: '24h' }];
    showFormDialog('Rotate the secret', fields, {}, 'Rotate', async body =>
      showNewSecret(await api('POST', `${apiPath}/rotate-secret`, body)),
    );
  };

  const remove = async () => {
    const effect = `Its ${counted(subscription.backlog, 'pending event')} will not be delivered.`;
    if (!(await confirmed(`Delete ${name}?`, [effect], 'Delete it'))) return;
    await api('DELETE', apiPath);
    navigate('/');
  };

  const hasRetries = !isHalted(subscription) && (state === 'down' || subscription.retrying > 0);
  return [
    may.includes('control') && [
      isHalted(subscription)
        ? button('Resume', resume, 'primary')
        : button(
            'Pause',
            run('pause', () => 'Paused.'),
          ),
      hasRetries &&
        button(
          'Retry now',
          run('retry-now', () => 'Retrying.'),
        ),
      button('Replay', () => askForRange('replay')),
      subscription.backlog > 0 && button('Give up', () => askForRange('cancel')),
      usesOwnSecret(subscription) && button('Rotate secret', askToRotate),
      button('Change', () => showSubscriptionEditor(subscription)),
    ],
    may.includes('delete') && button('Delete', remove, 'bad'),
  ];
}
