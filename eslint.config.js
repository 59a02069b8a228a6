import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

/** The folders of `lib`, lowest first. Each may import from its own row and the rows above it. */
const layers = [
  ['common'],
  ['runtime', 'process', 'storage'],
  ['tensor'],
  ['capture'],
  ['distributed', 'serialization'],
  ['nn', 'optim', 'amp', 'data', 'metrics', 'distributions'],
  ['export', 'pretrained', 'xla'],
  ['core'],
  ['accelerators', 'plugins'],
  ['strategies'],
  ['callbacks', 'loggers', 'profilers', 'utilities'],
  ['trainer', 'fabric'],
  ['service', 'cli', 'testing', 'models', 'vision', 'bundler'],
];

const layerRules = layers.slice(0, -1).map((row, index) => {
  const higher = layers.slice(index + 1).flat();
  const regex = `^(fulmen|(\\.\\./)+(${higher.join('|')})(/|$)|(\\.\\./)+torch$)`;
  const message = `lib/${row.join(', lib/')} may import only from the layers above: see docs/architecture.md.`;
  return {
    files: row.map((folder) => `lib/${folder}/**`),
    rules: { 'no-restricted-imports': ['error', { patterns: [{ regex, message }] }] },
  };
});

export default defineConfig(
  { ignores: ['dist', 'build', 'coverage', 'lib/tensor/generated'] },
  js.configs.recommended,
  tseslint.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      eqeqeq: ['error', 'always', { null: 'ignore' }],
      '@typescript-eslint/consistent-type-imports': ['error', { fixStyle: 'inline-type-imports' }],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
    },
  },
  { files: ['lib/**'], rules: { '@typescript-eslint/explicit-module-boundary-types': 'error' } },
  {
    files: ['**/*.{js,mjs,cjs,mts}'],
    extends: [tseslint.configs.disableTypeChecked],
    languageOptions: { globals: { process: 'readonly', console: 'readonly', URL: 'readonly' } },
  },
  {
    files: ['**/*.cjs'],
    languageOptions: { sourceType: 'commonjs' },
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  // These programs are never edited, and may have casts that later types have made needless.
  { files: ['test/released/**'], rules: { '@typescript-eslint/no-unnecessary-type-assertion': 'off' } },
  layerRules,
);
