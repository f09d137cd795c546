// The pages that manage users, tokens and sessions.

/** @import { Columns, Credential, Field, User, UserRole } from './types.d.ts' */

import { api, getAllPages, navigate, session } from './api.js';
import { badge, button, card, h, heading, localTime, monospace, path, table } from './dom.js';
import { showConfirmDialog, showFormDialog, showSecretDialog } from './forms.js';

/** @param {User} [existing] The user to change. Without it, the form creates a user. */
function showUserForm(existing) {
  /** @type {Field[]} */
  const fields = [
    { name: 'name', label: 'Name', value: existing?.name, required: true, readonly: !!existing },
    {
      name: 'role',
      label: 'Role',
      options: ['member', 'admin'],
      value: existing?.role,
      hint: 'A member has its own topics, and those that it is granted.',
    },
    {
      name: 'password',
      label: 'Password',
      type: 'password',
      autocomplete: 'new-password',
      hint: existing?.has_password && 'Leave it empty to keep the present one.',
    },
    {
      name: 'public_key',
      label: 'Public key',
      value: existing?.public_key,
      placeholder: 'ssh-ed25519 …',
      hint: 'For `nightdesk login --key`.',
    },
  ];
  /** @param {{ name: string, role: UserRole, password?: string, public_key?: string }} values */
  const save = async values => {
    await (existing ? api('PUT', path`/users/${existing.name}`, values) : api('POST', '/users', values));
    navigate('/users');
  };
  showFormDialog(existing ? 'Change the user' : 'New user', fields, existing ? 'Save' : 'Create', save);
}

/** @param {string} name */
function confirmDeleteUser(name) {
  const consequence = 'Its sessions and tokens end, and its topics are left to the admins.';
  showConfirmDialog(`Delete ${name}?`, consequence, 'Delete', async () => {
    await api('DELETE', path`/users/${name}`);
    navigate('/users');
  });
}

export async function usersPage() {
  const isAdmin = session.role === 'admin';
  const userTable = table(await getAllPages('/users', 'users'), {
    Name: user => user.name,
    Role: user => badge(user.role),
    'Logs in by': user =>
      [user.has_password && 'password', user.public_key && 'key'].filter(Boolean).join(', ') || 'token only',
    Made: user => localTime(user.created_at),
    Actions: user => [
      button('Change', () => showUserForm(user)),
      ' ',
      isAdmin && button('Delete', () => confirmDeleteUser(user.name), 'bad'),
    ],
  });
  return [
    heading('Users', isAdmin && button('New user', () => showUserForm(), 'primary')),
    h('section.card', userTable),
  ];
}

/** @param {string | undefined} text Words separated by spaces or commas. */
const splitList = text => text?.split(/[\s,]+/).filter(Boolean);

function showTokenForm() {
  /** @type {Field[]} */
  const fields = [
    { name: 'name', label: 'What it is for', required: true },
    {
      name: 'scope',
      label: 'Rights',
      placeholder: 'all of yours',
      hint: 'Any of publish, subscribe, manage and monitor.',
    },
    { name: 'topics', label: 'Topics', placeholder: 'all of yours' },
    { name: 'expires_in', label: 'Expires in', placeholder: 'never' },
  ];
  /** @param {{ name: string, scope?: string, topics?: string, expires_in?: string }} values */
  const create = async ({ scope: rights, topics, ...settings }) => {
    const scope = (rights || topics) && { rights: splitList(rights), topics: splitList(topics) };
    /** @type {Credential & { token: string }} */
    const created = await api('POST', '/tokens', { ...settings, scope });
    navigate('/tokens');
    showSecretDialog('The new token', 'It is shown this once.', created.token);
  };
  showFormDialog('New token', fields, 'Create', create);
}

/**
 * @param {'tokens' | 'sessions'} collection
 * @param {Credential} credential
 */
function confirmRevoke(collection, credential) {
  const title = `Revoke ${credential.name ?? 'this session'}?`;
  showConfirmDialog(title, 'Every node refuses it from then on.', 'Revoke', async () => {
    await api('DELETE', path`/${collection}/${credential.id}`);
    navigate('/tokens');
  });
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
  Actions: credential => button('Revoke', () => confirmRevoke(collection, credential), 'bad'),
});

/** @param {Credential} token */
function describeScope({ scope }) {
  if (!scope) return 'everything';
  return monospace([scope.rights, scope.topics, scope.subjects].filter(list => list?.length).join(' · '));
}

export async function tokensPage() {
  const tokenTable = table(
    await getAllPages('/tokens', 'tokens'),
    { Name: token => token.name, Scope: describeScope, ...credentialColumns('tokens') },
    'Make a token for each program that sends or reads events.',
  );
  const sessionTable = table(
    await getAllPages('/sessions', 'sessions'),
    credentialColumns('sessions'),
    'Nobody is logged in by a password or a key.',
  );
  return [
    heading('Tokens', button('New token', showTokenForm, 'primary')),
    h('section.card', tokenTable),
    card('Sessions', sessionTable),
  ];
}
