// `npm run fuzz`: tries each target in a child process under a memory cap, and lists the inputs that end it, hang it
// or draw an error that Fulmen did not word. After a crash or a hang, a new child goes on with the next subject.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Argument, program } from 'commander';

const TARGETS = [
  'files',
  'models',
  'checkpoints',
  'functions',
  'addons',
  'distributed',
  'operators',
  'compiled',
  'xla',
] as const;

/** It makes a huge result an error, and not a threat to the machine. */
const MEMORY_KIB = 1.5 * 2 ** 20;
const HANG_MS = 5000;

/** What a child is to do. */
export interface Order {
  target: (typeof TARGETS)[number];
  seed: string;
  rounds: number;
  match: string;
  /** The index of its first subject. */
  from: number;
  journal: string;
}

program
  .addArgument(new Argument('[targets...]').choices(TARGETS).default(TARGETS))
  .option('--seed <text>', 'decides every input', '0')
  .option('--rounds <number>', 'multiplies the number of inputs', Number, 1)
  .option('--match <pattern>', 'tries only the subjects with such a name', '')
  .option('--seconds <number>', 'ends each target after this long', Number, 120)
  .parse();
const { seconds, ...options } = program.opts<
  Pick<Order, 'seed' | 'rounds' | 'match'> & { seconds: number }
>();

function report(finding: string): void {
  console.log(finding);
  process.exitCode = 1;
}

/** Runs one child, and gives how it ended and the last line of its journal. */
async function runChild(order: Order, deadline: number): Promise<[ending: string, note: string]> {
  const script = path.join(import.meta.dirname, 'child.ts');
  const node = [process.execPath, ...process.execArgv, script, JSON.stringify(order)];
  const lastNote = (): string => readFileSync(order.journal, 'utf8').split('\n')[0];
  writeFileSync(order.journal, '');
  const child = spawn('sh', ['-c', `ulimit -d ${MEMORY_KIB} && ulimit -c 0 && exec "$@"`, 'sh', ...node], {
    cwd: path.dirname(order.journal),
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  let [ending, errors] = ['', ''];
  child.stderr!.on('data', (chunk) => (errors = (errors + String(chunk)).slice(-2000)));
  child.on('message', (finding: string | null) => (finding ? report(finding) : (ending = 'finished')));

  let progress = { note: '', at: Date.now() };
  const watch = setInterval(() => {
    const [note, at] = [lastNote(), Date.now()];
    if (note !== progress.note) progress = { note, at };
    if (at > deadline) ending ||= 'out of time';
    else if (note && at - progress.at > HANG_MS) ending ||= 'hang';
    if (ending) child.kill('SIGKILL');
  }, 250);
  await once(child, 'close');
  clearInterval(watch);
  if (!ending && !(child.signalCode && lastNote())) return [`exit ${child.exitCode}: ${errors}`, lastNote()];
  return [ending || child.signalCode!, lastNote()];
}

async function fuzz(target: Order['target'], journal: string): Promise<void> {
  const deadline = Date.now() + seconds * 1000;
  for (let from = 0, total = 0; ;) {
    const [ending, note] = await runChild({ ...options, target, from, journal }, deadline);
    const [, index, attempts = 0, name, text] = /^(\d+) (\d+) (\S+): (.*)/.exec(note) ?? [];
    total += Number(attempts);
    if (ending === 'finished') return console.log(`${target}: ${total} inputs`);
    if (ending === 'out of time') return console.log(`${target}: ${total} inputs, out of time at ${name}`);
    if (!note) return report(`${target} did not start: ${ending}`);
    report(`${name}: ${text}\n    ${ending}`);
    from = Number(index) + 1;
  }
}

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-fuzz-'));
// The child runs in that folder, and must still get `dist`.
process.env.TSX_TSCONFIG_PATH = path.join(import.meta.dirname, '../../tsconfig.build.json');
for (const target of program.processedArgs[0] as Order['target'][])
  await fuzz(target, path.join(folder, 'journal'));
rmSync(folder, { recursive: true });
