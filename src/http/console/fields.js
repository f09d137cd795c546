// The kinds of form field: how each shows a value as text, and reads it back.

/** @import { Field, FieldKind } from './types.d.ts' */

import { parseJson } from './api.js';
import { h, isPlainObject, messageOf } from './dom.js';

/** @param {string} text */
const wordsOf = text => text.split(/[\s,]+/).filter(Boolean);

/** @param {string} text */
const linesOf = text => text.split('\n').flatMap(line => line.trim() || []);

/** @param {unknown} value */
const listOf = value => (Array.isArray(value) ? value : [value]);

/** @param {string} text */
function parseNumber(text) {
  if (!/^\d*\.?\d+$/.test(text.trim())) throw new Error(`“${text}” is not a number`);
  return Number(text);
}

/**
 * Parses lines of the form `name: value`.
 * @param {string} text
 */
const parsePairs = text =>
  linesOf(text).map(line => {
    const [name, ...rest] = line.split(':');
    if (!rest.length) throw new Error(`“${line}” needs a colon after the name`);
    return [name.trim(), rest.join(':').trim()];
  });

/**
 * Collects the values of each name.
 * @param {string[][]} pairs Each is a name, followed by values.
 */
function groupByName(pairs) {
  /** @type {Map<string, string[]>} */
  const groups = new Map();
  for (const [name, ...values] of pairs) groups.set(name, [...(groups.get(name) ?? []), ...values]);
  return Object.fromEntries(groups);
}

/** @param {(value: unknown) => unknown[]} lineValues */
const formatPairs = lineValues => (/** @type {unknown} */ map) =>
  Object.entries(isPlainObject(map) ? map : {})
    .flatMap(([name, value]) => lineValues(value).map(it => `${name}: ${it}`))
    .join('\n');

/** @param {string} text */
function parseHeaders(text) {
  const entries = Object.entries(groupByName(parsePairs(text)));
  const repeated = entries.find(([, values]) => values.length > 1);
  if (repeated) throw new Error(`${repeated[0]} is there twice`);
  return Object.fromEntries(entries.map(([name, [value]]) => [name, value]));
}

/** @param {string} text */
function parseJsonField(text) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(`it cannot be read as JSON (${messageOf(error)})`, { cause: error });
  }
}

/** @param {unknown} value */
const commaSeparated = value => listOf(value).join(', ');

/** @type {Record<FieldKind, { format?: (value: unknown) => string, parse: (text: string) => unknown, rows?: number }>} */
const KINDS = {
  text: { parse: text => text.trim() },
  password: { parse: text => text },
  'datetime-local': { parse: text => new Date(text).toISOString() },
  number: { parse: parseNumber },
  boolean: { parse: text => text === 'true' },
  words: { format: commaSeparated, parse: wordsOf },
  statuses: {
    format: commaSeparated,
    parse: text => wordsOf(text).map(it => (/^\dxx$/i.test(it) ? it : parseNumber(it))),
  },
  multiline: { parse: text => text, rows: 3 },
  lines: { format: value => listOf(value).join('\n'), parse: linesOf, rows: 2 },
  headers: { format: formatPairs(listOf), parse: parseHeaders, rows: 3 },
  'values-by-name': { format: formatPairs(listOf), parse: text => groupByName(parsePairs(text)), rows: 2 },
  'words-by-name': {
    format: formatPairs(words => [commaSeparated(words)]),
    parse: text => groupByName(parsePairs(text).map(([name, words]) => [name, ...wordsOf(words)])),
    rows: 3,
  },
  json: { format: value => JSON.stringify(value), parse: parseJsonField, rows: 3 },
};

/**
 * @param {Field} field
 * @param {unknown} value
 */
export const formatValue = ({ kind = 'text' }, value) => (value == null ? '' : (KINDS[kind].format ?? String)(value));

/**
 * An empty field gives null, or its `whenEmpty`. Throws if the text is malformed.
 * @param {Field} field
 * @param {string} text
 */
export const parseValue = ({ kind = 'text', whenEmpty = null }, text) =>
  (kind === 'password' ? text : text.trim()) ? KINDS[kind].parse(text) : whenEmpty;

/** @param {Field} field */
export function createInput({ name, kind = 'text', options, required, placeholder, autocomplete = 'off' }) {
  if (options) {
    const choices = options.map(listOf).map(([value, text]) => h('option', { value }, text ?? value));
    return h('select', { name }, choices);
  }
  const attributes = { name, required, placeholder, autocomplete, autocapitalize: 'none', spellcheck: 'false' };
  const { rows } = KINDS[kind];
  const type = ['password', 'datetime-local'].includes(kind) ? kind : 'text';
  return rows ? h('textarea', { ...attributes, rows }) : h('input', { ...attributes, type });
}
