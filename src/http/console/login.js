// Logging in and out, and logging in again over the current page when the session has ended.

/** @import { Credential, Field, Patch } from './types.d.ts' */

import { api, get, hasStatus, session } from './api.js';
import { showDialog } from './dialogs.js';
import { button, h } from './dom.js';
import { Form } from './forms.js';

/** @type {Field[]} */
const TOKEN_LOGIN_FIELDS = [
  {
    name: 'token',
    label: 'Token',
    kind: 'password',
    required: true,
    hint: 'On a new node, the admin’s token is in admin.token in the data folder.',
  },
];

/** @type {Field[]} */
const PASSWORD_LOGIN_FIELDS = [
  { name: 'user', label: 'User', required: true, autocomplete: 'username' },
  { name: 'password', label: 'Password', kind: 'password', required: true, autocomplete: 'current-password' },
];

/**
 * Reads who the user is into `session`. Throws a RequestError with status 401 if nobody is logged in.
 * @returns {Promise<boolean>} Whether that is another user, or another role, than before.
 */
export async function loadSession() {
  /** @type {Credential} */
  const credential = await get('/sessions/current');
  const hasChanged = credential.user !== session.user || credential.role !== session.role;
  Object.assign(session, { quota: null }, credential);
  return hasChanged;
}

/**
 * A form that asks for a user and a password, or for a token.
 * @param {(isAnotherUser: boolean) => unknown} onLoggedIn
 */
export function loginForm(onLoggedIn) {
  const container = h('div.stack');
  /** @param {Patch} values */
  const logIn = async values => {
    localStorage.removeItem('token');
    if (typeof values.token === 'string') localStorage.setItem('token', values.token.trim());
    else await api('POST', '/sessions', values);
    try {
      onLoggedIn(await loadSession());
    } catch (error) {
      localStorage.removeItem('token');
      throw hasStatus(error, 401) ? new Error('the node does not know this token', { cause: error }) : error;
    }
  };
  /** @param {boolean} withToken */
  const show = withToken => {
    const switchButton = button(withToken ? 'Use a password' : 'Use a token', () => show(!withToken));
    const form = new Form(withToken ? TOKEN_LOGIN_FIELDS : PASSWORD_LOGIN_FIELDS, {}, 'Log in', logIn, switchButton);
    container.replaceChildren(form.element);
    container.querySelector('input')?.focus();
  };
  show(!!session.name);
  return container;
}

const ENDED_TITLE = 'Your session has ended';

export function askToLogInAgain() {
  if (document.querySelector(`dialog[aria-label="${ENDED_TITLE}"]`)) return;
  showDialog(ENDED_TITLE, close => [
    h('p', 'Log in again to go on. What you have typed is kept.'),
    loginForm(isAnotherUser => (isAnotherUser ? location.reload() : close())),
  ]);
}

export async function logOut() {
  // Only a token has a name. Logging out ends a session, but leaves a token valid.
  if (!session.name) await api('DELETE', '/sessions/current');
  localStorage.removeItem('token');
  location.replace('/');
}
