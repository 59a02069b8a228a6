// Runs before `npm pack`, so that a package never pairs its TypeScript with addons of older sources.
import path from 'node:path';
import { prebuilds } from './support/prebuilds';

const all = prebuilds();
if (all.every(({ state }) => state === 'missing')) {
  console.error('There are no prebuilds, so installing this package will take a compiler.');
}
for (const { file } of all.filter(({ state }) => state === 'stale')) {
  console.error(`${path.relative('.', file)} is from other sources than these. Run \`npm run prebuild\`.`);
  process.exitCode = 1;
}
