// Modal dialogs.

/** @import { Content } from './types.d.ts' */

import { button, copyToClipboard, h } from './dom.js';

/**
 * @param {string} title
 * @param {(close: () => void) => Content} buildContent
 */
export function showDialog(title, buildContent) {
  const dialog = h('dialog', { 'aria-label': title, onclose: () => dialog.remove() });
  const content = buildContent(() => dialog.close());
  dialog.append(h('div.stack', h('h2', title), content));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks whether to go on. The focus starts on the button that declines.
 * @param {string} title
 * @param {string[]} consequences
 * @param {string} confirmLabel
 * @returns {Promise<boolean>}
 */
export function confirmed(title, consequences, confirmLabel) {
  return new Promise(resolve => {
    const dialog = showDialog(title, close => {
      const accept = () => {
        resolve(true);
        close();
      };
      const buttons = h('div.actions.end', button('Go back', close), button(confirmLabel, accept, 'primary'));
      return [consequences.map(text => h('p', text)), buttons];
    });
    dialog.addEventListener('close', () => resolve(false));
  });
}

/**
 * Shows a secret that the API returns only once, with a button to copy it.
 * @param {string} title
 * @param {string} explanation
 * @param {string} secret
 */
export function showSecretDialog(title, explanation, secret) {
  showDialog(title, close => {
    const copyButton = button('Copy', () => copyToClipboard(secret));
    return [h('p', explanation), h('pre.card', secret), h('div.actions', copyButton, button('Done', close, 'primary'))];
  });
}
