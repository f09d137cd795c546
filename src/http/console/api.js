// The console's client for the node's HTTP API, and the identity of the logged-in user.
//
// A password login is a cookie that no script can read. A token login is kept in localStorage until the user logs out.

/** @import { Credential } from './types.d.ts' */

/** A node that is frozen keeps its connections open, so only a timeout shows that it does not answer. */
const READ_TIMEOUT_MS = 5000;
/** Longer than the 10 s within which a node answers a change. */
const WRITE_TIMEOUT_MS = 15000;

/**
 * The credential that the user logged in with. It is empty before login.
 * @type {Partial<Credential>}
 */
export const session = {};

export const isAdmin = () => session.role === 'admin' && !session.scope;

/** A request that failed, or that could not be built from a form's input. */
export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {{ field?: string, status?: number }} details The path of the invalid field, and the HTTP status. The
   *   status is 0 if there was no answer.
   */
  constructor(message, { field, status }) {
    super(message);
    this.field = field;
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export const hasStatus = (error, ...statuses) => error instanceof RequestError && statuses.includes(error.status ?? -1);

/**
 * Whether the same request may succeed later.
 * @param {unknown} error
 */
export const isTemporary = error => hasStatus(error, 0, 401, 429, 500, 502, 503, 504);

/**
 * Parses JSON. An integer that a JavaScript number would round keeps its digits, which JSON.stringify writes back.
 * @param {string} text
 * @returns {unknown}
 */
export function parseJson(text) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keepDigits = (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (!context) throw new Error('this browser would round a long number; update the browser');
    return JSON.rawJSON(context.source);
  };
  return JSON.parse(text, keepDigits);
}

/**
 * Sends a request, and returns the body of its 2xx response. Throws a RequestError otherwise.
 * @param {string} url
 * @param {RequestInit} init
 * @param {number} timeoutMs
 */
export async function fetchText(url, init = {}, timeoutMs = READ_TIMEOUT_MS) {
  let response, text;
  try {
    response = await fetch(url, { ...init, signal: AbortSignal.timeout(timeoutMs) });
    text = await response.text();
  } catch {
    const outcome = init.method && init.method !== 'GET' ? ', so it is not known whether this was done' : '';
    throw new RequestError(`the node does not answer${outcome}`, { status: 0 });
  }
  if (response.ok) return text;
  const isProblem = response.headers.get('content-type')?.includes('json');
  const { detail, field } = /** @type {{ detail?: string, field?: string }} */ (isProblem ? parseJson(text) : {});
  throw new RequestError(detail ?? `the answer was ${response.status}`, { field, status: response.status });
}

/**
 * Calls the API and returns the parsed response. If the credential has ended, the window gets a `sessionended` event.
 * @template [Result=unknown] The response's type, as the caller declares it. It is not checked at run time.
 * @param {'GET' | 'POST' | 'PATCH' | 'DELETE'} method
 * @param {string} path The path after /api/v1.
 * @param {object} [body]
 * @param {{ etag?: string, timeoutMs?: number }} [options] With `etag`, a change fails if the resource has changed.
 * @returns {Promise<Result>}
 */
export async function api(method, path, body, { etag, timeoutMs } = {}) {
  const token = localStorage.getItem('token');
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(etag && { 'if-match': etag }) };
  try {
    const init = { method, headers, body: body && JSON.stringify(body) };
    const limit = timeoutMs ?? (method === 'GET' ? READ_TIMEOUT_MS : WRITE_TIMEOUT_MS);
    return /** @type {Result} */ (parseJson((await fetchText('/api/v1' + path, init, limit)) || 'null'));
  } catch (error) {
    const isLogin = method === 'POST' && path === '/sessions';
    if (!hasStatus(error, 401) || !session.user || isLogin) throw error;
    dispatchEvent(new Event('sessionended'));
    throw new RequestError('your session has ended', { status: 401 });
  }
}

/**
 * @template [Result=unknown]
 * @param {string} path
 * @returns {Promise<Result>}
 */
export const get = path => api('GET', path);

/**
 * Like `get`, but returns null if the user may not read it.
 * @template Result
 * @param {string} path
 * @returns {Promise<Result | null>}
 */
export async function getIfAllowed(path) {
  try {
    return await get(path);
  } catch (error) {
    if (hasStatus(error, 403, 404)) return null;
    throw error;
  }
}

/**
 * Shows the console page at `route`. If that page is already shown, it is rendered again with fresh data.
 * @param {string} route
 */
export function navigate(route) {
  if (location.hash === '#' + route) dispatchEvent(new Event('hashchange'));
  else location.hash = route;
}
