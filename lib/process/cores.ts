// How many cores this process may keep busy. libtorch counts the machine's, and so does Node 20, even in a
// container whose quota is a small part of them. Threads beyond the quota only get the process throttled.
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import path from 'node:path';
import { attempt } from '../common/errors';

/** The lines of a kernel's file, or none where it is absent or may not be read. */
function linesOf(file: string): string[] {
  return attempt(() => readFileSync(file, 'utf8').trim().split('\n')) ?? [];
}

/** The folders of this process's CPU control group and of the groups above it, under cgroup v1 or v2. */
function controlGroups(root: string): string[] {
  const memberships = linesOf(path.join(root, 'proc/self/cgroup')).map((line) => line.split(':'));
  return linesOf(path.join(root, 'proc/self/mountinfo')).flatMap((line) => {
    const [, , , mounted, mountPoint] = line.split(' ');
    const [type, , options] = line.slice(line.indexOf(' - ') + 3).split(' ');
    if (type !== 'cgroup2' && !(type === 'cgroup' && options.split(',').includes('cpu'))) return [];
    const controller = type === 'cgroup' ? 'cpu' : '';
    const own = memberships.find(([, controllers]) => controllers.split(',').includes(controller));
    if (!own) return [];
    // A container may have only its own group mounted, while it is told that group's path on the host.
    const steps = path.relative(mounted, own.slice(2).join(':')).split('/');
    if (steps[0] === '..') return [];
    return ['', ...steps].map((_, depth) => path.join(root, mountPoint, ...steps.slice(0, depth)));
  });
}

function quotaOf(group: string): number {
  const files = ['cpu.max', 'cpu.cfs_quota_us', 'cpu.cfs_period_us'];
  const words = files.flatMap((file) => linesOf(path.join(group, file))).flatMap((line) => line.split(' '));
  const [quota, period] = words.map(Number);
  return quota > 0 && period > 0 ? quota / period : Infinity;
}

/** The cores' worth of time that `docker --cpus` or a Kubernetes limit allows, or `Infinity`. `root` stands for `/`. */
export function cpuQuota(root = '/'): number {
  return Math.min(...controlGroups(root).map(quotaOf));
}

/** The whole cores that this process may use, by its affinity and its quota. There is at least one. */
export function availableCores(root?: string): number {
  return Math.max(1, Math.min(availableParallelism(), Math.floor(cpuQuota(root))));
}
