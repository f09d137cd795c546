// The pages that manage users, tokens and sessions.

/** @import { Columns, Credential, Field, Page, Patch, User } from './types.d.ts' */

import { api, get, isAdmin, navigate } from './api.js';
import { confirmed, showSecretDialog } from './dialogs.js';
import { badge, button, card, h, heading, monospace, path, table } from './dom.js';
import { counted, formatBytes, localTime } from './format.js';
import { showEditDialog, showFormDialog } from './forms.js';
import { autoRefreshing, Pager } from './live.js';

/** @type {Field[]} */
const LOGIN_FIELDS = [
  { name: 'password', label: 'New password', kind: 'password', autocomplete: 'new-password' },
  { name: 'public_key', label: 'Public key', placeholder: 'ssh-ed25519 …', hint: 'For nightdesk login --key.' },
];

/** @type {Field[]} */
const ADMIN_FIELDS = [
  {
    name: 'role',
    label: 'Role',
    options: ['member', 'admin'],
    hint: 'A member has its own topics, and those that it is granted.',
  },
  ...LOGIN_FIELDS,
  {
    section: 'Quota',
    name: 'quota.topics',
    label: 'Topics',
    kind: 'number',
    placeholder: 'no limit',
    hint: '0 makes a customer’s account.',
  },
  { section: 'Quota', name: 'quota.subscriptions', label: 'Subscriptions', kind: 'number', placeholder: 'no limit' },
  {
    section: 'Quota',
    name: 'quota.bytes',
    label: 'Size of its topics',
    placeholder: 'no limit',
    hint: 'Such as 10GiB.',
  },
];

function showNewUserForm() {
  const fields = [{ name: 'name', label: 'Name', required: true }, ...ADMIN_FIELDS];
  showFormDialog('New user', fields, {}, 'Create', async settings => {
    await api('POST', '/users', settings);
    navigate('/users');
  });
}

/** @param {User} user */
function showUserEditor(user) {
  const fields = isAdmin() ? ADMIN_FIELDS : LOGIN_FIELDS;
  const onSaved = () => navigate('/users');
  showEditDialog({ title: `Change ${user.name}`, path: path`/users/${user.name}`, resource: user, fields, onSaved });
}

/** @param {User} user */
async function deleteUser({ name }) {
  const effect = 'Its sessions and tokens end, and its topics are left to the admins.';
  if (!(await confirmed(`Delete ${name}?`, [effect], 'Delete it'))) return;
  await api('DELETE', path`/users/${name}`);
  navigate('/users');
}

/** @param {User} user */
function describeQuota({ quota }) {
  const { topics, subscriptions, bytes } = quota ?? {};
  const limits = [
    topics != null && counted(topics, 'topic'),
    subscriptions != null && counted(subscriptions, 'subscription'),
    bytes != null && formatBytes(bytes),
  ];
  return limits.filter(Boolean).join(', ') || 'none';
}

export async function usersPage() {
  const pager = new Pager();
  const list = await autoRefreshing(async refresh => {
    /** @type {Page<'users', User>} */
    const { users, next } = await get('/users?' + pager.query);
    const userTable = table(users, {
      Name: user => user.name,
      Role: user => badge(user.role),
      'Logs in by': user =>
        [user.has_password && 'password', user.public_key && 'key'].filter(Boolean).join(', ') || 'token only',
      Quota: describeQuota,
      Made: user => localTime(user.created_at),
      Actions: user =>
        h(
          'div.actions',
          button('Change', () => showUserEditor(user)),
          isAdmin() && button('Delete', () => deleteUser(user), 'bad'),
        ),
    });
    return h('section.card', userTable, pager.controls(next, refresh));
  });
  return [heading(isAdmin() ? 'Users' : 'Account', isAdmin() && button('New user', showNewUserForm, 'primary')), list];
}

/** @type {Field[]} */
const TOKEN_FIELDS = [
  { name: 'name', label: 'What it is for', required: true },
  { name: 'user', label: 'Whose it is', placeholder: 'yours' },
  {
    name: 'scope.rights',
    label: 'Rights',
    kind: 'words',
    placeholder: 'all of its user’s',
    hint: 'Any of publish, subscribe, manage and monitor.',
  },
  { name: 'scope.topics', label: 'Topics', kind: 'words', placeholder: 'all of its user’s' },
  { name: 'scope.subjects', label: 'Market subjects', kind: 'words' },
  { name: 'expires_in', label: 'Expires in', placeholder: 'never' },
];

function showTokenForm() {
  /** @param {Patch} settings */
  const create = async settings => {
    /** @type {Credential & { token: string }} */
    const created = await api('POST', '/tokens', settings);
    navigate('/tokens');
    showSecretDialog('The new token', 'It is shown this once.', created.token);
  };
  showFormDialog(
    'New token',
    TOKEN_FIELDS.filter(field => isAdmin() || field.name !== 'user'),
    {},
    'Create',
    create,
  );
}

/**
 * @param {'tokens' | 'sessions'} collection
 * @param {Credential} credential
 */
async function revoke(collection, { id, name }) {
  if (!(await confirmed(`Revoke ${name ?? 'this session'}?`, ['Every node refuses it from then on.'], 'Revoke it')))
    return;
  await api('DELETE', path`/${collection}/${id}`);
  navigate('/tokens');
}

/**
 * The columns that the tables of tokens and of sessions share.
 * @param {'tokens' | 'sessions'} collection
 * @returns {Columns<Credential>}
 */
const credentialColumns = collection => ({
  User: credential => credential.user,
  Made: credential => localTime(credential.created_at),
  Expires: credential => localTime(credential.expires_at),
  Actions: credential => button('Revoke', () => revoke(collection, credential), 'bad'),
});

/** @param {Credential} token */
function describeScope({ scope }) {
  if (!scope) return 'everything';
  return monospace([scope.rights, scope.topics, scope.subjects].filter(list => list?.length).join(' · '));
}

export async function tokensPage() {
  const [tokenPager, sessionPager] = [new Pager(), new Pager()];
  const lists = await autoRefreshing(async refresh => {
    /** @type {[Promise<Page<'tokens', Credential>>, Promise<Page<'sessions', Credential>>]} */
    const requests = [get('/tokens?' + tokenPager.query), get('/sessions?' + sessionPager.query)];
    const [tokens, sessions] = await Promise.all(requests);
    const tokenTable = table(
      tokens.tokens,
      { Name: token => token.name, Scope: describeScope, ...credentialColumns('tokens') },
      'Make a token for each program that sends or reads events.',
      token => token.id,
    );
    const sessionTable = table(
      sessions.sessions,
      credentialColumns('sessions'),
      'Nobody is logged in by a password or a key.',
      it => it.id,
    );
    return [
      h('section.card', tokenTable, tokenPager.controls(tokens.next, refresh)),
      card('Sessions', [sessionTable, sessionPager.controls(sessions.next, refresh)]),
    ];
  });
  return [heading('Tokens', button('New token', showTokenForm, 'primary')), lists];
}
