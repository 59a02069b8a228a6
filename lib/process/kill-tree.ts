// Ends a process together with whatever it started. Any of them may end by itself while it is read or signalled.
import { readdirSync, readFileSync } from 'node:fs';
import { attempt } from '../common/errors';

/** The processes below `root`, as far as `/proc` shows them. */
function descendantsOf(root: number): number[] {
  const pids = (attempt(() => readdirSync('/proc')) ?? []).map(Number).filter(Number.isInteger);
  const parents = pids.map((pid) => {
    const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? '';
    // The fields are: pid (command) state parent. The command may hold spaces and parentheses.
    return Number(stat.slice(stat.lastIndexOf(')')).split(' ')[2]);
  });
  const tree = new Set([root]);
  for (const member of tree) pids.forEach((pid, i) => parents[i] === member && tree.add(pid));
  return [...tree].slice(1);
}

/** Kills the process group that `leader` leads or led. Orphans stay in it, where `killTree` cannot find them. */
export function killGroup(leader: number): void {
  attempt(() => process.kill(-leader, 'SIGKILL'));
}

/** Kills a running process, its descendants, and the process group that it leads. It may be this process. */
export function killTree(root: number): void {
  for (const pid of descendantsOf(root)) attempt(() => process.kill(pid, 'SIGKILL'));
  killGroup(root);
  attempt(() => process.kill(root, 'SIGKILL'));
}
