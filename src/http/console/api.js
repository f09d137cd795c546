// The console's client for the node's HTTP API, and the identity of the logged-in user.
//
// A password login is a cookie that no script can read. A token login is kept in sessionStorage, so it lasts only as
// long as the browser tab.

/** @import { Credential, ListItems } from './types.d.ts' */

/**
 * The credential that the user logged in with. It is empty before login.
 * @type {Partial<Credential>}
 */
export const session = {};

/** A request that the node refused, or that could not be built from a form's input. */
export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {{ field?: string, status?: number }} details The path of the invalid field, and the HTTP status.
   */
  constructor(message, { field, status }) {
    super(message);
    this.field = field;
    this.status = status;
  }
}

/**
 * Calls the API and returns the parsed response. Throws a RequestError unless the status is 2xx.
 * @template [Result=unknown] The response's type, as the caller declares it. It is not checked at run time.
 * @param {'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE'} method
 * @param {string} path The path after /api/v1.
 * @param {object} [body]
 * @returns {Promise<Result>}
 */
export async function api(method, path, body) {
  const token = sessionStorage.getItem('token');
  /** @type {Record<string, string>} */
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch('/api/v1' + path, { method, headers, body: body && JSON.stringify(body) });
  /** @type {unknown} */
  const parsed = await response.json().catch(() => ({}));
  if (response.ok) return /** @type {Result} */ (parsed);
  if (response.status === 401 && session.user) {
    // The credential has expired or was revoked. Reloading shows the login form.
    sessionStorage.removeItem('token');
    location.reload();
  }
  const { detail, field } = /** @type {{ detail?: string, field?: string }} */ (parsed);
  throw new RequestError(detail ?? `the answer was ${response.status}`, { field, status: response.status });
}

/**
 * @template [Result=unknown]
 * @param {string} path
 * @returns {Promise<Result>}
 */
export const get = path => api('GET', path);

/**
 * Fetches every page of a list, and returns all of its items.
 * @template {keyof ListItems} Key
 * @param {string} path
 * @param {Key} key The response field that holds the items.
 * @returns {Promise<ListItems[Key][]>}
 */
export async function getAllPages(path, key) {
  const items = [];
  /** @type {string | null} */
  let from = '';
  while (from != null) {
    /** @type {Record<Key, ListItems[Key][]> & { next: string | null }} */
    const page = await get(`${path}?limit=500&from=${encodeURIComponent(from)}`);
    items.push(...page[key]);
    from = page.next;
  }
  return items;
}

/**
 * Shows the console page at `route`. If that page is already shown, it is rendered again with fresh data.
 * @param {string} route
 */
export function navigate(route) {
  if (location.hash === '#' + route) dispatchEvent(new Event('hashchange'));
  else location.hash = route;
}
