// `npm run pack:runtime [folder]`: packs this machine's runtime package alone.
import path from 'node:path';
import { hostArch } from '#lib/runtime/platform';
import { packRuntime } from './release/runtime';

console.log(await packRuntime(hostArch, path.resolve(process.argv[2] ?? '.')));
