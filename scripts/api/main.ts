// Writes API Extractor's reports of the public API into `api`. With `--check` it compares, and changes nothing there.
// Either way it fails if a released name is gone. `--release` makes today's names the released ones.
import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import {
  CompilerState,
  Extractor,
  ExtractorConfig,
  ExtractorLogLevel,
  type ExtractorMessage,
} from '@microsoft/api-extractor';
import { emitDeclarations } from './declarations';
import { formatNames, missingNames, publicNames } from './names';

const ENTRIES = {
  fulmen: 'index.d.ts',
  'fulmen-models': 'models/index.d.ts',
  'fulmen-testing': 'testing/index.d.ts',
  'fulmen-vision': 'vision/index.d.ts',
  'fulmen-bundler': 'bundler/index.d.ts',
};

const RELEASED = 'api/released.txt';

const work = path.resolve('build/api');
const [declarations, reports] = [path.join(work, 'declarations'), path.join(work, 'reports')];
const silent = { logLevel: ExtractorLogLevel.None, addToApiReportFile: false };
const entryFiles = Object.fromEntries(
  Object.entries(ENTRIES).map(([name, file]) => [name, path.join(declarations, file)]),
);

function configOf(name: string): ExtractorConfig {
  const compilerOptions = { strict: true, types: ['node'], lib: ['es2023', 'esnext.disposable'] };
  return ExtractorConfig.prepare({
    packageJsonFullPath: path.resolve('package.json'),
    configObjectFullPath: undefined,
    configObject: {
      projectFolder: process.cwd(),
      mainEntryPointFilePath: entryFiles[name],
      newlineKind: 'lf',
      compiler: { overrideTsconfig: { compilerOptions, files: Object.values(entryFiles) } },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: reports,
        reportTempFolder: work,
        // The other entry points would repeat all that they use of `fulmen`.
        includeForgottenExports: name === 'fulmen',
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: ExtractorLogLevel.Error } },
        extractorMessageReporting: { default: silent },
        tsdocMessageReporting: { default: silent },
      },
    },
  });
}

function extract(name: string, compilerState: CompilerState): boolean {
  // Its notes and warnings are about the scratch folder, where each report is new.
  const messageCallback = (message: ExtractorMessage) =>
    void (message.handled = message.logLevel !== ExtractorLogLevel.Error);
  return Extractor.invoke(configOf(name), { localBuild: true, compilerState, messageCallback }).succeeded;
}

rmSync(work, { recursive: true, force: true });
mkdirSync(reports, { recursive: true });
emitDeclarations(declarations);
const missing = missingNames(RELEASED, publicNames(entryFiles, true));
if (missing.length > 0) {
  console.error(`A release promised these names, and they are gone:\n${missing.join('\n')}`);
  process.exit(1);
}
if (process.argv.includes('--release')) writeFileSync(RELEASED, formatNames(publicNames(entryFiles, false)));
// The entry points share one program, so that the declarations are checked once.
const compilerState = CompilerState.create(configOf('fulmen'));
for (const name of Object.keys(ENTRIES)) if (!extract(name, compilerState)) process.exit(1);

if (!process.argv.includes('--check')) cpSync(reports, 'api', { recursive: true });
else if (
  spawnSync('diff', ['-ru', '--exclude=released.txt', 'api', reports], { stdio: 'inherit' }).status !== 0
) {
  console.error('The public API has changed. If that is meant, run `npm run api` and commit the reports.');
  process.exitCode = 1;
}
