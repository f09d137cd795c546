// The console's entry point: logs the user in, then shows the page that the URL's fragment names.

/** @import { Content, Credential, Field } from './types.d.ts' */

import { tokensPage, usersPage } from './access.js';
import { api, get, RequestError, session } from './api.js';
import { button, elementById, h, link, messageOf } from './dom.js';
import { eventPage } from './events.js';
import { form } from './forms.js';
import { statusPage } from './status.js';
import { subscriptionPage } from './subscriptions.js';
import { topicPage, topicsPage } from './topics.js';

/**
 * Each pattern's groups are the arguments of its page. An unknown route shows the first page.
 * @type {[RegExp, (...parameters: string[]) => Promise<Content>][]}
 */
const ROUTES = [
  [/^\/?$/, statusPage],
  [/^\/topics$/, topicsPage],
  [/^\/topics\/([^/]+)$/, topicPage],
  [/^\/topics\/([^/]+)\/events\/([^/]+)$/, eventPage],
  [/^\/topics\/([^/]+)\/subscriptions\/([^/]+)$/, subscriptionPage],
  [/^\/users$/, usersPage],
  [/^\/tokens$/, tokensPage],
];

/** @type {Field[]} */
const TOKEN_LOGIN_FIELDS = [
  {
    name: 'token',
    label: 'Token',
    type: 'password',
    required: true,
    hint: 'On a new node, the admin’s token is in admin.token in the data folder.',
  },
];

/** @type {Field[]} */
const PASSWORD_LOGIN_FIELDS = [
  { name: 'user', label: 'User', required: true, autocomplete: 'username' },
  { name: 'password', label: 'Password', type: 'password', required: true, autocomplete: 'current-password' },
];

const app = elementById('app');
const logo = () => h('div.brand', h('img', { src: '/console/icon.svg', alt: '' }), 'Nightdesk');

/** @param {boolean} withToken Whether to ask for a token instead of a user name and password. */
function showLogin(withToken) {
  /** @param {{ token: string } | { user: string, password: string }} values */
  const logIn = async values => {
    if ('token' in values) sessionStorage.setItem('token', values.token.trim());
    else await api('POST', '/sessions', values);
    await startConsole();
  };
  const switchButton = button(withToken ? 'Use a password' : 'Use a token', () => showLogin(!withToken));
  const loginForm = form(withToken ? TOKEN_LOGIN_FIELDS : PASSWORD_LOGIN_FIELDS, 'Log in', logIn, switchButton);
  const hint = !withToken && h('small', 'First time here? Use the token in admin.token, in the node’s data folder.');
  app.replaceChildren(h('main.card.login', logo(), loginForm, hint));
  app.querySelector('input')?.focus();
}

async function logOut() {
  // Only a token has a name. Logging out ends a session, but leaves a token valid.
  if (!session.name) await api('DELETE', '/sessions/current');
  sessionStorage.removeItem('token');
  location.replace('/');
}

/** @param {string} currentRoute */
function navigationMenu(currentRoute) {
  const items = [
    ['/', 'Status'],
    ['/topics', 'Topics'],
    ['/users', 'Users'],
    ['/tokens', 'Tokens'],
  ];
  if (session.role === 'admin') items.push(['/topics/_alerts', 'Alerts'], ['/topics/_audit', 'Audit']);
  const links = items.map(([route, text]) => link(route, text));
  const currentIndex = items.findLastIndex(([route]) => currentRoute.startsWith(route));
  links[Math.max(0, currentIndex)].setAttribute('aria-current', 'page');
  return h('nav', logo(), links, h('footer', h('span.muted', session.user), button('Log out', logOut)));
}

let latestNavigation = 0;

async function showCurrentPage() {
  const route = location.hash.slice(1);
  const thisNavigation = ++latestNavigation;
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(route)) ?? ROUTES[0];
  let content;
  try {
    content = await page(...(pattern.exec(route) ?? []).slice(1).map(decodeURIComponent));
  } catch (error) {
    content = h('p.card.empty.bad', { role: 'alert' }, messageOf(error));
  }
  // The user went to another page while this one was loading.
  if (thisNavigation !== latestNavigation) return;
  const main = h('main', { tabindex: -1 }, content);
  app.replaceChildren(h('div.layout', navigationMenu(route), main));
  document.title = `${main.querySelector('h1')?.textContent ?? 'Console'} · Nightdesk`;
  if (!document.querySelector('dialog[open]')) main.focus({ preventScroll: true });
}

/** Loads the user's identity and shows the current page. Throws if the user is not logged in. */
async function startConsole() {
  try {
    /** @type {Credential} */
    const credential = await get('/sessions/current');
    Object.assign(session, credential);
  } catch (error) {
    if (!(error instanceof RequestError && error.status === 503)) {
      sessionStorage.removeItem('token');
      throw error;
    }
    // Without a quorum the node cannot say who the user is, but it still reports its status, which an operator needs
    // most at that time. Assume an admin so that the status page asks for it. The node still authorizes each request.
    Object.assign(session, { user: '–', role: 'admin' });
  }
  addEventListener('hashchange', showCurrentPage);
  await showCurrentPage();
}

startConsole().catch(() => showLogin(false));
