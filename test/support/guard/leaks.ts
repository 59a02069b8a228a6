// Finds what a test or a `describe` has left behind, and removes it so that later tests start clean.
import type { ChildProcess } from 'node:child_process';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Worker } from 'node:worker_threads';
import type * as fulmen from 'fulmen';
import { watchListeners } from '../listeners';
import { processIds, statusOf } from '../processes';

/** How long something that was told to end may take, in milliseconds. Only a real leak waits that long. */
const PATIENCE = Number(process.env.FULMEN_TEST_LEAK_PATIENCE ?? 30_000);

interface Leak {
  what: string;
  release?(): unknown;
}

/** Lists what has appeared since it was made. */
type Watch = () => Leak[];

function partsOf(id: number, file: 'cmdline' | 'environ'): string[] {
  try {
    return readFileSync(`/proc/${id}/${file}`, 'utf8').split('\0');
  } catch {
    return [];
  }
}

/** What the child of a fixture starts belongs to that fixture, so only children and orphans count. */
function watchProcesses(started: readonly ChildProcess[]): Watch {
  const before = new Set(processIds());
  const count = started.length;
  const ownGroup = statusOf(process.pid)?.group;
  const kindOf = (id: number): string | undefined => {
    const status = before.has(id) ? undefined : statusOf(id);
    if (!status) return undefined;
    if (status.parent === process.pid) return 'a child process';
    if (started.slice(count).some(({ pid }) => pid === status.group))
      return "a member of a child's process group";
    const isOrphan = status.group === ownGroup && statusOf(status.parent)?.group !== ownGroup;
    const isOurs = isOrphan && partsOf(id, 'environ').includes(`FULMEN_TEST_PROCESS=${process.pid}`);
    return isOurs ? 'an orphan process' : undefined;
  };
  return () =>
    processIds().flatMap((id) => {
      const kind = kindOf(id);
      if (!kind) return [];
      const command = partsOf(id, 'cmdline').join(' ').slice(0, 200);
      return { what: `${kind}, ${id}: ${command}`, release: () => process.kill(id, 'SIGKILL') };
    });
}

function watchThreads(started: readonly WeakRef<Worker>[]): Watch {
  const count = started.length;
  return () =>
    started.slice(count).flatMap((reference) => {
      const worker = reference.deref();
      if (!worker || worker.threadId < 0) return [];
      return { what: `a worker thread, ${worker.threadId}`, release: () => worker.terminate() };
    });
}

/** Fulmen is not loaded for this, because some tests are about how it loads. */
function watchProcessGroup(): Watch {
  const initialized = (): typeof fulmen.torch.distributed | undefined => {
    const loaded = require.cache[require.resolve('fulmen')]?.exports as Partial<typeof fulmen> | undefined;
    return loaded?.torch?.distributed.isInitialized() ? loaded.torch.distributed : undefined;
  };
  const before = initialized();
  const release = (): unknown => initialized()?.destroyProcessGroup();
  return () =>
    initialized() && !before ? [{ what: 'the process group of torch.distributed', release }] : [];
}

/** Stores and Gloo groups listen too. */
function watchServers(): Watch {
  const opened = watchListeners({ withUnix: true });
  return () => opened().map((address) => ({ what: `a server that listens on ${address}` }));
}

function watchProcessListeners(): Watch {
  const emitter: NodeJS.EventEmitter = process;
  const before = new Map(emitter.eventNames().map((name) => [name, emitter.listeners(name)]));
  return () =>
    emitter.eventNames().flatMap((name) => {
      const added = emitter.listeners(name);
      for (const old of before.get(name) ?? []) if (added.includes(old)) added.splice(added.indexOf(old), 1);
      return added.map((listener) => ({
        what: `a listener for '${String(name)}' on process`,
        release: () => emitter.off(name, listener as () => void),
      }));
    });
}

function watchVariables(): Watch {
  const before = { ...process.env };
  return () =>
    Object.keys({ ...before, ...process.env })
      .filter((name) => process.env[name] !== before[name])
      .map((name) => ({
        what: `a change to the environment variable ${name}`,
        release: () => (name in before ? (process.env[name] = before[name]) : delete process.env[name]),
      }));
}

/** Watches one test file, whose tests and `describe` blocks each `enter` and `leave`. */
export class LeakGuard {
  readonly #children: ChildProcess[] = [];
  readonly #threads: WeakRef<Worker>[] = [];
  readonly #open: Watch[][] = [];
  /** What could not be released, so that the blocks around its test do not report it again. */
  readonly #reported = new Set<string>();
  /** The file answers for what it starts as it is imported. It may set variables and listeners then. */
  #sinceImport: Watch[] | undefined = this.#watchResources();

  readonly #onStart = (message: unknown): void => {
    const { process: child, worker } = message as { process: ChildProcess; worker?: Worker };
    if (worker) this.#threads.push(new WeakRef(worker));
    else this.#children.push(child);
  };

  constructor() {
    for (const channel of ['child_process', 'worker_threads']) subscribe(channel, this.#onStart);
  }

  enter(): void {
    const resources = this.#sinceImport ?? this.#watchResources();
    this.#sinceImport = undefined;
    this.#open.push([...resources, watchProcessListeners(), watchVariables()]);
  }

  /** Releases what was left behind since the matching `enter`, and says what that was. */
  async leave(): Promise<string[]> {
    const watches = this.#open.pop()!;
    const find = (): Leak[] =>
      watches.flatMap((watch) => watch()).filter(({ what }) => !this.#reported.has(what));
    const deadline = Date.now() + PATIENCE;
    let leaks: Leak[];
    while ((leaks = find()).length > 0 && Date.now() < deadline) await sleep(20);
    for (const leak of leaks) if (!leak.release) this.#reported.add(leak.what);
    await Promise.allSettled(leaks.map((leak) => Promise.resolve().then(() => leak.release?.())));
    return leaks.map(({ what }) => what);
  }

  close(): void {
    for (const channel of ['child_process', 'worker_threads']) unsubscribe(channel, this.#onStart);
  }

  #watchResources(): Watch[] {
    return [watchProcesses(this.#children), watchThreads(this.#threads), watchProcessGroup(), watchServers()];
  }
}
