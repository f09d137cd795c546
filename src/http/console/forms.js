// Forms. A field's name is the path of its value in the request, such as `retry.waits`. A form submits a JSON merge
// patch (RFC 7396) that has only the fields whose text the user has changed.

/** @import { Content, Field, Patch } from './types.d.ts' */

import { api, get, hasStatus, RequestError } from './api.js';
import { showDialog } from './dialogs.js';
import { button, h, isPlainObject, messageOf, sentence } from './dom.js';
import { createInput, formatValue, parseValue } from './fields.js';

/**
 * @param {unknown} object
 * @param {string} path
 */
export const valueAt = (object, path) =>
  path.split('.').reduce((value, key) => (isPlainObject(value) ? value[key] : undefined), object);

/**
 * @param {Patch} object
 * @param {string[]} path
 * @param {unknown} value
 */
function setAt(object, [key, ...rest], value) {
  if (rest.length) setAt(/** @type {Patch} */ (object[key] ??= {}), rest, value);
  else object[key] = value;
}

/**
 * The merge patch from one value to another. Of a map, such as headers, it has only the entries that differ.
 * @param {unknown} before
 * @param {unknown} after
 */
function patchBetween(before, after) {
  if (!isPlainObject(before) || !isPlainObject(after)) return after;
  const differs = (/** @type {string} */ key) => JSON.stringify(before[key]) !== JSON.stringify(after[key]);
  const changedKeys = Object.keys({ ...before, ...after }).filter(differs);
  return Object.fromEntries(changedKeys.map(key => [key, after[key] ?? null]));
}

/** One field on the page. */
class Control {
  /** The value that the input was filled with, and its text. */
  original = { value: /** @type {unknown} */ (null), text: '' };

  /** @param {Field} field */
  constructor(field) {
    this.field = field;
    this.input = createInput(field);
    this.error = h('span.bad', { role: 'alert' });
    this.element = h('label', field.label, this.input, field.hint && h('small', field.hint), this.error);
  }

  get isEdited() {
    return this.input.value !== this.original.text;
  }

  /** @param {object} values */
  fill(values) {
    const value = valueAt(values, this.field.name);
    if (value != null || !this.field.options) this.input.value = formatValue(this.field, value);
    this.original = { value, text: this.input.value };
  }

  read() {
    try {
      return parseValue(this.field, this.input.value);
    } catch (error) {
      throw new RequestError(messageOf(error), { field: this.field.name });
    }
  }

  /** @param {string} problem */
  markInvalid(problem) {
    this.error.textContent = sentence(`${this.field.label}: ${problem}`);
    this.input.setAttribute('aria-invalid', 'true');
    this.element.closest('details')?.setAttribute('open', '');
    this.input.focus();
  }
}

export class Form {
  #error = h('p.bad', { role: 'alert' });
  #isSubmitting = false;

