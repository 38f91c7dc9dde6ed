// The paths start at the repository's root, from where `npm run lint` also checks the browser tests.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["console/src/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names are untrusted text. Build elements with dom.js.",
        })),
      ],
    },
  },
  // The tests also hold functions that run in the page.
  { files: ["tests/console/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
