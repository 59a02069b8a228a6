// Ends a process together with whatever it started.
import { readdirSync, readFileSync } from 'node:fs';

/** What `action` returns, or nothing if it throws: any process may end while it is read or signalled. */
function unlessGone<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** The processes below `root`, as far as `/proc` shows them. */
function descendantsOf(root: number): number[] {
  const pids = (unlessGone(() => readdirSync('/proc')) ?? []).map(Number).filter(Number.isInteger);
  const parents = pids.map((pid) => {
    const stat = unlessGone(() => readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? '';
    // The fields are: pid (command) state parent. The command may hold spaces and parentheses.
    return Number(stat.slice(stat.lastIndexOf(')')).split(' ')[2]);
  });
  const tree = new Set([root]);
  for (const member of tree) pids.forEach((pid, i) => parents[i] === member && tree.add(pid));
  return [...tree].slice(1);
}

/** Kills the process group that `leader` leads or led. Orphans stay in it, where `killTree` cannot find them. */
export function killGroup(leader: number): void {
  unlessGone(() => process.kill(-leader, 'SIGKILL'));
}

/** Kills a running process, its descendants, and the process group that it leads. It may be this process. */
export function killTree(root: number): void {
  for (const pid of descendantsOf(root)) unlessGone(() => process.kill(pid, 'SIGKILL'));
  killGroup(root);
  unlessGone(() => process.kill(root, 'SIGKILL'));
}
