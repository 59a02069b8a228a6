// Tests run against `dist`, the code that users get, so child processes and workers share it with them.
import { fileURLToPath } from 'node:url';

// tsx compiles a test's classes in other threads and processes. With the type checker's `paths` it would hand
// them `lib`, a second copy of Fulmen.
process.env.TSX_TSCONFIG_PATH = fileURLToPath(new URL('tsconfig.build.json', import.meta.url));

// Tests and their ranks outnumber the cores, and OpenMP's threads would spin while they wait for each other.
process.env.OMP_WAIT_POLICY ??= 'PASSIVE';

const shared = {
  testEnvironment: '<rootDir>/test/support/guard/environment.cjs',
  transform: { '\\.ts$': ['@swc/jest', { jsc: { target: 'es2022' } }] },
  roots: ['<rootDir>/test'],
  setupFilesAfterEnv: ['<rootDir>/test/support/setup.ts'],
};

export default {
  maxWorkers: '100%',
  // This only ends a test that hangs. The longest must fit on a slow machine, beside another that fills its cores.
  testTimeout: 600_000,
  projects: [
    {
      ...shared,
      displayName: 'unit',
      testMatch: ['**/*.test.ts'],
      testPathIgnorePatterns: ['<rootDir>/test/interop/', '<rootDir>/test/simulated-gpu/'],
    },
    {
      ...shared,
      displayName: 'interop',
      testMatch: ['<rootDir>/test/interop/**/*.test.ts', '**/*.parity.test.ts'],
      globals: { LIVE_REFERENCE: true },
    },
    { ...shared, displayName: 'simulated-gpu', testMatch: ['<rootDir>/test/simulated-gpu/**/*.test.ts'] },
  ],
};
