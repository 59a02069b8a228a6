// Tests run against `dist`, the code that users get, so child processes and workers share it with them.
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';

// tsx compiles a test's classes in other threads and processes. With the type checker's `paths` it would hand
// them `lib`, a second copy of Fulmen.
process.env.TSX_TSCONFIG_PATH = fileURLToPath(new URL('tsconfig.build.json', import.meta.url));

// Tests and their ranks outnumber the cores, and OpenMP's threads would spin while they wait for each other.
process.env.OMP_WAIT_POLICY ??= 'PASSIVE';

// Gloo spins too, if one of its threads wakes and takes the core from another that holds a lock. Under this policy,
// which every child inherits, a thread that wakes waits for its turn. The tests are only slower where it is refused.
spawnSync('chrt', ['--batch', '--pid', '0', String(process.pid)]);

// No test may reach a real bucket, or use the credentials of whoever runs it. One that needs S3 starts a server.
for (const name of Object.keys(process.env)) if (name.startsWith('AWS_')) delete process.env[name];
Object.assign(process.env, {
  AWS_ACCESS_KEY_ID: 'dummy',
  AWS_SECRET_ACCESS_KEY: 'dummy-secret',
  AWS_REGION: 'us-east-1',
  AWS_ENDPOINT_URL: 'http://127.0.0.1:1',
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_CONFIG_FILE: '/dev/null',
  AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
});

const shared = {
  testEnvironment: '<rootDir>/test/support/guard/environment.cjs',
  transform: { '\\.ts$': ['@swc/jest', { jsc: { target: 'es2022' } }] },
  // Jest would hash and cache each file of `dist` for every test file, though no transformer matches it.
  transformIgnorePatterns: ['/node_modules/', '<rootDir>/dist/'],
  roots: ['<rootDir>/test'],
  setupFilesAfterEnv: ['<rootDir>/test/support/setup.ts'],
};

export default {
  // The extra one has work for a core while another test waits for a timeout or for its ranks.
  maxWorkers: availableParallelism() + 1,
  testSequencer: '<rootDir>/test/support/sequencer.cjs',
  // This only ends a test that hangs. The longest must fit on a slow machine, beside another that fills its cores.
  testTimeout: 600_000,
  projects: [
    {
      ...shared,
      displayName: 'unit',
      testMatch: ['**/*.test.ts'],
      testPathIgnorePatterns: [
        '<rootDir>/test/interop/',
        '<rootDir>/test/simulated-gpu/',
        '<rootDir>/test/xla/',
      ],
    },
    {
      ...shared,
      displayName: 'interop',
      testMatch: ['<rootDir>/test/interop/**/*.test.ts', '**/*.parity.test.ts'],
      globals: { LIVE_REFERENCE: true },
    },
    { ...shared, displayName: 'simulated-gpu', testMatch: ['<rootDir>/test/simulated-gpu/**/*.test.ts'] },
    { ...shared, displayName: 'xla', testMatch: ['<rootDir>/test/xla/**/*.test.ts'] },
  ],
};
