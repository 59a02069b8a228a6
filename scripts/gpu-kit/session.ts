// Runs checks one after another before one deadline. The report is rewritten around each, so it is whole however
// the run ends.
import { appendFileSync, closeSync, openSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { NodeProcess } from '#lib/process/index';

/** One process of Node. */
export interface Check {
  title: string;
  args: string[];
  /** The most seconds that it may take, so that one hang does not cost the checks after it. */
  limit: number;
  /** Whether the checks after it make no sense if it fails. */
  isRequired?: boolean;
  /** Whether its output is a result, to be shown also when it passes. */
  showsOutput?: boolean;
  /** What is wrong with the output of a process that ended well, if anything. */
  judge?(output: string): string | undefined;
}

/** Where and how long checks run. */
export interface Session {
  /** The report's first lines. */
  heading: string;
  /** Receives `report.md` and `output.log`. */
  folder: string;
  /** As `performance.now()` counts. */
  deadline: number;
  env?: NodeJS.ProcessEnv;
  onProgress?(line: string): void;
}

interface Outcome {
  check: Check;
  verdict: string;
  seconds?: number;
  output?: string;
}

const PASSED = 'passed';
const SHOWN_LINES = 150;
/** Left before the deadline, to end a process and write the report. No check starts with less time than this. */
const RESERVE_MILLISECONDS = 2000;

function render(heading: string, outcomes: readonly Outcome[]): string {
  const rows = outcomes.map(
    ({ check, verdict, seconds }) => `| ${check.title} | ${verdict} | ${seconds ?? ''} |`,
  );
  const details = outcomes.flatMap(({ check, verdict, output }) =>
    output && (check.showsOutput || verdict !== PASSED)
      ? [`## ${check.title}`, '', '~~~', ...output.trimEnd().split('\n').slice(-SHOWN_LINES), '~~~', '']
      : [],
  );
  return [heading, '', '| Check | Result | Seconds |', '| --- | --- | --- |', ...rows, '', ...details].join(
    '\n',
  );
}

async function attempt(check: Check, milliseconds: number, { folder, env }: Session): Promise<Outcome> {
  const log = path.join(folder, 'output.log');
  appendFileSync(log, `\n=== ${check.title}\n`);
  const [start, started, file] = [statSync(log).size, performance.now(), openSync(log, 'a')];
  const child = new NodeProcess({ args: check.args }, { env, stdio: ['ignore', file, file] });
  closeSync(file);
  let wasStopped = false;
  const timer = setTimeout(() => {
    wasStopped = true;
    child.kill();
  }, milliseconds);
  const ending = await child.ended;
  clearTimeout(timer);

  const output = readFileSync(log).subarray(start).toString();
  const fault = child.child.exitCode === 0 ? check.judge?.(output) : ending;
  const verdict = wasStopped ? 'stopped: out of time' : fault ? `failed: ${fault}` : PASSED;
  return { check, verdict, output, seconds: Math.round((performance.now() - started) / 1000) };
}

/** Runs `checks` in order, and gives whether all of them ran and passed. */
export async function runChecks(checks: readonly Check[], session: Session): Promise<boolean> {
  const outcomes = checks.map((check): Outcome => ({ check, verdict: 'not run' }));
  const report = (): void =>
    writeFileSync(path.join(session.folder, 'report.md'), render(session.heading, outcomes));
  writeFileSync(path.join(session.folder, 'output.log'), '');
  for (const [index, check] of checks.entries()) {
    const left = session.deadline - RESERVE_MILLISECONDS - performance.now();
    if (left < RESERVE_MILLISECONDS) break;
    outcomes[index].verdict = 'started';
    report();
    const { verdict, seconds } = (outcomes[index] = await attempt(
      check,
      Math.min(left, 1000 * check.limit),
      session,
    ));
    session.onProgress?.(`${check.title}: ${verdict} (${seconds} s)`);
    if (check.isRequired && verdict !== PASSED) break;
  }
  report();
  return outcomes.every(({ verdict }) => verdict === PASSED);
}
