// The console's entry point: logs the user in, then shows the page that the URL's fragment names.

/** @import { Content } from './types.d.ts' */

import { tokensPage, usersPage } from './access.js';
import { hasStatus, isAdmin, isTemporary, session } from './api.js';
import { button, elementById, h, ignoreSecondClick, link, messageOf, sentence } from './dom.js';
import { eventPage } from './event.js';
import { alertsPage, auditPage } from './history.js';
import { pause, watchNode } from './live.js';
import { askToLogInAgain, loadSession, loginForm, logOut } from './login.js';
import { instancePage, instancesPage } from './machines.js';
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
  [/^\/topics\/([^/]+)\/subscriptions\/([^/]+)\/instances$/, instancesPage],
  [/^\/topics\/([^/]+)\/subscriptions\/([^/]+)\/instances\/([^/]+)$/, instancePage],
  [/^\/alerts$/, alertsPage],
  [/^\/audit$/, auditPage],
  [/^\/users$/, usersPage],
  [/^\/tokens$/, tokensPage],
];

const app = elementById('app');
const logo = () => h('div.brand', h('img', { src: '/console/icon.svg', alt: '' }), 'Nightdesk');

/** @param {string} currentRoute */
function navigationMenu(currentRoute) {
  const items = [
    ['/', 'Status'],
    ['/topics', 'Topics'],
    ['/alerts', 'Alerts'],
  ];
  if (isAdmin()) items.push(['/audit', 'Audit']);
  if (!session.scope) items.push(['/users', isAdmin() ? 'Users' : 'Account'], ['/tokens', 'Tokens']);
  const links = items.map(([route, text]) => link(route, text));
  const currentIndex = items.findLastIndex(([route]) => currentRoute.startsWith(route));
  links[Math.max(0, currentIndex)].setAttribute('aria-current', 'page');
  return h('nav', logo(), links, h('footer', h('span.muted', session.user), button('Log out', logOut)));
}

let latestNavigation = 0;

/**
 * @param {string} route
 * @param {Content} content
 */
function showPage(route, content) {
  const main = h('main', { tabindex: -1 }, content);
  app.replaceChildren(h('div.layout', navigationMenu(route), main));
  document.title = `${main.querySelector('h1')?.textContent ?? 'Console'} · Nightdesk`;
  if (!document.querySelector('dialog[open]')) main.focus({ preventScroll: true });
}

/** Shows the page that the URL names. While the node cannot serve it, this keeps trying. */
async function showCurrentPage() {
  const [route] = location.hash.slice(1).split('?');
  const thisNavigation = ++latestNavigation;
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(route)) ?? ROUTES[0];
  // The user may go to another page while this one is loading.
  for (; thisNavigation === latestNavigation; await pause()) {
    let content;
    let mayRetry = false;
    try {
      content = await page(...(pattern.exec(route) ?? []).slice(1).map(decodeURIComponent));
    } catch (error) {
      mayRetry = isTemporary(error);
      content = h('p.card.empty.bad', sentence(messageOf(error)), mayRetry && ' Trying again.');
    }
    if (thisNavigation === latestNavigation) showPage(route, content);
    if (!mayRetry) return;
  }
}

function enter() {
  addEventListener('hashchange', showCurrentPage);
  addEventListener('sessionended', askToLogInAgain);
  showCurrentPage();
}

function showLogin() {
  latestNavigation++;
  delete session.user;
  removeEventListener('hashchange', showCurrentPage);
  const hint = h('small', 'First time here? Use the token in admin.token, in the node’s data folder.');
  app.replaceChildren(h('main.card.login', logo(), loginForm(enter), hint));
  app.querySelector('input')?.focus();
}

/** Finds out who the user is, for as long as that takes. */
async function start() {
  for (let isFirstTry = true; ; isFirstTry = false, await pause()) {
    try {
      await loadSession();
      return enter();
    } catch (error) {
      if (hasStatus(error, 401) || !isTemporary(error)) return showLogin();
      // Without a quorum the node cannot say who the user is, but it still reports its status, which an operator needs
      // most at that time. The node authorizes each request.
      if (isFirstTry) {
        addEventListener('hashchange', showCurrentPage);
        showCurrentPage();
      }
    }
  }
}

addEventListener('click', ignoreSecondClick, { capture: true });
watchNode();
start();
