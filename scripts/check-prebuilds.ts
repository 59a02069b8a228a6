// Runs before `npm pack`, so that a package never pairs its TypeScript with addons of older sources.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { stampFile, type Stamp } from '#lib/runtime/addons';
import { packageRoot } from '#lib/runtime/index';
import { sourcesDigest } from '#lib/runtime/setup/compile';

const folder = path.join(packageRoot, 'prebuilds');
const addons = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((file) =>
  file.endsWith('.node'),
);

if (addons.length === 0)
  console.error('There are no prebuilds, so installing this package will take a compiler.');
for (const addon of addons) {
  const stamp = JSON.parse(readFileSync(stampFile(path.join(folder, addon)), 'utf8')) as Stamp;
  if (stamp.sources === sourcesDigest()) continue;
  console.error(`prebuilds/${addon} is from other sources than these. Run \`npm run prebuild\`.`);
  process.exitCode = 1;
}
