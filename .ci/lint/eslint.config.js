// ESLint's settings for the console and for the script in examples/buyer.html.
//
// .ci/lint-scripts uses a copy of this file next to the installed packages, so that these imports resolve.

import js from '@eslint/js';
import html from 'eslint-plugin-html';
import globals from 'globals';

export default [
  {
    files: ['**/*.js', '**/*.html'],
    plugins: { html },
    languageOptions: { sourceType: 'module', globals: globals.browser },
    rules: js.configs.recommended.rules,
  },
];