  /**
   * @param {Field[]} fields
   * @param {object} values What the fields start with.
   * @param {string} submitLabel
   * @param {(patch: Patch) => Promise<unknown>} submit If it fails, the form shows the error at its field.
   * @param {Content} [otherButton]
   */
  constructor(fields, values, submitLabel, submit, otherButton) {
    this.controls = fields.map(field => new Control(field));
    this.controls.forEach(control => control.fill(values));
    const sections = [...new Set(fields.map(field => field.section))].map(section => {
      const elements = this.controls.filter(it => it.field.section === section).map(it => it.element);
      return section ? h('details', h('summary', section), h('div.fields', elements)) : elements;
    });
    /** @param {Event} submission */
    const onsubmit = submission => {
      submission.preventDefault();
      this.#submit(submit);
    };
    const buttons = h('div.actions', otherButton, h('button.primary', submitLabel));
    this.element = h('form.fields', { onsubmit, onchange: () => this.#showRelevant() }, sections, this.#error, buttons);
    this.#showRelevant();
  }

  /**
   * The field that chooses the kind of the object which `control` is part of, such as `order.kind`.
   * @param {Control} control
   */
  #kindOf = ({ field }) => this.controls.find(it => it.field.name === field.name.replace(/\w+$/, 'kind'));

  #showRelevant() {
    for (const control of this.controls) {
      const { forKinds, hiddenForKind } = control.field;
      const kind = this.controls.find(it => it.field.name === 'kind')?.input.value;
      control.element.hidden = !!forKinds && !forKinds.includes(this.#kindOf(control)?.input.value ?? '');
      control.element.hidden ||= !!hiddenForKind && hiddenForKind === kind;
    }
  }

  #patch() {
    /** @type {Patch} */
    const patch = {};
    for (const control of this.controls.filter(it => !it.element.hidden)) {
      const path = control.field.name.split('.');
      // The API replaces an object whose kind changes, so all of its fields are sent.
      if (control.field.forKinds && this.#kindOf(control)?.isEdited) setAt(patch, path, control.read() ?? undefined);
      else if (control.isEdited) setAt(patch, path, patchBetween(control.original.value, control.read()));
    }
    for (const control of this.controls.filter(it => it.field.isEssential && it.isEdited && it.read() == null)) {
      patch[control.field.name.split('.')[0]] = null;
    }
    return patch;
  }

  /** @param {(patch: Patch) => Promise<unknown>} submit */
  async #submit(submit) {
    if (this.#isSubmitting) return;
    this.#isSubmitting = true;
    for (const alert of this.element.querySelectorAll('[role=alert]')) alert.textContent = '';
    this.controls.forEach(control => control.input.removeAttribute('aria-invalid'));
    try {
      await submit(this.#patch());
    } catch (error) {
      this.#showError(error);
    }
    this.#isSubmitting = false;
  }

  /** @param {unknown} error */
  #showError(error) {
    // The API reports a path such as `accept.secrets[0]`, and starts its message with that path.
    const path = (error instanceof RequestError && error.field) || '';
    /** @type {(inner: string, outer: string) => boolean} */
    const isWithin = (inner, outer) => inner.startsWith(outer) && /^($|[.[])/.test(inner.slice(outer.length));
    const shown = this.controls.filter(it => path && !it.element.hidden);
    const inside = shown.filter(it => isWithin(it.field.name, path));
    const control = shown.find(it => isWithin(path, it.field.name)) ?? inside.findLast(it => it.isEdited) ?? inside[0];
    if (control) control.markInvalid(messageOf(error).replace(`${path}: `, ''));
    else this.#error.textContent = sentence(messageOf(error));
  }

  /**
   * Shows newer values in the fields that the user has not edited. Returns the labels of all that have changed.
   * @param {object} values
   */
  update(values) {
    const isChanged = (/** @type {Control} */ it) =>
      JSON.stringify(valueAt(values, it.field.name)) !== JSON.stringify(it.original.value);
    const changed = this.controls.filter(isChanged);
    changed.filter(control => !control.isEdited).forEach(control => control.fill(values));
    this.#showRelevant();
    return changed.map(control => control.field.label);
  }
}

/**
 * Shows a form in a dialog, which closes when `submit` succeeds, unless that returns false.
 * @param {string} title
 * @param {Field[]} fields
 * @param {object} values
 * @param {string} submitLabel
 * @param {(patch: Patch, form: Form) => Promise<unknown>} submit
 * @param {(form: Form) => void} [extend] Adds to the form before it is shown.
 */
export function showFormDialog(title, fields, values, submitLabel, submit, extend) {
  showDialog(title, close => {
    /** @type {(patch: Patch) => Promise<unknown>} */
    const submitAndClose = async patch => (await submit(patch, form)) !== false && close();
    const form = new Form(fields, values, submitLabel, submitAndClose, button('Close', close));
    extend?.(form);
    return form.element;
  });
}

/**
 * Shows a form that changes a resource. A save is refused once if someone else has changed the resource meanwhile.
 * @template {{ etag: string }} Resource
 * @param {object} editor
 * @param {string} editor.title
 * @param {string} editor.path The resource's path in the API.
 * @param {Resource} editor.resource
 * @param {Field[]} editor.fields
 * @param {(resource: Resource) => object} [editor.valuesOf] What the fields show, if not the resource itself.
 * @param {(patch: Patch) => Promise<boolean>} [editor.confirm] Decides whether the patch is sent.
 * @param {(saved: Resource) => unknown} editor.onSaved
 * @param {(form: Form) => void} [editor.extend]
 */
export function showEditDialog({ title, path, resource, fields, valuesOf = it => it, confirm, onSaved, extend }) {
  let { etag } = resource;
  showFormDialog(
    title,
    fields,
    valuesOf(resource),
    'Save',
    async (patch, form) => {
      if (!Object.keys(patch).length) return true;
      if (confirm && !(await confirm(patch))) return false;
      try {
        onSaved(await api('PATCH', path, patch, { etag }));
        return true;
      } catch (error) {
        if (!hasStatus(error, 412)) throw error;
        /** @type {Resource} */
        const latest = await get(path);
        etag = latest.etag;
        const changed = form.update(valuesOf(latest)).join(', ') || 'this';
        const message = `Someone else has changed ${changed} meanwhile, so nothing was saved. Check, and save again.`;
        throw new Error(message, { cause: error });
      }
    },
    extend,
  );
}
