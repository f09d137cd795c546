import { all, api, go, session } from './api.js';
import { badge, button, card, h, heading, mono, path, table, time } from './dom.js';
import { confirm, dialog, reveal } from './forms.js';

function userForm(old) {
  const fields = [
    { name: 'name', label: 'Name', value: old?.name, required: true, readonly: !!old },
    { name: 'role', label: 'Role', options: ['member', 'admin'], value: old?.role, hint: 'A member has its own topics, and those that it is granted.' },
    { name: 'password', label: 'Password', type: 'password', autocomplete: 'new-password', hint: old?.has_password && 'Leave it empty to keep the present one.' },
    { name: 'public_key', label: 'Public key', value: old?.public_key, placeholder: 'ssh-ed25519 …', hint: 'For `nightdesk login --key`.' },
  ];
  dialog(old ? 'Change the user' : 'New user', fields, old ? 'Save' : 'Create',
    values => (old ? api('PUT', path`/users/${old.name}`, values) : api('POST', '/users', values)).then(() => go('/users')));
}

export async function usersPage() {
  const isAdmin = session.role === 'admin';
  const remove = name => confirm(`Delete ${name}?`, 'Its sessions and tokens end, and its topics are left to the admins.', 'Delete',
    () => api('DELETE', path`/users/${name}`).then(() => go('/users')));
  return [heading('Users', isAdmin && button('New user', () => userForm(), 'primary')), h('section.card', table(await all('/users', 'users'), {
    Name: it => it.name, Role: it => badge(it.role), 'Logs in by': it => [it.has_password && 'password', it.public_key && 'key'].filter(Boolean).join(', ') || 'token only',
    Made: it => time(it.created_at), Actions: it => [button('Change', () => userForm(it)), ' ', isAdmin && button('Delete', () => remove(it.name), 'bad')],
  }))];
}

function tokenForm() {
  const list = text => text?.split(/[\s,]+/).filter(Boolean);
  dialog('New token', [
    { name: 'name', label: 'What it is for', required: true },
    { name: 'scope', label: 'Rights', placeholder: 'all of yours', hint: 'Any of publish, subscribe, manage and monitor.' },
    { name: 'topics', label: 'Topics', placeholder: 'all of yours' },
    { name: 'expires_in', label: 'Expires in', placeholder: 'never' },
  ], 'Create', async ({ scope, topics, ...rest }) => {
    const { token } = await api('POST', '/tokens', { ...rest, scope: (scope || topics) && { rights: list(scope), topics: list(topics) } });
    go('/tokens');
    reveal('The new token', 'It is shown this once.', token);
  });
}

export async function tokensPage() {
  const revoke = (kind, it) => button('Revoke', () => confirm(`Revoke ${it.name ?? 'this session'}?`, 'Every node refuses it from then on.', 'Revoke',
    () => api('DELETE', path`/${kind}/${it.id}`).then(() => go('/tokens'))), 'bad');
  const common = kind => ({ User: it => it.user, Made: it => time(it.created_at), Expires: it => time(it.expires_at), Actions: it => revoke(kind, it) });
  const scope = ({ scope }) => scope ? mono([scope.rights, scope.topics, scope.subjects].filter(it => it?.length).join(' · ')) : 'everything';
  return [
    heading('Tokens', button('New token', tokenForm, 'primary')),
    h('section.card', table(await all('/tokens', 'tokens'), { Name: it => it.name, Scope: scope, ...common('tokens') }, 'Make a token for each program that sends or reads events.')),
    card('Sessions', table(await all('/sessions', 'sessions'), common('sessions'), 'Nobody is logged in by a password or a key.')),
  ];
}
