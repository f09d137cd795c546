// Draws a machine's labels as a chart: a box with a count for each, and an arrow for each transition that has been seen.

/** @import { Subscription } from './types.d.ts' */

import { h } from './dom.js';
import { formatNumber } from './format.js';

const [BOX_WIDTH, BOX_HEIGHT, GAP_X, GAP_Y, MARGIN] = [200, 48, 40, 56, 24];
const LONGEST_TEXT = 26;

/**
 * Puts each label in the row after that of the first label which leads to it.
 * @param {string[]} labels
 * @param {Record<string, Record<string, number>>} transitions
 */
function arrange(labels, transitions) {
  const leadsTo = new Map(Object.entries(transitions).map(([from, targets]) => [from, Object.keys(targets)]));
  const unplaced = new Set(labels);
  /** @type {string[][]} */
  const rows = [];
  for (let previous = ['']; unplaced.size; rows.push(previous)) {
    const reached = new Set(previous.flatMap(from => leadsTo.get(from) ?? []));
    const row = [...unplaced].filter(label => reached.has(label));
    previous = row.length ? row : [...unplaced].slice(0, 1);
    previous.forEach(label => unplaced.delete(label));
  }
  return rows;
}

/**
 * An arrow between two boxes, with its count. One that does not lead down bends to the right.
 * @param {{ x: number, y: number }} from
 * @param {{ x: number, y: number }} to
 * @param {number} count
 */
function arrow(from, to, count) {
  const leadsDown = to.y > from.y;
  const along = BOX_WIDTH * (leadsDown ? 0.4 : 0.8);
  const [x1, y1] = [from.x + along, from.y + (leadsDown || to.y === from.y ? BOX_HEIGHT : 0)];
  const [x2, y2] = [to.x + along, to.y + (leadsDown ? 0 : BOX_HEIGHT)];
  const [bendX, bendY] = [(x1 + x2) / 2 + (leadsDown ? 0 : GAP_X), (y1 + y2) / 2 + (y1 === y2 ? GAP_Y * 0.7 : 0)];
  const middle = { x: (x1 + x2 + 2 * bendX) / 4 + 6, y: (y1 + y2 + 2 * bendY) / 4 };
  const line = h('path', { d: `M${x1} ${y1} Q${bendX} ${bendY} ${x2} ${y2}`, 'marker-end': 'url(#arrowhead)' });
  return h('g.edge', line, h('text', middle, formatNumber(count)));
}

/**
 * @param {Subscription} machine
 * @param {(label: string) => void} open Shows the instances that have a label.
 */
export function machineChart({ labels = {}, transitions = {} }, open) {
  const counts = new Map(Object.entries(labels));
  const seen = Object.entries(transitions).flatMap(([from, targets]) => [from, ...Object.keys(targets)]);
  const rows = arrange([...new Set([...counts.keys(), ...seen])].filter(Boolean), transitions);
  if (!rows.length) return h('p.empty', 'No instance has had a label yet.');
  const width = Math.max(...rows.map(row => row.length)) * (BOX_WIDTH + GAP_X);
  const places = new Map(
    rows.flatMap((row, down) =>
      row.map((label, across) => {
        const x = MARGIN + (width - row.length * (BOX_WIDTH + GAP_X)) / 2 + across * (BOX_WIDTH + GAP_X);
        return [label, { x, y: MARGIN + down * (BOX_HEIGHT + GAP_Y) }];
      }),
    ),
  );
  const arrows = Object.entries(transitions).flatMap(([from, targets]) =>
    Object.entries(targets).map(([to, count]) => {
      const [start, end] = [places.get(from), places.get(to)];
      return start && end && arrow(start, end, count);
    }),
  );
  const boxes = [...places].map(([label, { x, y }]) => {
    const count = formatNumber(counts.get(label) ?? 0);
    const onkeydown = (/** @type {Event} */ key) => key instanceof KeyboardEvent && key.key === 'Enter' && open(label);
    const attributes = {
      role: 'link',
      tabindex: 0,
      'aria-label': `${label}: ${count}`,
      onclick: () => open(label),
      onkeydown,
    };
    return h(
      'g.node',
      attributes,
      h('rect', { x, y, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 8 }),
      h(
        'text',
        { x: x + BOX_WIDTH / 2, y: y + 20 },
        label.length > LONGEST_TEXT ? '…' + label.slice(1 - LONGEST_TEXT) : label,
      ),
      h('text.count', { x: x + BOX_WIDTH / 2, y: y + 39 }, count),
    );
  });
  const head = h(
    'marker',
    { id: 'arrowhead', markerWidth: 8, markerHeight: 8, refX: 8, refY: 4, orient: 'auto' },
    h('polygon', { points: '0,0 8,4 0,8' }),
  );
  return h(
    'div.scroll',
    h('svg.chart', { width: width + MARGIN, height: rows.length * (BOX_HEIGHT + GAP_Y) + MARGIN }, head, arrows, boxes),
  );
}
