// Which processes are running, as /proc tells it.
import { readdirSync, readFileSync } from 'node:fs';

/** The kernel's PF_EXITING. A process that ends gets it first, then closes its pipes, and only then is a zombie. */
const EXITING = 0x4;

/** The ids of all processes, those that have ended but are not reaped included. */
export function processIds(): number[] {
  return readdirSync('/proc').map(Number).filter(Number.isInteger);
}

/** The parent and group of the process `id`, or `undefined` if it has ended, whether or not it has been reaped. */
export function statusOf(id: number): { parent: number; group: number } | undefined {
  try {
    const stat = readFileSync(`/proc/${id}/stat`, 'utf8');
    const [, parent, group, , , , flags] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    return Number(flags) & EXITING ? undefined : { parent: Number(parent), group: Number(group) };
  } catch {
    return undefined;
  }
}

/** Whether the process `id` can still run any code of its own. */
export function isRunning(id: number): boolean {
  return statusOf(id) !== undefined;
}

/** The running processes of the group that `leader` leads, or led. */
export function processesOf(leader: number): number[] {
  return processIds().filter((id) => statusOf(id)?.group === leader);
}
