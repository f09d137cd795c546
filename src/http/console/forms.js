// Forms and modal dialogs, and the merge patch that an edit form sends.

/** @import { Content, Field, Json } from './types.d.ts' */

import { RequestError } from './api.js';
import { button, copyToClipboard, h, isPlainObject, messageOf } from './dom.js';

/** @param {Field} field */
function labelledInput({ name, label, value, hint, options, type, ...attributes }) {
  let input;
  if (options) {
    const choices = options.map(option => h('option', { selected: option === value }, option));
    input = h('select', { name }, choices);
  } else if (type === 'json') {
    input = h('textarea', { name, rows: 3, spellcheck: 'false', ...attributes }, value ? JSON.stringify(value) : '');
  } else {
    const step = type === 'number' && 'any';
    input = h('input', { name, type, value, step, autocomplete: 'off', autocapitalize: 'none', ...attributes });
  }
  return h('label', label, input, hint && h('small', hint));
}

/**
 * Converts a field's text to its value. An empty field gives `undefined`, which leaves it out of the JSON request.
 * @param {Field} field
 * @param {string} text
 * @returns {Json | undefined}
 */
function parseField({ name, type }, text) {
  if (!text) return undefined;
  if (type === 'number') return Number(text);
  if (type === 'password') return text;
  if (type !== 'json') return text.trim();
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new RequestError(`${name}: ${messageOf(error)}`, { field: name });
  }
}

/**
 * A form that passes its values to `submit`. If that fails, the form shows the error and focuses the invalid field.
 * @template Values An object with one property for each field, as `submit` declares it.
 * @param {Field[]} fields
 * @param {string} submitLabel
 * @param {(values: Values) => Promise<unknown>} submit
 * @param {Content[]} otherButtons
 */
export function form(fields, submitLabel, submit, ...otherButtons) {
  const errorMessage = h('p.bad', { role: 'alert' });
  const submitButton = h('button.primary', submitLabel);
  const element = h(
    'form.fields',
    fields.map(labelledInput),
    errorMessage,
    h('div.actions', otherButtons, submitButton),
  );
  /** @param {Field} field */
  const inputOf = field =>
    /** @type {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} */ (element.elements.namedItem(field.name));
  element.onsubmit = async event => {
    event.preventDefault();
    submitButton.disabled = true;
    fields.forEach(field => inputOf(field).removeAttribute('aria-invalid'));
    try {
      const values = Object.fromEntries(fields.map(field => [field.name, parseField(field, inputOf(field).value)]));
      await submit(/** @type {Values} */ (values));
    } catch (error) {
      errorMessage.textContent = messageOf(error);
      // The API reports a path such as `accept.secrets[0]`. Its first part is the name of the form's field.
      const invalidName = error instanceof RequestError ? error.field?.split(/[.[]/)[0] : undefined;
      const invalidField = fields.find(field => field.name === invalidName);
      const invalidInput = invalidField && inputOf(invalidField);
      invalidInput?.setAttribute('aria-invalid', 'true');
      (invalidInput ?? submitButton).focus();
    }
    submitButton.disabled = false;
  };
  return element;
}

/**
 * @param {string} title
 * @param {(close: () => void) => Content} buildContent
 */
function showDialog(title, buildContent) {
  const dialog = h('dialog', { 'aria-label': title, onclose: () => dialog.remove() });
  const content = buildContent(() => dialog.close());
  dialog.append(h('div.stack', h('h2', title), content));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Shows a form in a dialog, which closes when `submit` succeeds.
 * @template Values
 * @param {string} title
 * @param {Field[]} fields
 * @param {string} submitLabel
 * @param {(values: Values) => Promise<unknown>} submit
 * @param {string} [introduction] Text above the form.
 */
export function showFormDialog(title, fields, submitLabel, submit, introduction) {
  showDialog(title, close => {
    /** @param {Values} values */
    const submitAndClose = values => submit(values).then(close);
    return [introduction && h('p', introduction), form(fields, submitLabel, submitAndClose, button('Cancel', close))];
  });
}

/**
 * Asks for confirmation before running `action`.
 * @param {string} title
 * @param {string} consequence
 * @param {string} confirmLabel
 * @param {() => Promise<unknown>} action
 */
export function showConfirmDialog(title, consequence, confirmLabel, action) {
  showFormDialog(title, [], confirmLabel, action, consequence);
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

/**
 * Returns the JSON merge patch (RFC 7396) that changes `before` to `after`.
 * @param {Record<string, unknown>} before
 * @param {Record<string, unknown>} after
 * @param {boolean} [removeMissing] Whether to remove keys that `after` lacks. It is off at the top level, because a
 *   form shows only some of the settings.
 * @returns {Record<string, unknown>}
 */
export function mergePatch(before, after, removeMissing = false) {
  const changedKeys = Object.keys(removeMissing ? { ...before, ...after } : after).filter(
    key => JSON.stringify(before[key] ?? null) !== JSON.stringify(after[key] ?? null),
  );
  /** @param {string} key */
  const patchFor = key => {
    const [oldValue, newValue] = [before[key], after[key]];
    // An object whose `kind` changes has different fields, so it is sent whole.
    const isSameKind = isPlainObject(oldValue) && isPlainObject(newValue) && oldValue.kind === newValue.kind;
    return isSameKind ? mergePatch(oldValue, newValue, true) : (newValue ?? null);
  };
  return Object.fromEntries(changedKeys.map(key => [key, patchFor(key)]));
}
