// Decodes an event's headers and body, and writes the curl command that sends the event again.

/** @import { TopicEvent } from './types.d.ts' */

import { path } from './dom.js';

/** A longer body is piped to curl, because the operating system limits the length of a program's argument. */
const MAX_CURL_ARGUMENT_BYTES = 64 * 1024;
/** What the API returns in place of a credential header's value. */
const MASKED_VALUE = '********';

/** @param {TopicEvent} event */
export const pathAndQuery = event => event.path + (event.query == null ? '' : '?' + event.query);

/** @param {TopicEvent} event */
export const isEncrypted = event => event.headers.some(([name]) => name === 'nightdesk-encrypted');

/**
 * The API gives each byte of a header as one character, and so does `atob`.
 * @param {string} text
 */
const bytesOf = text => Uint8Array.from(text, character => character.charCodeAt(0));

/** @param {TopicEvent} event */
export const bodyBytes = event => bytesOf(atob(event.body_base64));

/**
 * Returns null if the bytes are not UTF-8 text.
 * @param {Uint8Array} bytes
 * @param {boolean} [isCut] Whether the last character may be incomplete.
 */
function decodeText(bytes, isCut) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
    return text.includes('\0') ? null : text;
  } catch {
    return null;
  }
}

/**
 * Returns the part of the body that was fetched, or null if the body is binary or encrypted.
 * @param {TopicEvent} event
 */
export function bodyText(event) {
  const bytes = bodyBytes(event);
  return isEncrypted(event) ? null : decodeText(bytes, bytes.length < (event.body_bytes ?? 0));
}

/**
 * Shows a header's value as UTF-8 if it is that, and otherwise as ISO 8859-1.
 * @param {string} value
 */
export const headerText = value => decodeText(bytesOf(value)) ?? value;

/** @param {string} text */
const shellQuote = text => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Whether `text` has an ASCII control character other than tab and newline. A terminal could act on one when pasted.
 * @param {string} text
 */
const hasControlCharacter = text => /[^\t\n -~\u0080-\uffff]/.test(text);

/** @param {string} base64 */
const printBytes = base64 => `printf %s ${shellQuote(base64)} | base64 -d`;

/** @param {[string, string]} header */
function headerOption([name, value]) {
  // `name;` is curl's syntax for a header with an empty value.
  const line = value ? `${name}: ${value}` : `${name};`;
  const text = decodeText(bytesOf(line));
  return '-H ' + (text == null ? `"$(${printBytes(btoa(line))})"` : shellQuote(text));
}

/**
 * Returns a shell command that sends the event again.
 * The sender controls its parts, so each is quoted, and placed where curl cannot read it as an option or a file name.
 * @param {string} topic
 * @param {TopicEvent} event With its whole body.
 * @param {boolean} needsToken
 */
export function curlCommand(topic, event, needsToken) {
  const text = bodyText(event);
  const isInline = text != null && bodyBytes(event).length < MAX_CURL_ARGUMENT_BYTES && !hasControlCharacter(text);
  // Leave out masked credentials, headers that the node adds, and the key that would make the copy a duplicate.
  const headers = event.headers.filter(
    ([name, value]) => value !== MASKED_VALUE && !/^(x-forwarded-|nightdesk-|idempotency-key$)/.test(name),
  );
  // `name:` keeps curl from adding a header of its own.
  const absent = ['content-type', 'accept', 'user-agent'].filter(name => !headers.some(([it]) => it === name));
  const url = location.origin + path`/in/${topic}` + pathAndQuery(event);
  return [
    `${isInline ? '' : printBytes(event.body_base64) + ' | '}curl --globoff --path-as-is -X ${event.method} ${shellQuote(url)}`,
    ...(needsToken ? ['-H "Nightdesk-Token: $NIGHTDESK_TOKEN"'] : []),
    ...headers.map(headerOption),
    ...absent.map(name => `-H ${name}:`),
    isInline ? '--data-raw ' + shellQuote(text) : '--data-binary @-',
  ].join(' \\\n  ');
}
