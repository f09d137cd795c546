// Formats numbers, sizes and times for people.

/** @import { Timestamp } from './types.d.ts' */

import { h } from './dom.js';

/** @param {number | null} value */
export const formatNumber = value => (value == null ? '–' : Math.round(value).toLocaleString());

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/**
 * Shows a time in the browser's time zone, with the exact timestamp as its tooltip.
 * @param {Timestamp | null} timestamp
 */
export const localTime = timestamp =>
  timestamp ? h('time', { datetime: timestamp, title: timestamp }, new Date(timestamp).toLocaleString()) : '–';

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;

/**
 * Shows how long ago a time was, with the time itself as its tooltip.
 * @param {Timestamp | null} timestamp
 */
export function timeAgo(timestamp) {
  if (!timestamp) return '–';
  const seconds = Math.max(0, (Date.now() - Date.parse(timestamp)) / 1000);
  const units = Object.entries({ d: 86400, h: 3600, min: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ['s', 1];
  const title = new Date(timestamp).toLocaleString();
  return h('time', { datetime: timestamp, title }, `${Math.floor(seconds / length)} ${unit} ago`);
}
