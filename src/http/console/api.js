// A session is in a cookie that no script can read. A token is kept for this tab only.

export const session = { user: null };

export async function api(method, path, body) {
  const token = sessionStorage.getItem('token');
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch('/api/v1' + path, { method, headers, body: body && JSON.stringify(body) });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  if (response.status === 401 && session.user) {
    sessionStorage.removeItem('token');
    location.reload();
  }
  throw Object.assign(new Error(answer.detail ?? `the answer was ${response.status}`), { field: answer.field, status: response.status });
}

export const get = path => api('GET', path);

/** Every page of a list. */
export async function all(path, key) {
  const rows = [];
  for (let from = ''; from != null;) {
    const page = await get(`${path}?limit=500&from=${encodeURIComponent(from)}`);
    rows.push(...page[key]);
    from = page.next;
  }
  return rows;
}

export function go(to) {
  if (location.hash === '#' + to) dispatchEvent(new Event('hashchange'));
  else location.hash = to;
}
