import { tokensPage, usersPage } from './access.js';
import { api, get, session } from './api.js';
import { button, h, link } from './dom.js';
import { eventPage } from './events.js';
import { form } from './forms.js';
import { statusPage } from './status.js';
import { subscriptionPage } from './subscriptions.js';
import { topicPage, topicsPage } from './topics.js';

const PAGES = [
  [/^\/?$/, statusPage],
  [/^\/topics$/, topicsPage],
  [/^\/topics\/([^/]+)$/, topicPage],
  [/^\/topics\/([^/]+)\/events\/([^/]+)$/, eventPage],
  [/^\/topics\/([^/]+)\/subscriptions\/([^/]+)$/, subscriptionPage],
  [/^\/users$/, usersPage],
  [/^\/tokens$/, tokensPage],
];

const app = document.getElementById('app');
const brand = () => h('div.brand', h('img', { src: '/console/icon.svg', alt: '' }), 'Nightdesk');

function login(byToken) {
  const fields = byToken
    ? [{ name: 'token', label: 'Token', type: 'password', required: true, hint: 'On a new node, the admin’s token is in admin.token in the data folder.' }]
    : [{ name: 'user', label: 'User', required: true, autocomplete: 'username' },
       { name: 'password', label: 'Password', type: 'password', required: true, autocomplete: 'current-password' }];
  const submit = async values => {
    if (byToken) sessionStorage.setItem('token', values.token.trim());
    else await api('POST', '/sessions', values);
    await enter();
  };
  const other = button(byToken ? 'Use a password' : 'Use a token', () => login(!byToken));
  const first = !byToken && h('small', 'First time here? Use the token in admin.token, in the node’s data folder.');
  app.replaceChildren(h('main.card.login', brand(), form(fields, 'Log in', submit, other), first));
  app.querySelector('input').focus();
}

async function logOut() {
  if (!session.name) await api('DELETE', '/sessions/current');
  sessionStorage.removeItem('token');
  location.replace('/');
}

let turns = 0;

async function route() {
  const here = location.hash.slice(1), turn = ++turns;
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(here)) ?? PAGES[0];
  let content;
  try {
    content = await page(...(pattern.exec(here) ?? []).slice(1).map(decodeURIComponent));
  } catch (error) {
    content = h('p.card.empty.bad', { role: 'alert' }, error.message);
  }
  if (turn !== turns) return;
  const places = [['/', 'Status'], ['/topics', 'Topics'], ['/users', 'Users'], ['/tokens', 'Tokens']];
  if (session.role === 'admin') places.push(['/topics/_alerts', 'Alerts'], ['/topics/_audit', 'Audit']);
  const links = places.map(([to, text]) => link(to, text));
  links[Math.max(0, places.findLastIndex(([to]) => here.startsWith(to)))].setAttribute('aria-current', 'page');
  const main = h('main', { tabindex: -1 }, content);
  app.replaceChildren(h('div.shell', h('nav', brand(), links, h('footer', h('span.soft', session.user), button('Log out', logOut))), main));
  document.title = `${main.querySelector('h1')?.textContent ?? 'Console'} · Nightdesk`;
  if (!document.querySelector('dialog[open]')) main.focus({ preventScroll: true });
}

async function enter() {
  try {
    Object.assign(session, await get('/sessions/current'));
  } catch (error) {
    // With no quorum only the status can be had, and that is when it is wanted most.
    if (error.status !== 503) { sessionStorage.removeItem('token'); throw error; }
    Object.assign(session, { user: '–', role: 'admin' });
  }
  addEventListener('hashchange', route);
  await route();
}

enter().catch(() => login(false));
