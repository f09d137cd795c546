import { button, copy, h } from './dom.js';

/** A field has a `name` and a `label`, and may have `value`, `hint`, `options`, `type` and `required`. */
function control({ name, label, value, hint, options, type, ...rest }) {
  const input = options ? h('select', { name }, options.map(it => h('option', { selected: it === value }, it)))
    : type === 'json' ? h('textarea', { name, rows: 3, spellcheck: 'false', ...rest }, value ? JSON.stringify(value) : '')
    : h('input', { name, type, value, step: type === 'number' && 'any', autocomplete: 'off', autocapitalize: 'none', ...rest });
  return h('label', label, input, hint && h('small', hint));
}

function read({ name, type }, text) {
  if (!text) return undefined;
  if (type !== 'json') return type === 'number' ? Number(text) : type === 'password' ? text : text.trim();
  try { return JSON.parse(text); } catch (error) { throw Object.assign(new Error(`${name}: ${error.message}`), { field: name }); }
}

export function form(fields, verb, submit, ...buttons) {
  const trouble = h('p.bad', { role: 'alert' }), go = h('button.primary', verb);
  const node = h('form.fields', fields.map(control), trouble, h('div.actions', buttons, go));
  const input = name => node.elements.namedItem(name);
  node.onsubmit = async event => {
    event.preventDefault();
    go.disabled = true;
    fields.forEach(it => input(it.name).removeAttribute('aria-invalid'));
    try {
      await submit(Object.fromEntries(fields.map(it => [it.name, read(it, input(it.name).value)])));
    } catch (error) {
      trouble.textContent = error.message;
      const wrong = input(error.field?.split(/[.[]/)[0]);
      wrong?.setAttribute('aria-invalid', 'true');
      (wrong ?? go).focus();
    }
    go.disabled = false;
  };
  return node;
}

function show(title, build) {
  const node = h('dialog', { 'aria-label': title, onclose: () => node.remove() });
  node.append(h('div.stack', h('h2', title), build(() => node.close())));
  document.body.append(node);
  node.showModal();
}

export function dialog(title, fields, verb, submit, text) {
  show(title, close => [text && h('p', text), form(fields, verb, values => submit(values).then(close), button('Cancel', close))]);
}

export const confirm = (title, text, verb, action) => dialog(title, [], verb, action, text);

export function reveal(title, text, secret) {
  show(title, close => [h('p', text), h('pre.card', secret), h('div.actions', button('Copy', () => copy(secret)), button('Done', close, 'primary'))]);
}

/** The merge patch that turns the fields of `old` into `fresh`. */
export function changes(old, fresh, everyKey = false) {
  const isObject = it => it?.constructor === Object;
  const keys = Object.keys(everyKey ? { ...old, ...fresh } : fresh).filter(key => JSON.stringify(old[key] ?? null) !== JSON.stringify(fresh[key] ?? null));
  const nested = key => isObject(old[key]) && isObject(fresh[key]) && old[key].kind === fresh[key].kind;
  return Object.fromEntries(keys.map(key => [key, nested(key) ? changes(old[key], fresh[key], true) : fresh[key] ?? null]));
}
